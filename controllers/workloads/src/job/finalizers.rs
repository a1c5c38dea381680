//! Removes the tracking finalizer from pods.

use anyhow::Context;
use kcm_client::Patch;
use kcm_common::claiming::WITHOUT_FINALIZERS;
use kcm_common::outcomes::unless_gone;
use kcm_informer::Typed;
use kcm_model::Pod;
use kcm_model::job::TRACKING_FINALIZER;
use kcm_runtime::{Result, Writer};
use serde_json::json;

use super::tally::is_tracked;

/// The precondition of a removal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Only {
    SamePod,
    /// A pod that has just ended, or been adopted, must stay to be counted.
    Unchanged,
}

/// Returns the pods that are without the finalizer now, and the last failure.
pub(super) fn remove<'a>(
    pods: &[&'a Pod],
    only: Only,
    writer: &mut Writer<'_>,
) -> (Vec<&'a Pod>, Result<()>) {
    let patch = |pod: &Pod| {
        let mut metadata = json!({"uid": pod.meta.uid, WITHOUT_FINALIZERS: [TRACKING_FINALIZER]});
        if only == Only::Unchanged {
            metadata["resourceVersion"] = pod.meta.version.as_str().into();
        }
        Patch::Strategic(json!({"metadata": metadata}))
    };
    let (tracked, mut free): (Vec<&Pod>, Vec<_>) = pods.iter().partition(|pod| is_tracked(pod));
    let patches: Vec<_> = tracked.iter().map(|pod| (&pod.meta.key, patch(pod))).collect();
    let mut outcome = Ok(());
    for (pod, reply) in tracked.iter().zip(writer.patch_all(&Pod::RESOURCE, None, &patches)) {
        match unless_gone(reply) {
            Ok(()) => free.push(pod),
            failure => {
                outcome = failure.with_context(|| format!("cannot remove the finalizer of {}", pod.meta.key))
            }
        }
    }
    (free, outcome)
}
