//! Quantities such as `250m` and `1.5Gi`.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::iter::Sum;
use std::ops::Add;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const NANOS_PER_UNIT: i128 = 1_000_000_000;
const NANOS_PER_MILLI: i128 = 1_000_000;
/// From 10^-9 upwards, in steps of 10^3.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// Kubernetes caps binary quantities here.
const LARGEST_BINARY: i128 = i64::MAX as i128 * NANOS_PER_UNIT;

/// An amount, exact to 10^-9 and saturating near 10^29. Quantities compare by value, and print in canonical form.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// Text that is not a quantity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a quantity")]
pub struct InvalidQuantity;

impl Quantity {
    /// Whether the amount is zero.
    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    /// The next whole number away from zero.
    #[must_use]
    pub fn rounded_up(self) -> Self {
        let units = self.nanos / NANOS_PER_UNIT + (self.nanos % NANOS_PER_UNIT).signum();
        Self { nanos: units.saturating_mul(NANOS_PER_UNIT), ..self }
    }

    /// Thousandths, rounded away from zero and saturating.
    pub fn millis(self) -> i64 {
        let millis = self.nanos / NANOS_PER_MILLI + (self.nanos % NANOS_PER_MILLI).signum();
        millis.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// So many thousandths, in decimal notation.
    pub fn from_millis(millis: i64) -> Self {
        Self { nanos: i128::from(millis) * NANOS_PER_MILLI, notation: Notation::Decimal }
    }

    /// The same amount, printed with a suffix such as `Mi` where one fits.
    #[must_use]
    pub fn in_binary(self) -> Self {
        Self { notation: Notation::Binary, ..self }
    }

    /// So many percent of the amount, cut to a multiple of `step`. The notation is kept.
    #[must_use]
    pub fn percent(self, percent: usize, step: Self) -> Self {
        let nanos = self.nanos.saturating_mul(percent as i128) / 100;
        Self { nanos: nanos - nanos.checked_rem(step.nanos).unwrap_or_default(), ..self }
    }

    /// Differs between quantities that are equal but print differently.
    pub(crate) fn spelling(self) -> (i128, u8) {
        (self.nanos, self.notation as u8)
    }
}

impl From<usize> for Quantity {
    fn from(count: usize) -> Self {
        Self { nanos: count as i128 * NANOS_PER_UNIT, notation: Notation::Decimal }
    }
}

/// The sum keeps the notation of the first amount that is not zero.
impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let notation = if self.is_zero() { other.notation } else { self.notation };
        Self { nanos: self.nanos.saturating_add(other.nanos), notation }
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        let (notation, factor, exponent) =
            scale_of(suffix).filter(|_| !text.is_empty()).ok_or(InvalidQuantity)?;
        let digits = whole.bytes().chain(fraction.bytes()).rev().map(|digit| i128::from(digit - b'0'));
        let magnitude = scaled(digits, factor, 9 + exponent - fraction.len() as i64);
        let magnitude = if notation == Notation::Binary { magnitude.min(LARGEST_BINARY) } else { magnitude };
        Ok(Self { nanos: if text.starts_with('-') { -magnitude } else { magnitude }, notation })
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The notation of a suffix, and the factor and the power of ten that it stands for.
fn scale_of(suffix: &str) -> Option<(Notation, i128, i64)> {
    let position = |suffixes: &[&str]| suffixes.iter().position(|&known| known == suffix);
    if let Some(step) = position(&DECIMAL_SUFFIXES) {
        Some((Notation::Decimal, 1, 3 * step as i64 - 9))
    } else if let Some(step) = position(&BINARY_SUFFIXES) {
        Some((Notation::Binary, 1 << (10 * step), 0))
    } else {
        // Cut to 32 bits as the server does, which accepts such text and keeps it.
        let exponent = suffix.strip_prefix(['e', 'E'])?.parse::<i64>().ok()? as i32;
        Some((Notation::Exponent, 1, exponent.into()))
    }
}

/// `digits × factor × 10^exponent`, rounded up. `digits` start with the least significant, and may be any number.
fn scaled(mut digits: impl Iterator<Item = i128>, factor: i128, mut exponent: i64) -> i128 {
    let (mut carry, mut is_exact) = (0, true);
    while exponent < 0 {
        let Some(product) =
            digits.next().map(|digit| digit * factor + carry).or((carry > 0).then_some(carry))
        else {
            break;
        };
        is_exact &= product % 10 == 0;
        (carry, exponent) = (product / 10, exponent + 1);
    }
    let (mut sum, mut weight) =
        (carry, factor.saturating_mul(10i128.saturating_pow(exponent.clamp(0, 99) as u32)));
    for digit in digits {
        (sum, weight) = (sum.saturating_add(weight.saturating_mul(digit)), weight.saturating_mul(10));
    }
    sum.saturating_add((!is_exact).into())
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduced = |mut number: i128, base: i128, most_steps: usize| {
            let mut steps = 0;
            while steps < most_steps && number % base == 0 {
                (number, steps) = (number / base, steps + 1);
            }
            (number, steps)
        };
        match self.notation {
            _ if self.is_zero() => f.write_str("0"),
            Notation::Binary
                if self.nanos % NANOS_PER_UNIT == 0 && (self.nanos / NANOS_PER_UNIT).abs() >= 1024 =>
            {
                let (number, steps) = reduced(self.nanos / NANOS_PER_UNIT, 1024, BINARY_SUFFIXES.len() - 1);
                write!(f, "{number}{}", BINARY_SUFFIXES[steps])
            }
            Notation::Binary | Notation::Decimal => {
                let (number, steps) = reduced(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                write!(f, "{number}{}", DECIMAL_SUFFIXES[steps])
            }
            Notation::Exponent => match reduced(self.nanos, 1000, usize::MAX) {
                (number, 3) => write!(f, "{number}"),
                (number, steps) => write!(f, "{number}e{}", 3 * steps as i64 - 9),
            },
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// Custom resources keep a number as it was written.
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Wire {
            Text(compact_str::CompactString),
            Number(serde_json::Number),
        }
        match Wire::deserialize(deserializer)? {
            Wire::Text(text) => text.parse(),
            Wire::Number(number) => number.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn quantities_print_in_canonical_form() {
        for (text, canonical) in [
            ("0.5", "500m"),
            ("+1000m", "1"),
            ("1500000", "1500k"),
            ("1.5Gi", "1536Mi"),
            ("0.5Ki", "512"),
            ("1.0001Ki", "1024102400u"),
            ("9999Ei", "9223372036854775807"),
            ("12E2", "1200"),
            ("1e7", "10e6"),
            ("1E", "1E"),
            ("1e4294967305", "1e9"),
            ("-0.0000000001", "-1n"),
            ("1e-2000000000", "1e-9"),
            ("0e2000000000", "0"),
            (".", "0"),
        ] {
            assert_eq!(parse(text).to_string(), canonical, "{text}");
        }
        for text in ["", "1K", "1ki", "1.2.3", "1 ", "--1", "1e", "1e1.5", "1e99999999999999999999", "é"] {
            assert_eq!(text.parse::<Quantity>(), Err(InvalidQuantity), "{text}");
        }
    }

    #[test]
    fn arithmetic_goes_by_value_and_saturates() {
        assert!(parse("1Ki") == parse("1.024k") && parse("999m") < parse("1"));
        assert_eq!((parse("0") + parse("1Ki") + parse("1024")).to_string(), "2Ki");
        assert_eq!(["1.001", "2", "-1m"].map(|text| parse(text).rounded_up().to_string()), ["2", "2", "-1"]);
        let huge = parse(&"9".repeat(100_000));
        assert!(huge + huge == huge && huge.rounded_up() == huge && huge == parse("1e2000000000"));
    }
}
