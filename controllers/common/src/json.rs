//! Edits a manifest of which any part may be missing or of the wrong type.

use serde_json::{Map, Value};

/// The object at a place in a manifest. Whatever else is there becomes an empty one.
pub fn object_at(place: &mut Value) -> &mut Map<String, Value> {
    match place {
        Value::Object(fields) => fields,
        other => {
            *other = Map::new().into();
            object_at(other)
        }
    }
}

/// Likewise for a list.
pub fn list_at(place: &mut Value) -> &mut Vec<Value> {
    match place {
        Value::Array(items) => items,
        other => {
            *other = Value::Array(Vec::new());
            list_at(other)
        }
    }
}

/// Sets the field that `keys` lead to, making the objects on the way.
pub fn set(manifest: &mut Value, keys: &[&str], value: impl Into<Value>) {
    *keys.iter().fold(manifest, |place, &key| object_at(place).entry(key).or_insert(Value::Null)) =
        value.into();
}
