//! VerticalPodAutoscalers, and what they name.

use std::collections::BTreeMap;

use kcm_client::Resource;
use kcm_informer::{Cached, Document, Index, Meta, ObjectKey, View};
use kcm_model::autoscaler::Reference;
use kcm_model::{Annotated, Quantity};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The annotation, and its value, that mark a VPA as ours to change and delete.
pub(super) const MANAGED_BY: (&str, &str) = ("managedBy", "vpa_butler");
/// The name of the policy for all containers that have none of their own.
pub(super) const ANY_CONTAINER: &str = "*";

pub(super) type Vpa = Document<VpaView>;
pub(super) type Amounts = BTreeMap<String, Quantity>;

/// Only what decides whose VPA it is, so that a fault elsewhere in it cannot hide that.
#[derive(Deserialize)]
pub(super) struct VpaView {
    metadata: Annotated,
    #[serde(default)]
    spec: Aim,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Aim {
    target_ref: Option<Reference>,
}

impl View for VpaView {
    const RESOURCE: Resource =
        Resource::new("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "verticalpodautoscalers");
}

impl VpaView {
    pub fn is_served(&self) -> bool {
        self.metadata.annotations.get(MANAGED_BY.0) == Some(MANAGED_BY.1)
    }

    /// People write `v1` for `apps/v1`, so a missing group matches any.
    pub fn names_version(&self, api_version: &str) -> bool {
        self.spec.target_ref.as_ref().is_some_and(|target| {
            match (target.api_version.split_once('/'), api_version.split_once('/')) {
                (Some((_, version)), None) => version == api_version,
                (None, Some((_, version))) => version == target.api_version,
                _ => target.api_version == api_version,
            }
        })
    }
}

/// An entry of `spec.resourcePolicy.containerPolicies`. Amounts compare by value.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Policy {
    pub container_name: String,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub min_allowed: Amounts,
    #[serde(skip_serializing_if = "Amounts::is_empty")]
    pub max_allowed: Amounts,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Policy {
    pub fn all_in(vpa: &Value) -> serde_json::Result<Vec<Self>> {
        Option::deserialize(&vpa["spec"]["resourcePolicy"]["containerPolicies"])
            .map(Option::unwrap_or_default)
    }
}

/// An object by its kind and name, of whichever API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Target {
    pub kind: String,
    pub key: ObjectKey,
}

impl Target {
    /// The object of this kind and name in the namespace of `neighbour`.
    pub fn beside(neighbour: &Meta, kind: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), key: ObjectKey::new(&neighbour.key.namespace, name) }
    }

    pub fn of(vpa: &Vpa) -> Option<Self> {
        let target = vpa.spec.target_ref.as_ref().filter(|target| !target.name.is_empty());
        target.map(|target| Self::beside(vpa.meta(), &target.kind, &target.name))
    }

    /// The name of its served VPA. The odd way of cutting is the original's, whose VPAs must be found.
    pub fn vpa_name(&self) -> String {
        let (name, kind) = (self.key.name.as_str(), self.kind.to_lowercase());
        let kept =
            if name.len() + kind.len() > 63 { name.len().saturating_sub(kind.len() + 1) } else { name.len() };
        format!("{}-{kind}", name.get(..kept).unwrap_or(name).trim_end_matches('.'))
    }
}

pub(super) struct ByTarget;

impl Index<Vpa> for ByTarget {
    type Value = Target;

    fn values(vpa: &Vpa) -> impl Iterator<Item = Target> {
        Target::of(vpa).into_iter()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn long_names_are_cut_as_the_original_cuts_them() {
        let a = |count| "a".repeat(count);
        for (kind, name, expected) in [
            ("DaemonSet", "web".to_owned(), "web-daemonset".to_owned()),
            ("Deployment", a(53), a(53) + "-deployment"),
            ("Deployment", a(54), a(43) + "-deployment"),
            ("StatefulSet", a(53), a(41) + "-statefulset"),
            ("Deployment", a(42) + "." + &a(11), a(42) + "-deployment"),
        ] {
            assert_eq!(Target::beside(&Meta::default(), kind, &name).vpa_name(), expected);
        }
    }

    #[test]
    fn a_version_without_a_group_matches_any_group() {
        for (named, actual, expected) in [
            ("apps/v1", "apps/v1", true),
            ("v1", "apps/v1", true),
            ("apps/v1", "v1", true),
            ("", "apps/v1", false),
            ("apps/v1beta2", "apps/v1", false),
            ("example.com/v1", "apps/v1", false),
        ] {
            let vpa = json!({"metadata": {}, "spec": {"targetRef": {"apiVersion": named}}});
            assert_eq!(
                VpaView::deserialize(vpa).unwrap().names_version(actual),
                expected,
                "{named} {actual}"
            );
        }
    }
}
