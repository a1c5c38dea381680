//! The objects as they are cached and read, and the names that the original gives to things.

pub mod go_form;
pub mod images;
pub mod keys;
pub mod name;
pub mod packed;
pub mod pod;
pub mod spec;
pub mod status;
pub mod views;

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;

/// Labels, annotations or parameters.
pub type Texts = BTreeMap<String, String>;

/// Why an object is left alone until it is edited.
#[derive(Clone, Debug, PartialEq)]
pub struct Flaw(pub String);

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Flaw {}

/// Reads the part of an object that is at `place`. The flaw names the field and never quotes it.
pub fn read<'a, T: Deserialize<'a>>(part: &'a Value, place: &str) -> Result<T, Flaw> {
    serde_path_to_error::deserialize(part).map_err(|error| match error.path().iter().next() {
        Some(_) => Flaw(format!("{place}.{} is invalid", error.path())),
        None => Flaw(format!("{place} is missing or invalid")),
    })
}

/// Null means absent, as it does to Go.
pub fn without_nulls(mut value: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(strip),
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(strip);
            }
            _ => {}
        }
    }
    strip(&mut value);
    value
}

/// The entries of a list, or none if it is anything else.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Whether `wanted` has an entry that `present` lacks.
pub fn lacks_any(present: &kcm_informer::Labels, wanted: &Texts) -> bool {
    wanted.iter().any(|(key, value)| present.get(key) != Some(value))
}

/// `base` with these entries set.
pub fn with<'a>(mut base: Texts, entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Texts {
    base.extend(entries.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())));
    base
}
