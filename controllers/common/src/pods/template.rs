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
    spec: Map<String, Value>,
}

/// `spec.template`
pub fn of<'a, V, T: Deserialize<'a>>(owner: &'a Document<V>) -> Result<T> {
    Ok(owner.parse::<Owner<T>>()?.spec.template)
}

/// A pod of the owner's own template. Its `metadata`, `metadata.labels` and `spec` are objects.
pub fn pod_manifest<V: View>(owner: &Document<V>) -> Result<Value> {
    manifest(owner, of(owner)?)
}

/// Like [`pod_manifest`], from an earlier template.
pub fn pod_manifest_from<V: View>(owner: &Document<V>, template: Value) -> Result<Value> {
    manifest(owner, serde_json::from_value(template).map_err(kcm_client::DecodeError::from)?)
}

fn manifest<V: View>(owner: &Document<V>, Template { mut metadata, spec }: Template) -> Result<Value> {
    let labels = metadata.get("labels").and_then(Value::as_object);
    ensure!(labels.is_some_and(|labels| !labels.is_empty()), "unable to create pods, no labels");

    metadata.retain(|field, _| matches!(field.as_str(), "labels" | "annotations" | "finalizers"));
    metadata.insert("generateName".to_owned(), format!("{}-", owner.meta().key.name).into());
    metadata.insert("ownerReferences".to_owned(), json!([controller_reference(&V::RESOURCE, owner.meta())]));
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod"});
    (pod["metadata"], pod["spec"]) = (metadata.into(), spec.into());
    Ok(pod)
}

/// Changes when the template does. Never stored.
pub(crate) fn fingerprint<V>(owner: &Document<V>) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(of::<V, &RawValue>(owner).map_or("", RawValue::get).as_bytes());
    hasher.finish()
}
