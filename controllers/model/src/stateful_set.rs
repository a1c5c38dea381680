//! StatefulSets.

use std::ops::Range;

use compact_str::CompactString;
use k8s_openapi::api::apps::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::{Deserialize, Serialize};

use crate::{Selecting, Selector, TemplateSummary};

/// A cached StatefulSet.
pub type StatefulSet = Document<StatefulSetView>;

/// The parsed part of a [`StatefulSet`].
#[derive(Deserialize)]
pub struct StatefulSetView {
    /// `spec`
    pub spec: Spec,
    /// `status`
    #[serde(default)]
    pub status: Status,
}

impl View for StatefulSetView {
    const RESOURCE: Resource = Resource::of::<v1::StatefulSet>();
}

impl Selecting for StatefulSetView {
    fn selector(&self) -> &Selector {
        &self.spec.selector
    }
}

/// What a StatefulSet asks for.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// How many pods.
    pub replicas: u32,
    /// Picks its pods and revisions.
    pub selector: Selector,
    /// What the pods should be.
    pub template: TemplateSummary,
    #[serde(default)]
    volume_claim_templates: Vec<ClaimTemplate>,
    /// The subdomain of the pods.
    #[serde(default)]
    pub service_name: CompactString,
    #[serde(default)]
    pod_management_policy: CompactString,
    /// How old pods are replaced.
    pub update_strategy: Strategy,
    /// How many unused revisions to keep. Below zero keeps all.
    pub revision_history_limit: Option<i32>,
    /// How long a pod must be ready to be available.
    #[serde(default)]
    pub min_ready_seconds: u32,
    /// When claims are deleted.
    #[serde(default, rename = "persistentVolumeClaimRetentionPolicy")]
    pub retention: Retention,
    #[serde(default)]
    ordinals: Ordinals,
}

#[derive(Deserialize)]
struct ClaimTemplate {
    #[serde(default)]
    metadata: Named,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

impl Spec {
    /// The ordinals that should have a pod.
    pub fn ordinals(&self) -> Range<u32> {
        self.ordinals.start..self.ordinals.start.saturating_add(self.replicas)
    }

    /// Whether pods are created and deleted without waiting for each other.
    pub fn is_parallel(&self) -> bool {
        self.pod_management_policy == "Parallel"
    }

    /// The names of the claim templates, in order.
    pub fn claim_templates(&self) -> impl Iterator<Item = &str> {
        self.volume_claim_templates.iter().map(|template| template.metadata.name.as_str())
    }
}

/// `spec.updateStrategy`
#[derive(Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Strategy {
    /// A pod is updated when something else deletes it.
    OnDelete,
    /// One at a time, from the highest ordinal down.
    RollingUpdate {
        /// Absent if the user named the type and nothing more.
        rolling_update: Option<RollingUpdate>,
    },
}

/// `spec.updateStrategy.rollingUpdate`
#[derive(Deserialize)]
pub struct RollingUpdate {
    /// So many pods, counted from the first, keep the current revision.
    #[serde(default)]
    pub partition: u32,
}

/// `spec.persistentVolumeClaimRetentionPolicy`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    /// What becomes of claims when the set is deleted.
    pub when_deleted: Fate,
    /// What becomes of a pod's claims when the set shrinks.
    pub when_scaled: Fate,
}

/// What becomes of a claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Fate {
    /// It goes.
    Delete,
    /// It stays. So it does under any policy that we do not know.
    #[default]
    #[serde(other)]
    Retain,
}

/// What a StatefulSet's pods add up to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation that was acted on.
    pub observed_generation: i64,
    /// All pods.
    pub replicas: u32,
    /// Those that are running and ready.
    pub ready_replicas: u32,
    /// Those that are also available.
    pub available_replicas: u32,
    /// Those of the current revision that are not being deleted.
    pub current_replicas: u32,
    /// Likewise for the update revision.
    pub updated_replicas: u32,
    /// The revision that all pods last had.
    pub current_revision: CompactString,
    /// The revision of the present template.
    pub update_revision: CompactString,
    /// How often the name of a new revision was taken.
    pub collision_count: u32,
}
