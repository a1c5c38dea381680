//! When two machine templates are the same.
//!
//! This must be the original's equality exactly: a stricter one replaces machines on taking over, a looser one on
//! handing back.

use k8s_openapi::api::core::v1::{ConfigMapKeySelector, NodeConfigSource, SecretKeySelector, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kcm_informer::Labels;
use kcm_model::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::views::{Flaw, field};

/// The label by which a MachineDeployment keeps the Machines of its sets apart.
pub(super) const HASH_LABEL: &str = "machine-template-hash";

pub(super) struct Template {
    pub labels: Labels,
    /// Equal for the same templates, whatever their [`HASH_LABEL`].
    pub digest: Digest,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ValueFrom {
    secret_key_ref: Option<SecretKeySelector>,
    config_map_key_ref: Option<ConfigMapKeySelector>,
}

impl Template {
    /// Reads `template` through the types that the original has, which drops the fields that it would not see.
    pub fn read(spec: &Value) -> Result<Self, Flaw> {
        let mut metadata = field::<ObjectMeta>(spec, "template.metadata")?.unwrap_or_default();
        metadata.labels.iter_mut().for_each(|labels| drop(labels.remove(HASH_LABEL)));
        let text = |path| field::<&str>(spec, path).map(Option::unwrap_or_default);
        let meaning = json!([
            meaning_of(metadata),
            meaning_of(field(spec, "template.spec.metadata")?.unwrap_or_default()),
            without_empties(json!(field::<Vec<Taint>>(spec, "template.spec.taints")?)),
            spec["template"]["spec"]["providerSpec"]["value"],
            if_present(field::<ValueFrom>(spec, "template.spec.providerSpec.valueFrom")?),
            text("template.spec.versions.kubelet")?,
            text("template.spec.versions.controlPlane")?,
            if_present(field::<NodeConfigSource>(spec, "template.spec.configSource")?),
            field::<&str>(spec, "template.spec.providerID")?,
        ]);
        let labels = field(spec, "template.metadata.labels")?.unwrap_or_default();
        Ok(Self { labels, digest: Digest::of(&[meaning.to_string().as_bytes()]) })
    }
}

/// An empty label or annotation differs from a missing one.
fn meaning_of(mut metadata: ObjectMeta) -> Value {
    let maps = [metadata.labels.take(), metadata.annotations.take()].map(Option::unwrap_or_default);
    json!([maps, without_empties(json!(metadata))])
}

/// For a field that differs from a missing one even when it is empty.
fn if_present(field: Option<impl Serialize>) -> Value {
    json!(field.map(|field| [without_empties(json!(field))]))
}

fn without_empties(value: Value) -> Value {
    let value = match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(name, field)| (name, without_empties(field)));
            Value::Object(fields.filter(|(_, field)| !field.is_null()).collect())
        }
        Value::Array(items) => items.into_iter().map(without_empties).collect(),
        other => other,
    };
    if [json!(""), json!({}), json!([])].contains(&value) { Value::Null } else { value }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equality_is_that_of_the_original() {
        let spec = |spec: Value| json!({"spec": spec});
        let value = |value: Value| spec(json!({"providerSpec": {"value": value}}));
        let taints = |keys: [&str; 2]| spec(json!({"taints": keys.map(|key| json!({"key": key}))}));
        let added = |time: &str| spec(json!({"taints": [{"key": "a", "timeAdded": time}]}));
        for (a, b, expected) in [
            (
                json!({"metadata": {"creationTimestamp": null, "labels": {HASH_LABEL: "123"}}}),
                json!({}),
                true,
            ),
            (
                spec(
                    json!({"taints": [], "foo": 1, "versions": {"kubelet": ""}, "metadata": {}, "providerSpec": {}}),
                ),
                json!({}),
                true,
            ),
            (added("2024-01-01T02:00:00+02:00"), added("2024-01-01T00:00:00Z"), true),
            (value(json!({"a": 1, "b": 2})), value(json!({"b": 2, "a": 1})), true),
            (value(json!({"k": null})), value(json!({})), false),
            (value(json!({"k": []})), value(json!({"k": null})), false),
            (value(json!({})), json!({}), false),
            (taints(["a", "b"]), taints(["b", "a"]), false),
            (json!({"metadata": {"annotations": {"a": ""}}}), json!({}), false),
            (spec(json!({"metadata": {"labels": {HASH_LABEL: "1"}}})), json!({}), false),
            (spec(json!({"providerID": ""})), json!({}), false),
            (spec(json!({"configSource": {}})), json!({}), false),
            (spec(json!({"providerSpec": {"valueFrom": {}}})), json!({}), false),
        ] {
            let digest = |template: &Value| Template::read(&json!({"template": template})).unwrap().digest;
            assert_eq!(digest(&a) == digest(&b), expected, "{a} {b}");
        }
    }
}
