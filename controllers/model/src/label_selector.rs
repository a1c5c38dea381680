//! `metav1.LabelSelector`, and the requirements that it shares with other selectors.

use kcm_informer::Labels;
use serde::Deserialize;

/// Selects objects by labels and expressions. An empty one selects everything.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

/// A condition on the value under one key.
#[derive(Clone, Debug, Deserialize)]
pub struct Requirement {
    /// A label's key, or the name of a quota's scope.
    #[serde(alias = "scopeName")]
    pub key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &Labels) -> bool {
        labels.includes(&self.match_labels)
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.allows(labels.get(&requirement.key)))
    }
}

impl Requirement {
    /// Requires any value under `key`.
    pub fn exists(key: String) -> Self {
        Self { key, operator: Operator::Exists, values: Vec::new() }
    }

    /// Whether the requirement holds for this value, or for the lack of one.
    pub fn allows(&self, value: Option<&str>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_operator_judges_a_listed_an_unlisted_and_a_missing_value() {
        let labels = [("a", "1"), ("a", "2"), ("b", "1")].map(|pair| Labels::from_iter([pair]));
        let expression =
            |operator| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": ["1"]}]});
        for (selector, expected) in [
            (json!({}), [true, true, true]),
            (json!({"matchLabels": {"a": "2"}}), [false, true, false]),
            (expression("In"), [true, false, false]),
            (expression("NotIn"), [false, true, true]),
            (expression("Exists"), [true, true, false]),
            (expression("DoesNotExist"), [false, false, true]),
        ] {
            let parsed = LabelSelector::deserialize(&selector).unwrap();
            assert_eq!(labels.each_ref().map(|labels| parsed.matches(labels)), expected, "{selector}");
        }
    }
}
