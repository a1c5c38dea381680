//! What ReplicationControllers and ReplicaSets have in common.

use kcm_informer::Labels;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Selector};

/// An object that keeps a number of identical pods.
#[derive(Clone, Debug, Default)]
pub struct ReplicaOwner {
    /// `spec.replicas`
    pub replicas: u32,
    /// `spec.minReadySeconds`
    pub min_ready_seconds: u32,
    /// `spec.selector`
    pub selector: Selector,
    /// `spec.template.metadata.labels`
    pub template_labels: Labels,
    /// `status`
    pub status: ReplicaStatus,
}

/// The status of a [`ReplicaOwner`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaStatus {
    /// Active pods that the owner controls.
    pub replicas: usize,
    /// Those with every label of the template.
    pub fully_labeled_replicas: usize,
    /// Those that are ready.
    pub ready_replicas: usize,
    /// Those that have been ready for `minReadySeconds`.
    pub available_replicas: usize,
    /// The generation of the owner that was acted on.
    pub observed_generation: i64,
    /// `ReplicaFailure`, and whatever others have added.
    pub conditions: Conditions,
}
