//! CronJobs. To bring a run about, most of these move `lastScheduleTime` back.

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use kcm_client::{Patch, Request};
use kcm_e2e::objects::{PODS, ago};
use kcm_e2e::workloads::{CRON_JOBS, JOBS, job, merged};
use kcm_e2e::{wait_eq, wait_for};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};

/// A suspended CronJob `cron`, whose daily time was last about twelve hours ago.
struct Daily {
    plot: Plot,
    slot: Timestamp,
}

pub fn cron_job(name: &str, tag: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name}, "spec": merged(json!({"jobTemplate": {"spec": job(name, tag, json!({}))["spec"]}}), spec)})
}

impl Daily {
    fn new(tag: &str, spec: Value) -> Self {
        let (plot, slot) = (
            Estate::working().plot(),
            Timestamp::from_second((Timestamp::now().as_second() / 3600 - 12) * 3600).unwrap(),
        );
        let local = Offset::UTC.to_datetime(slot + SignedDuration::from_mins(345));
        let base = json!({"schedule": format!("45 {} * * *", local.hour()), "timeZone": "Asia/Kathmandu", "suspend": true});
        plot.create(&CRON_JOBS, &cron_job("cron", tag, merged(base, spec)));
        Self { plot, slot }
    }

    fn job_name(&self) -> String {
        format!("cron-{}", self.slot.as_second() / 60)
    }

    /// Resumes it as if it had last run `days` ago, and had started these Jobs.
    fn resume(&self, days: i64, active: &[&str]) {
        let reference = |name: &&str| json!({"kind": "Job", "namespace": self.plot.name, "name": name, "uid": self.plot.metadata(&JOBS, name, "uid")});
        let status = json!({"status": {"lastScheduleTime": ago(days * 86_400), "active": Value::from_iter(active.iter().map(reference))}});
        self.plot.estate.api.send(Request::patch(
            CRON_JOBS.object(&self.plot.name, "cron").join("status"),
            &Patch::Merge(status),
        ));
        self.plot.patch(&CRON_JOBS, "cron", json!({"spec": {"suspend": false}}));
    }

    fn with_active_job(policy: &str) -> Self {
        let daily = Self::new("1", json!({"concurrencyPolicy": policy}));
        daily.plot.kubectl("create job earlier --from=cronjob/cron");
        daily.plot.await_event(&[
            "Warning UnexpectedJob: Saw a job that the controller did not create or forgot: earlier",
        ]);
        daily.resume(2, &["earlier"]);
        daily
    }
}

#[test]
fn only_the_latest_missed_time_runs_and_is_noted_in_its_zone() {
    let daily = Daily::new(
        "exit-0",
        json!({"jobTemplate": {"metadata": {"labels": {"team": "a"}, "annotations": {"note": "é"}}}}),
    );
    let (plot, name) = (&daily.plot, daily.job_name());
    daily.resume(200, &[]);
    plot.await_event(&[&format!(
        "cronjob-controller Normal SawCompletedJob: Saw completed job: {name}, condition: Complete"
    )]);
    plot.await_event(&[&format!("Normal SuccessfulCreate: Created job {name}")]);
    plot.await_event(&["Warning TooManyMissedTimes: too many missed start times. Set or decrease .spec.startingDeadlineSeconds"]);
    let job = plot.find(&JOBS, &name).unwrap();
    let noted = daily.slot.display_with_offset(Offset::from_seconds(345 * 60).unwrap()).to_string();
    assert_eq!(
        job["metadata"]["annotations"],
        json!({"note": "é", "batch.kubernetes.io/cronjob-scheduled-timestamp": noted})
    );
    assert_eq!((&job["metadata"]["labels"], plot.names(&JOBS).len()), (&json!({"team": "a"}), 1));
    plot.await_status(&CRON_JOBS, "cron", json!({"active": 0, "lastScheduleTime": daily.slot, "lastSuccessfulTime": job["status"]["completionTime"]}));
}

#[test]
fn a_time_that_comes_starts_a_job() {
    let plot = Estate::working().plot();
    plot.create(
        &CRON_JOBS,
        &cron_job("cron", "1", json!({"schedule": "@every 3s", "concurrencyPolicy": "Forbid"})),
    );
    let job = wait_for("a Job", || plot.names(&JOBS).pop());
    wait_eq(|| plot.find(&CRON_JOBS, "cron").unwrap()["status"]["active"][0]["name"].take(), json!(job));
    plot.patch(&CRON_JOBS, "cron", json!({"spec": {"suspend": true}}));
    plot.kubectl(&format!("delete job {job}"));
    plot.await_event(&[&format!("Normal MissingJob: Active job went missing: {job}")]);
    plot.estate.wait_for_metric("cronjob_controller_job_creation_skew_duration_seconds_count");
}

#[test]
fn allow_runs_beside_an_active_job_and_replace_deletes_it() {
    let [allow, replace] = ["Allow", "Replace"].map(Daily::with_active_job);
    wait_eq(|| allow.plot.names(&JOBS), [allow.job_name(), "earlier".to_owned()]);
    wait_eq(|| replace.plot.names(&JOBS), [replace.job_name()]);
    replace.plot.await_event(&["Normal SuccessfulDelete: Deleted job earlier"]);
    wait_eq(|| replace.plot.names(&PODS).iter().any(|pod| pod.starts_with("earlier")), false);
}

#[test]
fn forbid_runs_the_missed_time_after_the_active_job() {
    let daily = Daily::with_active_job("Forbid");
    let plot = &daily.plot;
    plot.await_event(&["Normal JobAlreadyActive: Not starting job because prior execution is running and concurrency policy is Forbid"]);
    assert_eq!(plot.names(&JOBS), ["earlier"]);
    plot.finish(&plot.running(1)[0], 0);
    wait_eq(|| plot.names(&JOBS), [daily.job_name(), "earlier".to_owned()]);
}

#[test]
fn a_time_past_the_starting_deadline_is_skipped_and_history_is_pruned() {
    let daily =
        Daily::new("exit-0", json!({"startingDeadlineSeconds": 3600, "successfulJobsHistoryLimit": 1}));
    let plot = &daily.plot;
    daily.resume(2, &[]);
    for name in ["a", "b"] {
        plot.kubectl(&format!("create job {name} --from=cronjob/cron"));
        plot.await_condition(&JOBS, name, "Complete True");
    }
    wait_eq(|| plot.names(&JOBS), ["b"]);
    plot.patch(&CRON_JOBS, "cron", json!({"spec": {"startingDeadlineSeconds": 86_400}}));
    wait_eq(|| plot.names(&JOBS), [daily.job_name()]);
}
