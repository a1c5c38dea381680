//! ResourceQuotas.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::Deserialize;

use crate::{Quantity, Requirement};

/// Amounts by the name under which they are limited.
pub type Amounts = BTreeMap<String, Quantity>;

/// A cached ResourceQuota.
pub type ResourceQuota = Document<ResourceQuotaView>;

impl View for ResourceQuotaView {
    const RESOURCE: Resource = Resource::of::<v1::ResourceQuota>();
}

/// The parsed part of a [`ResourceQuota`].
#[derive(Deserialize)]
#[serde(from = "Wire")]
pub struct ResourceQuotaView {
    /// `spec.hard`
    pub hard: Amounts,
    /// `spec.scopes` and `spec.scopeSelector`, all of which an object must meet to count.
    pub scopes: Vec<Requirement>,
    /// `status.hard`
    pub enforced: Amounts,
    /// `status.used`
    pub used: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    hard: Amounts,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    hard: Amounts,
    used: Amounts,
}

impl From<Wire> for ResourceQuotaView {
    fn from(Wire { spec, status }: Wire) -> Self {
        let scopes =
            spec.scopes.into_iter().map(Requirement::exists).chain(spec.scope_selector.match_expressions);
        Self { hard: spec.hard, scopes: scopes.collect(), enforced: status.hard, used: status.used }
    }
}
