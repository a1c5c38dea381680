//! Makes pods from the template's own JSON, so that fields we have never heard of reach them.

use std::hash::{DefaultHasher, Hasher};

use anyhow::ensure;
use kcm_informer::{Cached, Document, View};
use kcm_runtime::Result;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::claiming::controller_reference;

#[derive(Deserialize)]
struct Owner<T> {
    spec: Spec<T>,
}

#[derive(Deserialize)]
struct Spec<T> {
    template: T,
}

#[derive(Deserialize)]
struct Template {
    metadata: Map<String, Value>,
    spec: Value,
}

pub(super) fn pod_manifest<V: View>(owner: &Document<V>) -> Result<Value> {
    let Template { mut metadata, spec } = owner.parse::<Owner<Template>>()?.spec.template;
    let labels = metadata.get("labels").and_then(Value::as_object);
    ensure!(labels.is_some_and(|labels| !labels.is_empty()), "unable to create pods, no labels");

    metadata.retain(|field, _| matches!(field.as_str(), "labels" | "annotations" | "finalizers"));
    metadata.insert("generateName".to_owned(), format!("{}-", owner.meta().key.name).into());
    metadata.insert("ownerReferences".to_owned(), json!([controller_reference(&V::RESOURCE, owner.meta())]));
    Ok(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
}

/// Changes when the template does. Never stored.
pub(super) fn fingerprint<V>(owner: &Document<V>) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(owner.parse::<Owner<&RawValue>>().map_or("", |owner| owner.spec.template.get()).as_bytes());
    hasher.finish()
}
