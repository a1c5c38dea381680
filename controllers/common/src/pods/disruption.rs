//! Telling a pod's owner that the pod is being taken away.

use jiff::Timestamp;
use kcm_client::Patch;
use kcm_informer::Meta;
use kcm_model::Condition;
use serde_json::{Value, json};

/// The type of the condition that does so.
pub const DISRUPTION_TARGET: &str = "DisruptionTarget";

/// That condition, true as of now.
pub fn target(pod: &Meta, reason: &str, message: &str) -> Condition {
    let mut condition = Condition::new(DISRUPTION_TARGET, "True", reason, message, Timestamp::now());
    condition.others.insert("observedGeneration".to_owned(), pod.generation.into());
    condition
}

/// Merges fields and conditions into a pod's status. It is a conflict if the cache is behind.
pub fn status_patch(pod: &Meta, status: Value) -> Patch {
    Patch::Strategic(
        json!({"metadata": {"uid": pod.uid, "resourceVersion": pod.version.as_str()}, "status": status}),
    )
}
