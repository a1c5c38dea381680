//! ReplicaSets. Most are the empty history of a Deployment, of which only this view is kept.

use std::ops::Deref;

use k8s_openapi::api::apps::v1;
use kcm_client::Resource;
use kcm_informer::{Document, Labels, Meta, View};
use serde::Deserialize;

use crate::replica_owner::ReplicaSpec;
use crate::{Annotated, Digest, ReplicaOwner, ReplicaStatus, Selecting, Selector};

/// A cached ReplicaSet.
pub type ReplicaSet = Document<ReplicaSetView>;

/// The parsed part of a [`ReplicaSet`].
#[derive(Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct ReplicaSetView {
    owner: ReplicaOwner,
    /// See [`TemplateSummary::digest`](crate::TemplateSummary::digest).
    pub template_digest: Digest,
    /// See [`Annotated::annotations`].
    pub annotations: Labels,
}

impl Deref for ReplicaSetView {
    type Target = ReplicaOwner;

    fn deref(&self) -> &ReplicaOwner {
        &self.owner
    }
}

impl View for ReplicaSetView {
    const RESOURCE: Resource = Resource::of::<v1::ReplicaSet>();

    fn is_dormant(&self, meta: &Meta) -> bool {
        self.replicas == 0
            && self.status
                == ReplicaStatus { observed_generation: meta.generation, ..ReplicaStatus::default() }
    }
}

impl Selecting for ReplicaSetView {
    fn selector(&self) -> &Selector {
        &self.selector
    }
}

#[derive(Deserialize)]
struct Wire {
    metadata: Annotated,
    spec: ReplicaSpec<Selector>,
    #[serde(default)]
    status: ReplicaStatus,
}

impl From<Wire> for ReplicaSetView {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let template_digest = spec.template.digest;
        Self { owner: ReplicaOwner::new(spec, status), template_digest, annotations: metadata.annotations }
    }
}
