//! The controller of CronJobs.
//!
//! Goal: the latest scheduled time has one Job, if the deadline and the concurrency policy allow it. To that end a sync
//! creates and deletes Jobs and writes the status. A Job is named after its time, so a repeat cannot make two.

mod dialect;
mod history;
mod schedule;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use kcm_client::Client;
use kcm_client::events::Severity::{Normal, Warning};
use kcm_client::metrics::{growing, histogram};
use kcm_common::claiming::{Children, controller_reference};
use kcm_common::json::set;
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Change, Factory, Informer, Meta, ObjectKey, Typed};
use kcm_model::cron_job::{Concurrency, Status};
use kcm_model::{CronJob, Job};
use kcm_runtime::{AnyController, Builder, IfChanged, Next, Reconciler, Result, Writer};
use prometheus::Histogram;
use schedule::Schedule;
use serde_json::{Value, json};

/// The name of this controller's service account, and its name in Events.
pub const COMPONENT: &str = "cronjob-controller";

const SCHEDULED_TIMESTAMP: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// Timers do not follow the wall clock when it is set, or the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const MANY_MISSED: usize = 100;

static SKEW: LazyLock<Histogram> = LazyLock::new(|| {
    histogram(
        "cronjob_controller_job_creation_skew_duration_seconds",
        "How long after their time Jobs were created.",
        growing(1.0, 2.0, 10),
    )
});

struct Scheduler {
    jobs: Informer<Job>,
    children: Children<Job>,
}

#[derive(Default)]
struct State {
    notices: Notices,
    /// The schedule and zone of the last sync.
    timing: Option<(String, Option<String>)>,
    /// When those last changed. A new schedule has missed nothing.
    retimed: Option<Timestamp>,
}

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    LazyLock::force(&SKEW);
    let (own, jobs) = (factory.informer::<CronJob>()?, factory.informer::<Job>()?);
    let is_news = |change: &Change<Job>| {
        let new = change.object();
        change.previous().is_none_or(|old| {
            old.ending() != new.ending()
                || old.meta().owners != new.meta().owners
                || old.meta().uid != new.meta().uid
        })
    };
    let builder = Builder::with_queue_name(COMPONENT, "cronjob", client, &own)
        .owns_on(&jobs, is_news)
        .retries_within(LONGEST_SLEEP);
    Ok(Box::new(builder.build(Scheduler { children: Children::new(&jobs), jobs })))
}

impl Reconciler for Scheduler {
    type Object = CronJob;
    type State = State;

    fn sync(&self, cron: &CronJob, state: &mut State, writer: &mut Writer<'_>) -> Result<Next> {
        let (meta, now, timing) =
            (cron.meta(), Timestamp::now(), (cron.spec.schedule.clone(), cron.spec.time_zone.clone()));
        if state.timing.replace(timing.clone()).is_some_and(|earlier| earlier != timing) {
            state.retimed = Some(now);
        }
        state.notices.turn();
        let jobs = self.children.controlled_by(&meta.key.namespace, &meta.uid);
        let mut status = history::review(cron, &jobs, writer)?;

        let (mut outcome, mut next) = (Ok(()), None);
        if let Some((schedule, zone)) = usable_schedule(cron, &mut state.notices, writer) {
            let since = status.last_schedule_time.or(meta.created).unwrap_or(now);
            next = schedule.next(since, now);
            match due(cron, &schedule, since, now, state, writer) {
                Some(time) => {
                    outcome = self.start(cron, time, &zone, &mut status, &mut state.notices, writer)
                }
                None if next.is_none() => {
                    let message = format!(
                        "invalid schedule: {} : time difference between two schedules is less than 1 second",
                        cron.spec.schedule
                    );
                    state.notices.tell(writer, Warning, "InvalidSchedule", &message);
                }
                None => {}
            }
        }
        let sleep = next.map(|next| {
            Timestamp::now().duration_until(next).try_into().unwrap_or(Duration::ZERO).min(LONGEST_SLEEP)
        });
        writer.retry_within(sleep);
        history::report_strangers(&jobs, [&cron.status, &status], &mut state.notices, writer);
        writer.change_status(cron, &cron.status, &status, IfChanged::Fail)?;
        // Only now, since until the status has its time a Job is the only proof that it ran.
        outcome.and(history::prune(cron, &jobs, writer))?;
        Ok(Next::earliest([sleep]))
    }
}

