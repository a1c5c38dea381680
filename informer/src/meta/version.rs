//! Resource versions.

use compact_str::CompactString;

/// A resource version. Only versions of one resource can be compared.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version(CompactString);

impl Version {
    /// The text to send to the server.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this version is known to be older than `other`. An opaque version is behind nothing.
    pub fn is_behind(&self, other: &Self) -> bool {
        self.number().zip(other.number()).is_some_and(|(own, other)| own < other)
    }

    pub(crate) fn number(&self) -> Option<u128> {
        self.0.parse().ok().filter(|_| !self.0.starts_with(['0', '+']))
    }
}

impl From<&str> for Version {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers_or_not_at_all() {
        for (own, other, behind) in [
            ("9", "10", true),
            ("10", "9", false),
            ("7", "7", false),
            ("", "7", false),
            ("7", "x8", false),
            ("07", "8", false),
        ] {
            assert_eq!(Version::from(own).is_behind(&other.into()), behind, "{own} {other}");
        }
    }
}
