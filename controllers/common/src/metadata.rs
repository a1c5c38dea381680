//! Edits of an object's metadata, as fields for a patch or an update.

use kcm_informer::{Document, Meta};
use kcm_runtime::Result;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The `finalizers` of `object`, with or without one.
pub fn finalizers(object: &Meta, finalizer: &str, is_wanted: bool) -> Value {
    let others = object.finalizers.iter().map(|own| own.as_str()).filter(|own| *own != finalizer);
    json!({"finalizers": Vec::from_iter(others.chain(is_wanted.then_some(finalizer)))})
}

/// All `annotations` of `object`, with some set or taken out.
pub fn annotations<V>(object: &Document<V>, changes: &[(&str, Option<&str>)]) -> Result<Value> {
    #[derive(Deserialize)]
    struct Whole {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(default)]
        annotations: Map<String, Value>,
    }
    let mut annotations = object.parse::<Whole>()?.metadata.annotations;
    for &(key, value) in changes {
        annotations.remove(key);
        annotations.extend(value.map(|value| (key.to_owned(), value.into())));
    }
    Ok(json!({"annotations": annotations}))
}

/// Adds to a merge patch the version that makes it a conflict if the cache is behind.
pub fn if_unchanged(object: &Meta, mut changes: Value) -> kcm_client::Patch {
    changes["metadata"]["resourceVersion"] = object.version.as_str().into();
    kcm_client::Patch::Merge(changes)
}
