//! ReplicationControllers, cached as documents because pods are made from their templates.

use std::ops::Deref;

use k8s_openapi::api::core::v1;
use kcm_client::Resource;
use kcm_informer::{Document, Labels, View};
use serde::Deserialize;

use crate::replica_owner::ReplicaSpec;
use crate::{ReplicaOwner, ReplicaStatus, Selecting, Selector};

/// A cached ReplicationController.
pub type ReplicationController = Document<ReplicationControllerView>;

/// The parsed part of a [`ReplicationController`].
#[derive(Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct ReplicationControllerView(ReplicaOwner);

impl Deref for ReplicationControllerView {
    type Target = ReplicaOwner;

    fn deref(&self) -> &ReplicaOwner {
        &self.0
    }
}

impl View for ReplicationControllerView {
    const RESOURCE: Resource = Resource::of::<v1::ReplicationController>();
}

impl Selecting for ReplicationControllerView {
    fn selector(&self) -> &Selector {
        &self.selector
    }
}

#[derive(Deserialize)]
struct Wire {
    spec: ReplicaSpec<Labels>,
    #[serde(default)]
    status: ReplicaStatus,
}

impl From<Wire> for ReplicationControllerView {
    fn from(Wire { spec, status }: Wire) -> Self {
        Self(ReplicaOwner::new(spec, status))
    }
}
