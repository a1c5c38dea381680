//! What ReplicationControllers and ReplicaSets have in common.

use kcm_informer::Labels;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Selector, TemplateSummary};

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

impl ReplicaOwner {
    /// Reads the parts that both kinds spell alike.
    pub(crate) fn new<S: Into<Selector>>(spec: ReplicaSpec<S>, status: ReplicaStatus) -> Self {
        let ReplicaSpec { replicas, min_ready_seconds, selector, template } = spec;
        Self {
            replicas,
            min_ready_seconds,
            selector: selector.into(),
            template_labels: template.labels,
            status,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ReplicaSpec<S> {
    /// Required: the server always sets it, and no guess is safe.
    replicas: u32,
    #[serde(default)]
    min_ready_seconds: u32,
    selector: S,
    pub template: TemplateSummary,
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
