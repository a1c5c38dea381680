//! The names of members.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// The name of a pod, and of its Instance. Names sort by what precedes the ordinal, and then by that as a number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Name(String);

impl Name {
    /// The name of an ordinal. `template` is empty where it is no part of the name.
    pub fn new(set: &str, template: &str, ordinal: i64) -> Self {
        Self(if template.is_empty() {
            format!("{set}-{ordinal}")
        } else {
            format!("{set}-{template}-{ordinal}")
        })
    }

    /// What precedes the ordinal, and the ordinal.
    pub fn parts(&self) -> Option<(&str, i64)> {
        let (stem, ordinal) = self.0.rsplit_once('-')?;
        Some((stem, ordinal.parse().ok()?))
    }

    pub fn ordinal(&self) -> Option<i64> {
        self.parts().map(|(_, ordinal)| ordinal)
    }

    fn rank(&self) -> (Option<(&str, i64)>, &str) {
        (self.parts(), &self.0)
    }
}

impl Ord for Name {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank().cmp(&other.rank())
    }
}

impl PartialOrd for Name {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinals_sort_as_numbers_within_each_stem() {
        assert!(["stray", "db-2", "db-10", "db-big-0"].map(Name::from).is_sorted_by(|a, b| a < b));
    }
}
