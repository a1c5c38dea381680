//! JSON as it comes out of Kubernetes' Go types, which is what the original hashes and stores.
//!
//! Revisions are computed from this form, so changing it changes them.

use kcm_common::json::object_at;
use kcm_model::Quantity;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// Fields whose keys are the user's, and whose values are kept as they are.
const TEXT_MAPS: &[&str] = &[
    "annotations",
    "binaryData",
    "data",
    "labels",
    "matchLabels",
    "nodeSelector",
    "options",
    "parameters",
    "templateVars",
    "volumeAttributes",
];
const QUANTITY_MAPS: &[&str] = &["limits", "overhead", "requests"];

/// Scalars that are written even when zero, wherever they stand: pointers, and a few that are required.
const KEPT: &[&str] = &[
    "activeDeadlineSeconds",
    "allowPrivilegeEscalation",
    "apiGroup",
    "automountServiceAccountToken",
    "cachingMode",
    "defaultMode",
    "enableServiceLinks",
    "expirationSeconds",
    "fsGroup",
    "fsGroupChangePolicy",
    "gmsaCredentialSpec",
    "gmsaCredentialSpecName",
    "hostProcess",
    "hostUsers",
    "initiatorName",
    "localhostProfile",
    "lun",
    "minDomains",
    "mode",
    "mountPropagation",
    "nodeAffinityPolicy",
    "nodeTaintsPolicy",
    "optional",
    "preemptionPolicy",
    "priority",
    "privileged",
    "procMount",
    "readOnlyRootFilesystem",
    "resourceClaimName",
    "resourceClaimTemplateName",
    "runAsGroup",
    "runAsNonRoot",
    "runAsUser",
    "runAsUserName",
    "runtimeClassName",
    "seconds",
    "setHostnameAsFQDN",
    "shareProcessNamespace",
    "signerName",
    "storageClassName",
    "terminationGracePeriodSeconds",
    "tolerationSeconds",
    "volumeAttributesClassName",
    "volumeMode",
    "weight",
];

fn keeps_zero(parent: &str, key: &str) -> bool {
    KEPT.contains(&key)
        || matches!(
            (parent, key),
            ("httpHeaders" | "options" | "sysctls", "value")
                | ("azureDisk" | "csi", "fsType" | "readOnly")
                | ("azureDisk", "kind")
                | ("clusterTrustBundle", "name")
                | ("containers" | "initContainers", "restartPolicy")
                | ("dataSourceRef", "namespace")
                | ("grpc", "service")
                | ("hostPath", "type")
        )
}

/// Rewrites the value of the field `name`. Fields newer than the original's types stay, so that changing one has an
/// effect where the CRD admits it.
pub fn rewrite(name: &str, value: &mut Value) {
    match value {
        Value::Object(_) if TEXT_MAPS.contains(&name) => {}
        Value::Object(amounts) if QUANTITY_MAPS.contains(&name) => amounts.values_mut().for_each(canonical),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, field)| rewrite(key, field));
            fields.retain(|key, field| !is_omitted(name, key, field));
            add_embedded(name, fields);
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(name, item)),
        _ if matches!(name, "divisor" | "sizeLimit") => canonical(value),
        _ => {}
    }
}

fn canonical(amount: &mut Value) {
    if let Ok(quantity) = Quantity::deserialize(&*amount) {
        *amount = quantity.to_string().into();
    }
}

fn is_omitted(parent: &str, key: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => {
            fields.is_empty() && (TEXT_MAPS.contains(&key) || QUANTITY_MAPS.contains(&key))
        }
        scalar => (*scalar == "" || *scalar == 0 || *scalar == false) && !keeps_zero(parent, key),
    }
}

/// Adds the structs that are not behind a pointer, and so cannot be left out.
fn add_embedded(name: &str, fields: &mut Map<String, Value>) {
    let mut add = |key: &str, empty: Value| {
        fields.entry(key).or_insert(empty);
    };
    match name {
        "containers" | "initContainers" | "ephemeralContainers" => add("resources", json!({})),
        "resourceFieldRef" => add("divisor", json!("0")),
        "resourceClaims" => add("source", json!({})),
        "grpc" => add("service", json!("")),
        "template" | "volumeClaimTemplate" => {
            let metadata = object_at(fields.entry("metadata").or_insert(Value::Null));
            metadata.insert("creationTimestamp".to_owned(), Value::Null);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_go_unless_behind_a_pointer_and_embedded_structs_appear() {
        let same = |value: Value| (value.clone(), value);
        for (mut given, expected) in [
            (
                json!({"hostNetwork": false, "nodeName": "", "volumes": [], "nodeSelector": {}, "os": null}),
                json!({}),
            ),
            same(json!({"securityContext": {"runAsUser": 0}, "affinity": {}, "enableServiceLinks": false})),
            same(json!({"nodeSelector": {"a": "", "limits": "1000m"}, "args": [""]})),
            same(
                json!({"hostPath": {"type": ""}, "csi": {"readOnly": false}, "dnsConfig": {"options": [{"value": ""}]}}),
            ),
            (json!({"env": [{"name": "a", "value": ""}]}), json!({"env": [{"name": "a"}]})),
            (json!({"initContainers": [{"tty": false}]}), json!({"initContainers": [{"resources": {}}]})),
            (
                json!({"limits": {"cpu": 2, "memory": "1024Mi"}}),
                json!({"limits": {"cpu": "2", "memory": "1Gi"}}),
            ),
            (json!({"emptyDir": {"sizeLimit": 0}}), json!({"emptyDir": {"sizeLimit": "0"}})),
            (json!({"resourceFieldRef": {}}), json!({"resourceFieldRef": {"divisor": "0"}})),
        ] {
            rewrite("spec", &mut given);
            assert_eq!(given, expected);
        }
    }
}
