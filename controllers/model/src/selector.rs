//! Label selectors.

use kcm_informer::Labels;
use serde::Deserialize;

/// Selects objects that have all of some labels. An empty selector selects nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub struct Selector(Labels);

impl Selector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &Labels) -> bool {
        !self.0.is_empty() && labels.includes(&self.0)
    }

    /// Labels that every selected object has, by which an index can find candidates.
    pub fn required_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter()
    }
}

impl From<Labels> for Selector {
    fn from(labels: Labels) -> Self {
        Self(labels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_label_must_match() {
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
            assert_eq!(Selector(pairs.iter().copied().collect()).matches(&labels), expected, "{pairs:?}");
        }
    }
}
