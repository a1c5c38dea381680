//! The Jobs that a CronJob has started: which are active, and which are too old to keep.

use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::api::core::v1::ObjectReference;
use kcm_client::events::Severity::{Normal, Warning};
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Meta, ObjectKey, Typed};
use kcm_model::cron_job::Status;
use kcm_model::job::{COMPLETE, FAILED};
use kcm_model::{CronJob, Job};
use kcm_runtime::{DeleteOptions, Deleted, Propagation, Result, Writer};

pub(super) fn reference(job: &Meta) -> ObjectReference {
    ObjectReference {
        api_version: Some(Job::RESOURCE.api_version.to_string()),
        kind: Some(Job::RESOURCE.kind.to_string()),
        namespace: Some(job.key.namespace.to_string()),
        name: Some(job.key.name.to_string()),
        uid: Some(job.uid.to_string()),
        resource_version: Some(job.version.as_str().to_owned()),
        field_path: None,
    }
}

/// The name and UID in a reference. Whatever namespace it names, a CronJob has no say outside its own.
fn referent(namespace: &str, reference: &ObjectReference) -> Meta {
    let [name, uid] = [&reference.name, &reference.uid].map(|field| field.as_deref().unwrap_or_default());
    Meta { key: ObjectKey::new(namespace, name), uid: uid.into(), ..Meta::default() }
}

pub(super) fn is_listed(status: &Status, job: &Meta) -> bool {
    status.active.iter().any(|active| active.uid.as_deref() == Some(&job.uid))
}

/// The status without the Jobs that have ended or are gone.
pub(super) fn review(cron: &CronJob, jobs: &[Arc<Job>], writer: &Writer<'_>) -> Result<Status> {
    let successes = jobs.iter().filter(|job| job.status.conditions.holding(COMPLETE).is_some());
    let last_successful_time =
        successes.filter_map(|job| job.status.completion_time).max().max(cron.status.last_successful_time);
    let mut status = Status { active: Vec::new(), last_successful_time, ..cron.status };
    for active in &cron.status.active {
        let Meta { key, uid, .. } = referent(&cron.meta().key.namespace, active);
        // A Job that the cache lacks may be new, and must still keep a second one from starting.
        let job = match jobs.iter().find(|job| job.meta().uid == uid) {
            None if key.name.is_empty() => None,
            None => {
                writer.find::<Job>(&Job::RESOURCE, &key)?.filter(|job| job.meta().uid == uid).map(Arc::new)
            }
            cached => cached.cloned(),
        };
        match job.as_ref().map(|job| job.ending()) {
            None => writer.event(Normal, "MissingJob", &format!("Active job went missing: {}", key.name)),
            Some(Some(ending)) => {
                writer.event(
                    Normal,
                    "SawCompletedJob",
                    &format!("Saw completed job: {}, condition: {}", key.name, ending.r#type),
                );
            }
            Some(None) => status.active.push(active.clone()),
        }
    }
    Ok(status)
}

pub(super) fn report_strangers(
    jobs: &[Arc<Job>],
    statuses: [&Status; 2],
    notices: &mut Notices,
    writer: &Writer<'_>,
) {
    let is_stranger = |job: &&Arc<Job>| {
        job.ending().is_none() && !statuses.iter().any(|status| is_listed(status, job.meta()))
    };
    for job in jobs.iter().filter(is_stranger) {
        let message =
            format!("Saw a job that the controller did not create or forgot: {}", job.meta().key.name);
        notices.tell(writer, Warning, "UnexpectedJob", &message);
    }
}

pub(super) fn delete_active(namespace: &str, status: &mut Status, writer: &mut Writer<'_>) -> Result<()> {
    while let Some(active) = status.active.last() {
        delete(&referent(namespace, active), writer)?;
        status.active.pop();
    }
    Ok(())
}

/// Deletes the Jobs that started first, beyond the limit for their kind of ending.
pub(super) fn prune(cron: &CronJob, jobs: &[Arc<Job>], writer: &mut Writer<'_>) -> Result<()> {
    let mut outcome = Ok(());
    for (ending, limit) in
        [(COMPLETE, cron.spec.successful_jobs_history_limit), (FAILED, cron.spec.failed_jobs_history_limit)]
    {
        let mut ended: Vec<_> =
            jobs.iter().filter(|job| job.ending().is_some_and(|own| own.r#type == ending)).collect();
        ended.sort_by_key(|job| {
            (job.status.start_time.is_none(), job.status.start_time, &job.meta().key.name)
        });
        ended.truncate(ended.len().saturating_sub(limit.unwrap_or(usize::MAX)));
        for job in ended.iter().filter(|job| !job.meta().is_terminating()) {
            outcome = outcome.and(delete(job.meta(), writer));
        }
    }
    outcome
}

fn delete(job: &Meta, writer: &mut Writer<'_>) -> Result<()> {
    // A Job's own default would orphan its pods.
    let options = DeleteOptions { propagation: Some(Propagation::Background), ..DeleteOptions::default() };
    let outcome = writer.delete(&Job::RESOURCE, job, options);
    match &outcome {
        Ok(Deleted::Now) => {
            writer.event(Normal, "SuccessfulDelete", &format!("Deleted job {}", job.key.name))
        }
        Ok(Deleted::Already) => {}
        Err(error) => writer.event(Warning, "FailedDelete", &format!("Deleted job: {error}")),
    }
    outcome.map(drop).with_context(|| format!("cannot delete the Job {}", job.key.name))
}
