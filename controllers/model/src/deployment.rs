//! Deployments.

use k8s_openapi::api::apps::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::{Deserialize, Serialize};

use crate::{Annotated, Conditions, Portion, Selecting, Selector, TemplateSummary};

/// A cached Deployment.
pub type Deployment = Document<DeploymentView>;

/// The parsed part of a [`Deployment`].
#[derive(Deserialize)]
pub struct DeploymentView {
    /// `metadata`
    pub metadata: Annotated,
    /// `spec`
    pub spec: Spec,
    /// `status`
    #[serde(default)]
    pub status: Status,
}

impl View for DeploymentView {
    const RESOURCE: Resource = Resource::of::<v1::Deployment>();
}

impl Selecting for DeploymentView {
    fn selector(&self) -> &Selector {
        &self.spec.selector
    }
}

/// What a Deployment asks for.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// How many pods.
    pub replicas: u32,
    /// Picks its ReplicaSets.
    pub selector: Selector,
    /// What the pods should be.
    pub template: TemplateSummary,
    /// How old pods are replaced.
    pub strategy: Strategy,
    /// How long a pod must be ready to be available.
    #[serde(default)]
    pub min_ready_seconds: u32,
    /// How many old ReplicaSets to keep.
    pub revision_history_limit: Option<u32>,
    /// Whether rollouts are on hold.
    #[serde(default)]
    pub paused: bool,
    /// How long a rollout may go without progress. The largest value means for ever.
    pub progress_deadline_seconds: Option<i32>,
}

/// `spec.strategy`
#[derive(Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Strategy {
    /// All old pods go before a new one comes.
    Recreate,
    /// A few at a time.
    RollingUpdate {
        /// How many.
        rolling_update: RollingUpdate,
    },
}

/// The bounds of a rolling update, also that of a DaemonSet.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    /// How many pods there may be beyond those asked for.
    pub max_surge: Portion,
    /// How many of those asked for may be unavailable.
    pub max_unavailable: Portion,
}

/// What a Deployment's ReplicaSets add up to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation that was acted on.
    pub observed_generation: i64,
    /// Active pods.
    pub replicas: usize,
    /// Those of the present template.
    pub updated_replicas: usize,
    /// Those that are ready.
    pub ready_replicas: usize,
    /// Those that are available.
    pub available_replicas: usize,
    /// Those that the ReplicaSets ask for beyond the available ones.
    pub unavailable_replicas: usize,
    /// `Available`, `Progressing` and `ReplicaFailure`.
    pub conditions: Conditions,
    /// How often the name of a new ReplicaSet was taken.
    pub collision_count: Option<u32>,
}
