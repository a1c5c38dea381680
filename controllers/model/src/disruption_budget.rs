//! PodDisruptionBudgets.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::policy::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::{Deserialize, Serialize};

use crate::{Conditions, Portion, Selecting, Selector};

/// A cached PodDisruptionBudget.
pub type PodDisruptionBudget = Document<PodDisruptionBudgetView>;

/// The parsed part of a [`PodDisruptionBudget`].
#[derive(Deserialize)]
pub struct PodDisruptionBudgetView {
    /// `spec`
    pub spec: Spec,
    /// `status`
    #[serde(default)]
    pub status: Status,
}

impl View for PodDisruptionBudgetView {
    const RESOURCE: Resource = Resource::of::<v1::PodDisruptionBudget>();
}

impl Selecting for PodDisruptionBudgetView {
    fn selector(&self) -> &Selector {
        &self.spec.selector
    }
}

/// What a budget asks for.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// How many pods must stay healthy.
    pub min_available: Option<Portion>,
    /// How many may be unhealthy.
    pub max_unavailable: Option<Portion>,
    /// Picks the pods. An empty one picks all, and a missing one none.
    #[serde(default = "Selector::nothing")]
    pub selector: Selector,
}

/// How much of a budget is left.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation that was acted on.
    pub observed_generation: i64,
    /// Pods whose eviction the server has granted and which we have not seen go, with the time.
    pub disrupted_pods: BTreeMap<String, Timestamp>,
    /// How many evictions the server may grant now.
    pub disruptions_allowed: u32,
    /// Healthy pods.
    pub current_healthy: u32,
    /// The fewest healthy pods that will do.
    pub desired_healthy: u32,
    /// The pods that there should be.
    pub expected_pods: u32,
    /// `DisruptionAllowed`
    pub conditions: Conditions,
}
