//! ClusterRoles.

use k8s_openapi::api::rbac::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::Deserialize;

use crate::Selector;

/// A cached ClusterRole.
pub type ClusterRole = Document<ClusterRoleView>;

impl View for ClusterRoleView {
    const RESOURCE: Resource = Resource::of::<v1::ClusterRole>();
}

/// The parsed part of a [`ClusterRole`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRoleView {
    aggregation_rule: Option<AggregationRule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AggregationRule {
    #[serde(default)]
    cluster_role_selectors: Vec<Selector>,
}

impl ClusterRoleView {
    /// What picks the roles whose rules this one gathers, if it does.
    pub fn aggregates(&self) -> Option<&[Selector]> {
        self.aggregation_rule.as_ref().map(|rule| &*rule.cluster_role_selectors)
    }
}
