//! Which nodes a pod spec may run on.

use compact_str::CompactString;
use kcm_informer::Labels;
use serde::{Deserialize, Serialize};

use crate::{Node, Requirement, Taint};

/// The parts of a pod spec that choose nodes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    node_name: CompactString,
    node_selector: Labels,
    affinity: Affinity,
    /// `tolerations`
    pub tolerations: Vec<Toleration>,
    /// `hostNetwork`
    pub host_network: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeSelector {
    #[serde(default, deserialize_with = "crate::or_default")]
    node_selector_terms: Vec<Term>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

/// Lets a pod onto nodes with some taints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Toleration {
    /// Empty for any key.
    pub key: CompactString,
    /// `Exists` for any value; `Equal` or empty for this one; `Lt` or `Gt` for numbers below or above it.
    pub operator: CompactString,
    /// See `operator`.
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub value: CompactString,
    /// Empty for any effect.
    pub effect: CompactString,
}

impl Placement {
    /// Whether the node's name and labels are what the spec asks for. Taints are not looked at.
    pub fn selects(&self, Node { meta, .. }: &Node) -> bool {
        let holds = |Term { match_expressions: labels, match_fields: fields }: &Term| {
            let field = |path: &str| if path == "metadata.name" { meta.key.name.as_str() } else { "" };
            !(labels.is_empty() && fields.is_empty())
                && labels.iter().all(|requirement| requirement.allows(meta.labels.get(&requirement.key)))
                && fields.iter().all(|requirement| requirement.allows(Some(field(&requirement.key))))
        };
        (self.node_name.is_empty() || self.node_name == meta.key.name)
            && meta.labels.includes(&self.node_selector)
            && self
                .affinity
                .node_affinity
                .required
                .as_ref()
                .is_none_or(|any| any.node_selector_terms.iter().any(holds))
    }

    /// Whether each of the node's taints that has this effect is tolerated.
    pub fn tolerates(&self, node: &Node, effect: &str) -> bool {
        let mut taints = node.taints.iter().filter(|taint| taint.effect == effect);
        taints.all(|taint| self.tolerations.iter().any(|toleration| toleration.covers(taint)))
    }
}

impl Toleration {
    /// Whether it tolerates this taint.
    pub fn covers(&self, taint: &Taint) -> bool {
        let numbers = || taint.value.parse::<i64>().ok().zip(self.value.parse::<i64>().ok());
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "Exists" => true,
                "Equal" | "" => self.value == taint.value,
                "Lt" => numbers().is_some_and(|(theirs, own)| theirs < own),
                "Gt" => numbers().is_some_and(|(theirs, own)| theirs > own),
                _ => false,
            }
    }
}

#[cfg(test)]
mod tests {
    use kcm_informer::ObjectKey;
    use serde_json::json;

    use super::*;

    fn node() -> Node {
        let taint = Taint { key: "gpu".into(), value: "a".into(), effect: "NoSchedule".into(), added: None };
        let mut node = Node { taints: [taint].into(), ..Node::default() };
        (node.meta.key, node.meta.labels) =
            (ObjectKey::new("", "n1"), Labels::from_iter([("zone", "a"), ("cores", "8")]));
        node
    }

    #[test]
    fn name_labels_and_one_whole_term_must_fit() {
        let terms = |terms| json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
        let one = |key, operator, value| json!([{"key": key, "operator": operator, "values": [value]}]);
        let (many, named) = (one("cores", "Gt", "4"), |name| one("metadata.name", "In", name));
        for (spec, expected) in [
            (json!({}), true),
            (json!({"nodeName": "n2"}), false),
            (json!({"nodeName": "n1", "nodeSelector": {"zone": "a"}}), true),
            (json!({"nodeSelector": {"zone": "b"}}), false),
            (terms(json!([{}])), false),
            (terms(json!(null)), false),
            (terms(json!([{"matchExpressions": many, "matchFields": named("n1")}])), true),
            (terms(json!([{"matchExpressions": many, "matchFields": named("n2")}])), false),
            (terms(json!([{"matchFields": named("n2")}, {"matchExpressions": many}])), true),
        ] {
            assert_eq!(Placement::deserialize(&spec).unwrap().selects(&node()), expected, "{spec}");
        }
    }

    #[test]
    fn a_toleration_covers_by_key_value_and_effect() {
        for (toleration, expected) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "gpu", "value": "a"}), true),
            (json!({"key": "gpu", "operator": "Equal", "value": "b"}), false),
            (json!({"key": "gpu", "operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "cpu", "operator": "Exists"}), false),
        ] {
            let placement = Placement::deserialize(json!({"tolerations": [toleration]})).unwrap();
            assert_eq!(placement.tolerates(&node(), "NoSchedule"), expected, "{toleration}");
            assert!(placement.tolerates(&node(), "NoExecute"));
        }
    }

    #[test]
    fn a_toleration_can_compare_numbers() {
        for (operator, value, expected) in
            [("Lt", "9", true), ("Lt", "10", false), ("Gt", "11", true), ("Gt", "x", false)]
        {
            let toleration =
                Toleration { operator: operator.into(), value: "10".into(), ..Toleration::default() };
            assert_eq!(
                toleration.covers(&Taint { value: value.into(), ..Taint::default() }),
                expected,
                "{operator} {value}"
            );
        }
    }
}
