//! Marks pods as failed, since no kubelet will, and deletes them with no grace period.

use std::sync::{Arc, LazyLock};

use anyhow::Context;
use kcm_client::metrics::counters;
use kcm_client::{Error, Patch};
use kcm_common::pods::disruption;
use kcm_informer::Typed;
use kcm_model::Pod;
use kcm_runtime::{DeleteOptions, Result, Writer};
use prometheus::IntCounterVec;
use serde_json::json;

const AT_ONCE: usize = 100;

static COUNTERS: LazyLock<[IntCounterVec; 2]> = LazyLock::new(|| {
    [
        ("pod_gc_collector_force_delete_pods_total", "Attempts to force-delete a pod."),
        ("pod_gc_collector_force_delete_pod_errors_total", "Those that failed."),
    ]
    .map(|(name, help)| counters(name, help, &["namespace", "reason"]))
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    Terminated,
    OutOfService,
    Orphaned,
    Unscheduled,
}

impl Reason {
    fn label(self) -> &'static str {
        match self {
            Self::Terminated => "terminated",
            Self::OutOfService => "out-of-service",
            Self::Orphaned => "orphaned",
            Self::Unscheduled => "unscheduled",
        }
    }
}

/// Whether only finalizers still hold the pod.
pub(super) fn is_removed(pod: &Pod) -> bool {
    pod.has_finished()
        && !pod.meta.finalizers.is_empty()
        && pod.meta.deletion.is_some_and(|deletion| deletion.grace_seconds == 0)
}

/// All pods are tried before a failure is returned.
pub(super) fn remove(mut pods: Vec<Arc<Pod>>, reason: Reason, writer: &mut Writer<'_>) -> Result<()> {
    pods.retain(|pod| !is_removed(pod));
    let mut first_failure = Ok(());
    let mut conclude = |pod: &Pod, outcome: Result<(), Error>| {
        let ([attempts, failures], labels) = (&*COUNTERS, [pod.meta.key.namespace.as_str(), reason.label()]);
        attempts.with_label_values(&labels).inc();
        if outcome.as_ref().is_err_and(|error| !error.is_not_found()) {
            failures.with_label_values(&labels).inc();
            if first_failure.is_ok() {
                first_failure = outcome.with_context(|| format!("cannot remove the pod {}", pod.meta.key));
            }
        }
    };
    for batch in pods.chunks(AT_ONCE) {
        let (mut finished, unfinished): (Vec<_>, Vec<_>) = batch.iter().partition(|pod| pod.has_finished());
        let patches: Vec<_> = unfinished.iter().map(|pod| (&pod.meta.key, failing(pod, reason))).collect();
        for (pod, reply) in
            unfinished.into_iter().zip(writer.patch_all(&Pod::RESOURCE, Some("status"), &patches))
        {
            match reply {
                Ok(_) => finished.push(pod),
                Err(error) => conclude(pod, Err(error)),
            }
        }
        let metas: Vec<_> = finished.iter().map(|pod| &pod.meta).collect();
        let options = DeleteOptions { grace_seconds: Some(0), ..DeleteOptions::default() };
        for (pod, reply) in finished.iter().zip(writer.delete_all_with(&Pod::RESOURCE, &metas, options)) {
            conclude(pod, reply.map(drop));
        }
    }
    first_failure
}

/// The version keeps a pod that has just succeeded from being marked as failed.
fn failing(Pod { meta, .. }: &Pod, reason: Reason) -> Patch {
    let mut status = json!({"phase": "Failed", "observedGeneration": meta.generation});
    if reason == Reason::Orphaned {
        let condition = disruption::target(meta, "DeletionByPodGC", "PodGC: node no longer exists");
        status["conditions"] = json!([condition]);
    }
    disruption::status_patch(meta, status)
}
