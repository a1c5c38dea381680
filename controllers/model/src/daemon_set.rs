//! DaemonSets.

use compact_str::CompactString;
use k8s_openapi::api::apps::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::{Deserialize, Serialize};

use crate::deployment::RollingUpdate;
use crate::{Placement, Selecting, Selector};

/// A cached DaemonSet.
pub type DaemonSet = Document<DaemonSetView>;

/// The parsed part of a [`DaemonSet`].
#[derive(Deserialize)]
pub struct DaemonSetView {
    metadata: Metadata,
    /// `spec`
    pub spec: Spec,
    /// `status`
    #[serde(default)]
    pub status: Status,
}

impl DaemonSetView {
    /// The number that the server raises with each change to the template.
    pub fn template_generation(&self) -> Option<&str> {
        self.metadata.annotations.template_generation.as_deref()
    }
}

impl View for DaemonSetView {
    const RESOURCE: Resource = Resource::of::<v1::DaemonSet>();
}

impl Selecting for DaemonSetView {
    fn selector(&self) -> &Selector {
        &self.spec.selector
    }
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(default)]
    annotations: Annotations,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "deprecated.daemonset.template.generation")]
    template_generation: Option<CompactString>,
}

/// What a DaemonSet asks for.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// Picks its pods and revisions.
    pub selector: Selector,
    template: Template,
    /// How old pods are replaced.
    pub update_strategy: Strategy,
    /// How long a pod must be ready to be available.
    #[serde(default)]
    pub min_ready_seconds: u32,
    /// How many old revisions to keep.
    pub revision_history_limit: Option<u32>,
}

impl Spec {
    /// Where the template lets pods run, before the controller adds its tolerations.
    pub fn placement(&self) -> &Placement {
        &self.template.spec
    }
}

#[derive(Deserialize)]
struct Template {
    spec: Placement,
}

/// `spec.updateStrategy`
#[derive(Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Strategy {
    /// A pod is updated when something else deletes it.
    OnDelete,
    /// A few nodes at a time.
    RollingUpdate {
        /// How many.
        rolling_update: RollingUpdate,
    },
}

/// What a DaemonSet's pods add up to, counted in nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation that was acted on.
    pub observed_generation: i64,
    /// Nodes that should run a pod.
    pub desired_number_scheduled: u32,
    /// Those that have one.
    pub current_number_scheduled: u32,
    /// Those whose oldest pod is of the present template.
    pub updated_number_scheduled: u32,
    /// Those whose oldest pod is ready.
    pub number_ready: u32,
    /// Those whose oldest pod is available.
    pub number_available: u32,
    /// The rest of those that should run a pod.
    pub number_unavailable: u32,
    /// Nodes that have a pod and should not get one.
    pub number_misscheduled: u32,
    /// How often the name of a new revision was taken.
    pub collision_count: Option<u32>,
}
