//! Upstream's `job_controller_*` metrics.

use std::sync::LazyLock;
use std::time::Duration;

use kcm_client::metrics::{counters, histograms};
use kcm_common::pods::Creation;
use kcm_informer::Change;
use kcm_model::job::{COMPLETE, FAILED, Spec};
use kcm_model::{Phase, Pod};
use prometheus::{HistogramVec, IntCounterVec};

use super::indexes::Indexes;
use super::ledger::{Entry, Moves};
use super::policies;
use super::tally::{Tally, is_tracked};

struct Families {
    sync_seconds: HistogramVec,
    syncs: IntCounterVec,
    finished: IntCounterVec,
    external: IntCounterVec,
    pods_finished: IntCounterVec,
    policy_matches: IntCounterVec,
    held_pods: IntCounterVec,
    indexes_finished: IntCounterVec,
    creations: IntCounterVec,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| {
    let counted =
        |name, help, labels: &[&str]| counters(&format!("job_controller_{name}_total"), help, labels);
    let of_sync = ["completion_mode", "result", "action"];
    Families {
        sync_seconds: histograms(
            "job_controller_job_sync_duration_seconds",
            "How long syncs took.",
            &of_sync,
            0.004,
            15,
        ),
        syncs: counted("job_syncs", "Syncs of Jobs.", &of_sync),
        finished: counted("jobs_finished", "Jobs that have ended.", &["completion_mode", "result", "reason"]),
        external: counted(
            "jobs_by_external_controller",
            "Jobs left to another controller.",
            &["controller_name"],
        ),
        pods_finished: counted(
            "job_pods_finished",
            "Pods that have been counted.",
            &["completion_mode", "result"],
        ),
        policy_matches: counted(
            "pod_failures_handled_by_failure_policy",
            "Failures that matched a rule.",
            &["action"],
        ),
        held_pods: counted(
            "terminated_pods_tracking_finalizer",
            "Ended pods that began or ceased to wait for their Job.",
            &["event"],
        ),
        indexes_finished: counted(
            "job_finished_indexes",
            "Indexes that have ended.",
            &["status", "backoffLimit"],
        ),
        creations: counted("job_pods_creation", "Attempts to create a pod.", &["reason", "status"]),
    }
});

fn mode(spec: &Spec) -> &'static str {
    if spec.is_indexed() { "Indexed" } else { "NonIndexed" }
}

fn add(family: &IntCounterVec, labels: &[&str], count: usize) {
    if count > 0 {
        family.with_label_values(labels).inc_by(count as u64);
    }
}

pub(super) fn left_to(manager: &str) {
    add(&FAMILIES.external, &[manager], 1);
}

pub(super) fn synced(spec: &Spec, went_well: bool, moves: &Moves, took: Duration) {
    let action = match moves {
        Moves { created: 1.., .. } => "pods_created",
        Moves { deleted, .. } if !deleted.is_empty() => "pods_deleted",
        _ => "tracking",
    };
    let labels = [mode(spec), if went_well { "success" } else { "error" }, action];
    FAMILIES.sync_seconds.with_label_values(&labels).observe(took.as_secs_f64());
    add(&FAMILIES.syncs, &labels, 1);
}

pub(super) fn created(tally: &Tally<'_>, creation: &Creation) {
    let reason = match (tally.failed > 0, tally.terminating.is_empty()) {
        (true, _) if tally.job.spec.awaits_termination() => "recreate_failed",
        (false, true) => "new",
        _ => "recreate_terminating_or_failed",
    };
    add(&FAMILIES.creations, &[reason, "succeeded"], creation.pods.len());
    add(&FAMILIES.creations, &[reason, "failed"], creation.failures);
}

/// For a status that has been stored.
pub(super) fn entered(tally: &Tally<'_>, Entry { status, recorded, .. }: &Entry<'_>) {
    let (spec, old) = (&tally.job.spec, &tally.job.status);
    let gain = |old: u32, new: u32| new.saturating_sub(old) as usize;
    add(&FAMILIES.pods_finished, &[mode(spec), "succeeded"], gain(old.succeeded, status.succeeded));
    add(&FAMILIES.pods_finished, &[mode(spec), "failed"], gain(old.failed, status.failed));
    if spec.is_indexed() {
        let limit = if spec.backoff_limit_per_index.is_some() { "perIndex" } else { "global" };
        let failed_before =
            Indexes::parse(old.failed_indexes.as_deref().unwrap_or_default(), u32::MAX).count();
        add(&FAMILIES.indexes_finished, &["succeeded", limit], gain(old.succeeded, status.succeeded));
        add(
            &FAMILIES.indexes_finished,
            &["failed", limit],
            gain(failed_before, tally.failed_indexes.count()),
        );
    }
    for action in recorded
        .iter()
        .filter(|pod| pod.phase != Phase::Succeeded)
        .filter_map(|pod| policies::action_on(spec, pod))
    {
        add(&FAMILIES.policy_matches, &[&format!("{action:?}")], 1);
    }
    for (r#type, result) in [(COMPLETE, "succeeded"), (FAILED, "failed")] {
        if let Some(ending) = status.conditions.holding(r#type) {
            add(&FAMILIES.finished, &[mode(spec), result, &ending.reason], 1);
        }
    }
}

pub(super) fn observe(change: &Change<Pod>) {
    let is_held = |pod: &Pod| pod.has_finished() && is_tracked(pod);
    let (was, is) = match change {
        Change::Added { new, .. } => (false, is_held(new)),
        Change::Updated { old, new } => (is_held(old), is_held(new)),
        Change::Deleted { old, .. } => (is_held(old), false),
        Change::Resynced(_) => return,
    };
    if was != is {
        add(&FAMILIES.held_pods, &[if is { "add" } else { "delete" }], 1);
    }
}
