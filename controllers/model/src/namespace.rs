//! Namespaces.

use compact_str::CompactString;
use k8s_openapi::api::core::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::Deserialize;

use crate::Conditions;

/// A cached Namespace.
pub type Namespace = Document<NamespaceView>;

impl View for NamespaceView {
    const RESOURCE: Resource = Resource::of::<v1::Namespace>();
}

/// The parsed part of a [`Namespace`].
#[derive(Deserialize)]
pub struct NamespaceView {
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    finalizers: Vec<CompactString>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: CompactString,
    conditions: Conditions,
}

impl NamespaceView {
    /// `spec.finalizers`
    pub fn finalizers(&self) -> &[CompactString] {
        &self.spec.finalizers
    }

    /// Whether objects can be created in it.
    pub fn is_active(&self) -> bool {
        self.status.phase == "Active"
    }

    /// `status.conditions`
    pub fn conditions(&self) -> &Conditions {
        &self.status.conditions
    }
}