/// The schedule by which Jobs are to start, if any are, and the zone in which their time is noted.
fn usable_schedule(
    cron: &CronJob,
    notices: &mut Notices,
    writer: &Writer<'_>,
) -> Option<(Schedule, TimeZone)> {
    let (text, mut warn) =
        (&cron.spec.schedule, |reason, message: String| notices.tell(writer, Warning, reason, &message));
    if cron.meta().is_terminating() {
        return None;
    }
    let named = |name: &String| {
        dialect::zone(name).map_err(|problem| format!("invalid timeZone: {name:?}: {problem}"))
    };
    let zone = cron
        .spec
        .time_zone
        .as_ref()
        .map(named)
        .transpose()
        .map_err(|message| warn("UnknownTimeZone", message))
        .ok()?;
    if cron.spec.suspend {
        return None;
    }
    if text.contains("TZ") {
        let manual = "https://kubernetes.io/docs/concepts/workloads/controllers/cron-jobs/";
        warn(
            "UnsupportedSchedule",
            format!(
                "CRON_TZ or TZ used in schedule {text:?} is not officially supported, see {manual} for more details"
            ),
        );
    }
    let schedule = dialect::parse(text, zone.clone().unwrap_or_else(TimeZone::system));
    let schedule = schedule
        .map_err(|problem| warn("UnparseableSchedule", format!("unparseable schedule: {text:?} : {problem}")))
        .ok()?;
    Some((schedule, zone.unwrap_or(TimeZone::UTC)))
}

/// The latest scheduled time that has had no Job and is not past its deadline.
fn due(
    cron: &CronJob,
    schedule: &Schedule,
    since: Timestamp,
    now: Timestamp,
    state: &mut State,
    writer: &Writer<'_>,
) -> Option<Timestamp> {
    let is_in_time = |time: &Timestamp| {
        let is_late = |seconds| now.duration_since(*time).as_secs() >= seconds;
        Some(*time) > state.retimed && !cron.spec.starting_deadline_seconds.is_some_and(is_late)
    };
    let missed: Vec<_> = schedule.past(since, now).take_while(is_in_time).take(MANY_MISSED + 1).collect();
    if missed.len() > MANY_MISSED {
        let message =
            "too many missed start times. Set or decrease .spec.startingDeadlineSeconds or check clock skew";
        state.notices.tell(writer, Warning, "TooManyMissedTimes", message);
    }
    missed.first().copied()
}

impl Scheduler {
    fn start(
        &self,
        cron: &CronJob,
        time: Timestamp,
        zone: &TimeZone,
        status: &mut Status,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let meta = cron.meta();
        let key =
            ObjectKey::new(&meta.key.namespace, &format!("{}-{}", meta.key.name, time.as_second() / 60));
        let record = |status: &mut Status, job: &Meta, is_running: bool| {
            if job.is_controlled_by(meta) {
                status.last_schedule_time = Some(time);
                status.active.extend(
                    (is_running && !history::is_listed(status, job)).then(|| history::reference(job)),
                );
            }
        };
        let record_existing =
            |status: &mut Status, job: Arc<Job>| record(status, job.meta(), job.ending().is_none());
        if let Some(job) = self.jobs.get(&key) {
            record_existing(status, job);
            return Ok(());
        }
        match cron.spec.concurrency_policy {
            Concurrency::Forbid if !status.active.is_empty() => {
                let message =
                    "Not starting job because prior execution is running and concurrency policy is Forbid";
                notices.tell(writer, Normal, "JobAlreadyActive", message);
                return Ok(());
            }
            Concurrency::Replace => history::delete_active(&key.namespace, status, writer)?,
            Concurrency::Allow | Concurrency::Forbid => {}
        }
        match writer.create(&Job::RESOURCE, &key.namespace, &manifest(cron, &key.name, time, zone)?) {
            Ok(job) => {
                SKEW.observe(job.created.unwrap_or(time).duration_since(time).as_secs_f64());
                writer.event(Normal, "SuccessfulCreate", &format!("Created job {}", key.name));
                record(status, &job, true);
            }
            Err(error) if error.is_already_exists() => {
                record_existing(status, writer.get::<Job>(&Job::RESOURCE, &key)?.into())
            }
            Err(error) if error.is_namespace_terminating() => {}
            Err(error) => {
                writer.event(Warning, "FailedCreate", &format!("Error creating job: {error}"));
                return Err(error).context("cannot create the Job");
            }
        }
        Ok(())
    }
}

fn manifest(cron: &CronJob, name: &str, time: Timestamp, zone: &TimeZone) -> Result<Value> {
    let template = &cron.parse::<Value>()?["spec"]["jobTemplate"];
    let metadata = json!({
        "name": name,
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
        "ownerReferences": [controller_reference(&CronJob::RESOURCE, cron.meta())],
    });
    let mut job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": template["spec"]});
    let offset = zone.to_offset(time);
    let noted =
        if offset.is_zero() { time.to_string() } else { time.display_with_offset(offset).to_string() };
    set(&mut job, &["metadata", "annotations", SCHEDULED_TIMESTAMP], noted);
    Ok(job)
}
