//! Label selectors, and the requirements that they share with other selectors.

mod text;

use compact_str::CompactString;
use kcm_informer::Labels;
use serde::Deserialize;
pub use text::InvalidSelector;

/// A view of an object that picks others by their labels.
pub trait Selecting {
    /// What it picks them by.
    fn selector(&self) -> &Selector;
}

/// Selects objects by labels and expressions. It is read from a `metav1.LabelSelector`, or parsed from text. An
/// empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    match_labels: Labels,
    match_expressions: Box<[Requirement]>,
}

/// A condition on the value under one key.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Requirement {
    /// A label's key, a field's path, or the name of a quota's scope.
    #[serde(alias = "scopeName")]
    pub key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<CompactString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Selector {
    /// A selector that nothing matches.
    pub fn nothing() -> Self {
        let impossible = Requirement { key: String::new(), operator: Operator::In, values: Vec::new() };
        Self { match_labels: Labels::default(), match_expressions: [impossible].into() }
    }

    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &Labels) -> bool {
        labels.includes(&self.match_labels)
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.allows(labels.get(&requirement.key)))
    }

    /// `matchLabels`, which every selected object has.
    pub fn required_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.match_labels.iter()
    }

    /// Groups of labels by which an index can find candidates: a selected object has one label of each group.
    pub fn anchors(&self) -> impl Iterator<Item = Vec<(&str, &str)>> {
        let choices =
            self.match_expressions.iter().filter(|requirement| requirement.operator == Operator::In);
        let choices = choices.map(|Requirement { key, values, .. }| {
            let mut labels: Vec<_> = values.iter().map(|value| (key.as_str(), value.as_str())).collect();
            labels.sort_unstable();
            labels.dedup();
            labels
        });
        self.required_labels().map(|label| vec![label]).chain(choices)
    }
}

/// The selector of a ReplicationController, where an empty one selects nothing.
impl From<Labels> for Selector {
    fn from(match_labels: Labels) -> Self {
        if match_labels.is_empty() { Self::nothing() } else { Self { match_labels, ..Self::default() } }
    }
}

impl Requirement {
    /// Requires any value under `key`.
    pub fn exists(key: String) -> Self {
        Self { key, operator: Operator::Exists, values: Vec::new() }
    }

    /// Whether the requirement holds for this value, or for the lack of one.
    pub fn allows(&self, value: Option<&str>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.iter().any(|listed| listed == value));
        let numbers = || value?.parse::<i64>().ok().zip(self.values.first()?.parse::<i64>().ok());
        match self.operator {
            Operator::In => is_listed(),
            Operator::NotIn => !is_listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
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
        let expression = |operator, value| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": [value]}]});
        for (selector, expected) in [
            (json!({}), [true, true, true]),
            (json!({"matchLabels": {"a": "2"}}), [false, true, false]),
            (expression("In", "1"), [true, false, false]),
            (expression("NotIn", "1"), [false, true, true]),
            (expression("Exists", ""), [true, true, false]),
            (expression("DoesNotExist", ""), [false, false, true]),
            (expression("Gt", "1"), [false, true, false]),
            (expression("Lt", "2"), [true, false, false]),
            (expression("Lt", "x"), [false, false, false]),
        ] {
            let parsed = Selector::deserialize(&selector).unwrap();
            assert_eq!(labels.each_ref().map(|labels| parsed.matches(labels)), expected, "{selector}");
        }
    }

    #[test]
    fn every_label_of_a_plain_selector_must_match() {
        let labels = Labels::from_iter([("tier", "fe"), ("app", "web"), ("blank", "")]);
        let cases: [(&[(&str, &str)], bool); 6] = [
            (&[("app", "web")], true),
            (&[("app", "web"), ("blank", "")], true),
            (&[("app", "web"), ("tier", "be")], false),
            (&[("absent", "")], false),
            (&[("app", "Web")], false),
            (&[], false),
        ];
        for (pairs, expected) in cases {
            let selector = Selector::from(Labels::from_iter(pairs.iter().copied()));
            assert_eq!(selector.matches(&labels), expected, "{pairs:?}");
        }
    }

    #[test]
    fn only_labels_and_choices_are_anchors() {
        let selector: Selector = "a=1,b in (y,x,y),c,d notin (z)".parse().unwrap();
        assert_eq!(Vec::from_iter(selector.anchors()), [vec![("a", "1")], vec![("b", "x"), ("b", "y")]]);
    }
}
