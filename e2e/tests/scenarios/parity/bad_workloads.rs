//! Schedules, zones and selectors that the server would refuse today, but an older one may have stored.

use kcm_e2e::wait_until;
use kcm_e2e::workloads::{BUDGETS, CRON_JOBS, JOBS};
use serde_json::json;

use super::cron_jobs::cron_job;
use crate::estate::Estate;

#[test]
fn each_is_reported_on_its_object_and_affects_no_other() {
    let plot = Estate::prepare_for_work().plot();
    let (estate, cron) = (&plot.estate, |name, spec| plot.create(&CRON_JOBS, &cron_job(name, "1", spec)));
    estate.start_manager(&[]);
    cron("never", json!({"schedule": "0 0 30 2 *"}));
    plot.await_event(&["Warning InvalidSchedule: invalid schedule: 0 0 30 2 * : time difference between two schedules is less than 1 second"]);

    estate.proxy.rewrite(b"Asia/Tokyo", b"Mars/Tokyo");
    cron("lost", json!({"schedule": "0 0 29 2 *", "timeZone": "Asia/Tokyo"}));
    plot.await_event(&[
        "Warning UnknownTimeZone: invalid timeZone: \"Mars/Tokyo\": unknown time zone Mars/Tokyo",
    ]);

    estate.proxy.rewrite(b"11 0 29 2 *", b"61 0 29 2 *");
    cron("garbled", json!({"schedule": "11 0 29 2 *"}));
    plot.await_event(&["Warning UnparseableSchedule: unparseable schedule: \"61 0 29 2 *\" : end of range (61) above maximum (59): 61"]);

    estate.proxy.rewrite(b"no-spaces", b"no spaces");
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["no-spaces"]}]});
    plot.create(
        &BUDGETS,
        &json!({"metadata": {"name": "odd"}, "spec": {"minAvailable": 1, "selector": selector}}),
    );
    plot.await_event(&["Warning NoPods: Failed to get pods: ", "no spaces"]);

    plot.kubectl("create poddisruptionbudget sound --selector=app=web --min-available=1");
    plot.await_condition(&BUDGETS, "sound", "DisruptionAllowed False InsufficientPods");
    cron("sound", json!({"schedule": "@every 1s"}));
    wait_until("a Job", || !plot.names(&JOBS).is_empty());
    assert!(plot.names(&JOBS).iter().all(|job| job.starts_with("sound-")));
    estate.stop_manager();
}
