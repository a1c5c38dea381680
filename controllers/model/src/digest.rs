//! A fingerprint of what some JSON means to the API.
//!
//! Digests are written into the cluster, so the way in which they are computed must never change.

use std::fmt;
use std::hash::Hasher;

use compact_str::CompactString;
use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use siphasher::sip::SipHasher13;

use crate::Quantity;

/// Equal for JSON that differs only in the order of keys, in nulls, in empty lists, or in how the quantities of a pod
/// template are spelt. It is computed while reading, so nothing of the JSON is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest(u64);

impl Digest {
    /// The digest of some parts in this order.
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hasher = SipHasher13::new();
        for part in parts {
            hasher.write(part);
            // No text has this byte.
            hasher.write(&[0xff]);
        }
        Self(hasher.finish())
    }

    /// For use as a part of another digest.
    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_le_bytes()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Place::Plain.deserialize(deserializer).map(Option::unwrap_or_default)
    }
}

/// Where a value stands, as far as that tells a quantity from text that looks like one.
#[derive(Clone, Copy)]
enum Place {
    Plain,
    HolderOfAmounts,
    Amounts,
    Amount,
}

impl Place {
    fn under(self, key: &str) -> Self {
        match (self, key) {
            (Self::Amounts, _) | (Self::HolderOfAmounts, "sizeLimit" | "divisor") => Self::Amount,
            (Self::HolderOfAmounts, "limits" | "requests") | (_, "overhead") => Self::Amounts,
            (_, "resources" | "emptyDir" | "resourceFieldRef") => Self::HolderOfAmounts,
            _ => Self::Plain,
        }
    }
}

impl<'de> DeserializeSeed<'de> for Place {
    /// `None` for a value that is as good as absent.
    type Value = Option<Digest>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Place {
    type Value = Option<Digest>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(None)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Some(Digest::of(&[b"b", &[value.into()]])))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(Some(Digest::of(&[b"i", &i128::from(value).to_le_bytes()])))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(Some(Digest::of(&[b"i", &i128::from(value).to_le_bytes()])))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(Some(Digest::of(&[b"f", &value.to_le_bytes()])))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        let amount = matches!(self, Self::Amount).then(|| text.parse::<Quantity>().ok()).flatten();
        Ok(Some(match amount {
            Some(amount) => Digest::of(&[b"q", &amount.spelling().0.to_le_bytes()]),
            None => Digest::of(&[b"s", text.as_bytes()]),
        }))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut list = None::<Digest>;
        while let Some(item) = items.next_element_seed(Self::Plain)? {
            let [before, item] = [list, item].map(|part| part.unwrap_or_default().to_bytes());
            list = Some(Digest::of(&[b"l", &before, &item]));
        }
        Ok(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        // A sum does not depend on the order.
        let mut sum = 0u64;
        while let Some(key) = entries.next_key::<CompactString>()? {
            if let Some(value) = entries.next_value_seed(self.under(&key))? {
                sum = sum.wrapping_add(Digest::of(&[key.as_bytes(), &value.to_bytes()]).0);
            }
        }
        Ok(Some(Digest::of(&[b"m", &sum.to_le_bytes()])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_api_tells_apart_differs() {
        let digest = |json: &str| serde_json::from_str::<Digest>(json).unwrap();
        for (a, b, are_alike) in [
            (r#"{"a":1,"b":"<"}"#, r#"{"b":"\u003c","a":1}"#, true),
            (r#"{"a":null,"b":[]}"#, "{}", true),
            (
                r#"{"resources":{"limits":{"m":"1Gi"}}}"#,
                r#"{"resources":{"limits":{"m":"1073741824"}}}"#,
                true,
            ),
            (r#"[{"emptyDir":{"sizeLimit":"1e3"}}]"#, r#"[{"emptyDir":{"sizeLimit":"1k"}}]"#, true),
            (r#"{"resources":{"limits":{"m":"1Gi"}}}"#, r#"{"resources":{"limits":{"m":"1G"}}}"#, false),
            (r#"{"labels":{"sizeLimit":"1e3"}}"#, r#"{"labels":{"sizeLimit":"1k"}}"#, false),
            (r#"{"labels":{"overhead":"1e3"}}"#, r#"{"labels":{"overhead":"1k"}}"#, false),
            (r#"{"emptyDir":{}}"#, "{}", false),
            (r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#, false),
            ("[1,2]", "[2,1]", false),
            (r#"{"a":"1"}"#, r#"{"a":1}"#, false),
            (r#"{"a":false}"#, "{}", false),
        ] {
            assert_eq!(digest(a) == digest(b), are_alike, "{a} {b}");
        }
    }
}
