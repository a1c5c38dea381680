//! ReplicationControllers, cached as documents because pods are made from their templates.

use std::ops::Deref;

use k8s_openapi::api::core::v1;
use kcm_client::Resource;
use kcm_informer::{Document, Labels, View};
use serde::Deserialize;

use crate::{ReplicaOwner, ReplicaStatus, Selector};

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

#[derive(Deserialize)]
struct Wire {
    spec: Spec,
    #[serde(default)]
    status: ReplicaStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    /// Required: the server always sets it, and no guess is safe.
    replicas: u32,
    #[serde(default)]
    min_ready_seconds: u32,
    selector: Selector,
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    metadata: TemplateMetadata,
}

#[derive(Deserialize)]
struct TemplateMetadata {
    labels: Labels,
}

impl From<Wire> for ReplicationControllerView {
    fn from(Wire { spec, status }: Wire) -> Self {
        let Spec { replicas, min_ready_seconds, selector, template } = spec;
        Self(ReplicaOwner {
            replicas,
            min_ready_seconds,
            selector,
            template_labels: template.metadata.labels,
            status,
        })
    }
}
