//! The counts and conditions of a Deployment.

use std::time::Duration;

use jiff::Timestamp;
use kcm_common::replicas::REPLICA_FAILURE;
use kcm_informer::Cached;
use kcm_model::deployment::Status;
use kcm_model::{Condition, Deployment, ReplicaSet};

use super::family::Family;
use super::sizing::{Phase, Sizing};
use crate::time::remaining;

const PROGRESSING: &str = "Progressing";
const COMPLETED: &str = "NewReplicaSetAvailable";
const ADVANCED: &str = "ReplicaSetUpdated";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const PAUSED: &str = "DeploymentPaused";
const UPDATE_TIME: &str = "lastUpdateTime";

fn deadline(deployment: &Deployment) -> Option<i64> {
    deployment.spec.progress_deadline_seconds.filter(|&seconds| seconds != i32::MAX).map(i64::from)
}

fn progress_reason(status: &Status) -> Option<&str> {
    status.conditions.get(PROGRESSING).map(|condition| condition.reason.as_str())
}

/// Leaves a condition of the same status and reason alone, unless it reports a further advance.
fn set(status: &mut Status, mut new: Condition) {
    let old = status.conditions.get(&new.r#type).filter(|old| old.status == new.status);
    if let Some(since) = old.and_then(|old| old.time(Condition::TRANSITION)) {
        new = new.with_time(Condition::TRANSITION, since);
    }
    if new.reason == ADVANCED {
        status.conditions.remove(PROGRESSING);
    }
    status.conditions.set(new);
}

fn condition(r#type: &str, [holds, reason, message]: [&str; 3], now: Timestamp) -> Condition {
    Condition::new(r#type, holds, reason, message, now).with_time(UPDATE_TIME, now)
}

/// Sets the status, reason and message of `Progressing`, which only a Deployment with a deadline has.
pub(super) fn note_progress(deployment: &Deployment, status: &mut Status, news: [&str; 3], now: Timestamp) {
    if deadline(deployment).is_some() {
        set(status, condition(PROGRESSING, news, now));
    }
}

/// The stored status, with what is known before any ReplicaSet is touched.
pub(super) fn before_sync(family: &Family<'_>, now: Timestamp) -> Status {
    let (deployment, mut status) = (family.deployment, family.deployment.status.clone());
    let found =
        family.new.as_ref().map(|new| format!("Found new replica set {:?}", new.meta().key.name.as_str()));
    // Time spent paused does not count against the deadline.
    let news = match (deployment.spec.paused, progress_reason(&status), &found) {
        (_, Some(TIMED_OUT), _) => None,
        _ if deployment.meta().is_terminating() => None,
        (true, ..) => Some(["Unknown", PAUSED, "Deployment is paused"]),
        (false, Some(PAUSED), _) => Some(["Unknown", "DeploymentResumed", "Deployment is resumed"]),
        (false, None, Some(found)) => Some(["True", "FoundNewReplicaSet", found]),
        _ => None,
    };
    news.into_iter().for_each(|news| note_progress(deployment, &mut status, news, now));
    status
}

pub(super) fn after_sync(
    family: &Family<'_>,
    sizing: &Sizing<'_>,
    new_name: Option<&str>,
    before: Status,
    now: Timestamp,
) -> Status {
    let sum = |count: fn(&ReplicaSet) -> usize| family.all().map(count).fold(0, usize::saturating_add);
    let asked_for = family.all().map(|set| sizing.size_of(set).unwrap_or(set.replicas)).chain(sizing.create);
    let available_replicas = sum(|set| set.status.available_replicas);
    let mut status = Status {
        observed_generation: family.deployment.meta().generation,
        replicas: sum(|set| set.status.replicas),
        updated_replicas: family.new.as_ref().map_or(0, |new| new.status.replicas),
        ready_replicas: sum(|set| set.status.ready_replicas),
        available_replicas,
        unavailable_replicas: asked_for
            .map(|size| size as usize)
            .sum::<usize>()
            .saturating_sub(available_replicas),
        ..before
    };
    let availability = match available_replicas >= family.bounds.fewest as usize {
        true => ["True", "MinimumReplicasAvailable", "Deployment has minimum availability."],
        false => ["False", "MinimumReplicasUnavailable", "Deployment does not have minimum availability."],
    };
    set(&mut status, condition("Available", availability, now));
    if sizing.phase == Phase::Rolling {
        judge_progress(family.deployment, new_name, &mut status, now);
        match family.new.iter().chain(&family.old).find_map(|set| set.status.conditions.get(REPLICA_FAILURE))
        {
            Some(failure) => {
                let since = failure.time(Condition::TRANSITION).unwrap_or(now);
                set(&mut status, failure.clone().with_time(UPDATE_TIME, since));
            }
            None => status.conditions.remove(REPLICA_FAILURE),
        }
    }
    status
}

fn judge_progress(deployment: &Deployment, new_name: Option<&str>, status: &mut Status, now: Timestamp) {
    let reason = progress_reason(status);
    if deadline(deployment).is_none() {
        return status.conditions.remove(PROGRESSING);
    }
    let (holds, reason, predicate) =
        if reason == Some(COMPLETED) && status.replicas == status.updated_replicas {
            // Pods that fail after a rollout has ended are not a stalled rollout.
            return;
        } else if is_complete(deployment, status) {
            ("True", COMPLETED, "has successfully progressed")
        } else if has_advanced(&deployment.status, status) {
            ("True", ADVANCED, "is progressing")
        } else if clock_start(status).is_some() && deadline_in(deployment, status, now).is_none() {
            ("False", TIMED_OUT, "has timed out progressing")
        } else {
            return;
        };
    let (kind, name) =
        new_name.map_or(("Deployment", &*deployment.meta().key.name), |name| ("ReplicaSet", name));
    let message = format!("{kind} {name:?} {predicate}.");
    note_progress(deployment, status, [holds, reason, &message], now);
}

pub(super) fn is_complete(deployment: &Deployment, status: &Status) -> bool {
    [status.replicas, status.updated_replicas, status.available_replicas]
        == [deployment.spec.replicas as usize; 3]
}

fn has_advanced(before: &Status, after: &Status) -> bool {
    let outdated = |status: &Status| status.replicas.saturating_sub(status.updated_replicas);
    outdated(after) < outdated(before)
        || after.updated_replicas > before.updated_replicas
        || after.ready_replicas > before.ready_replicas
        || after.available_replicas > before.available_replicas
}

/// When a rollout that is still under way last advanced.
fn clock_start(status: &Status) -> Option<Timestamp> {
    let progress = status
        .conditions
        .get(PROGRESSING)
        .filter(|progress| ![COMPLETED, TIMED_OUT].contains(&&*progress.reason))?;
    Some(progress.time(UPDATE_TIME).unwrap_or_default())
}

/// How long until the rollout counts as stalled.
pub(super) fn deadline_in(deployment: &Deployment, status: &Status, now: Timestamp) -> Option<Duration> {
    remaining(clock_start(status)?, deadline(deployment)?, now)
}
