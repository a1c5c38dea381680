//! A number of things, or a percentage of them.

use compact_str::CompactString;
use serde::Deserialize;

/// An `IntOrString` such as `maxUnavailable`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub enum Portion {
    /// So many.
    Count(u32),
    /// For example `25%`.
    Percent(CompactString),
}

/// Text that is not a percentage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid value for IntOrString: invalid type: string is not a percentage")]
pub struct InvalidPortion;

impl Default for Portion {
    fn default() -> Self {
        Self::Count(0)
    }
}

impl Portion {
    /// How many of `total` that is, rounded up.
    pub fn at_least(&self, total: u32) -> Result<u32, InvalidPortion> {
        self.of(total, 99)
    }

    /// How many of `total` that is, rounded down.
    pub fn at_most(&self, total: u32) -> Result<u32, InvalidPortion> {
        self.of(total, 0)
    }

    fn of(&self, total: u32, bias: u128) -> Result<u32, InvalidPortion> {
        let text = match self {
            Self::Count(count) => return Ok(*count),
            Self::Percent(text) => text,
        };
        let percent: u64 =
            text.strip_suffix('%').and_then(|number| number.parse().ok()).ok_or(InvalidPortion)?;
        Ok(((u128::from(percent) * u128::from(total) + bias) / 100).min(i32::MAX as u128) as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_round_either_way_and_saturate() {
        let percent = |text: &str| Portion::Percent(text.into());
        for (portion, total, expected) in [
            (Portion::Count(7), 3, Ok((7, 7))),
            (percent("25%"), 10, Ok((2, 3))),
            (percent("25%"), 8, Ok((2, 2))),
            (percent("1%"), 0, Ok((0, 0))),
            (percent("99999999999%"), 10, Ok((0x7fff_ffff, 0x7fff_ffff))),
            (percent("25"), 10, Err(InvalidPortion)),
        ] {
            assert_eq!(portion.at_most(total).and_then(|low| Ok((low, portion.at_least(total)?))), expected);
        }
    }
}
