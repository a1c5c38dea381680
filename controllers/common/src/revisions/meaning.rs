//! Whether two spellings of a pod template mean the same. Each release writes revisions a little differently.

use serde_json::{Map, Value, json};

pub(super) fn is_same(a: Value, b: Value) -> bool {
    let [a, b] = [a, b].map(|mut template| {
        template.as_object_mut().map(|fields| fields.remove("$patch"));
        normalize("", &mut template);
        template
    });
    a == b
}

/// Drops what the server would drop or fill in by itself. Quantities stay as they are spelt, as they do upstream.
fn normalize(parent: &str, value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| normalize(parent, item)),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, field)| normalize(key, field));
            let pull_policy = default_pull_policy(fields);
            fields.retain(|key, field| {
                !is_implied(parent, key, field)
                    && (key != "imagePullPolicy" || Some(&*field) != pull_policy.as_ref())
            });
        }
        // Upstream passes numbers through floats.
        Value::Number(number) => *value = number.as_f64().into(),
        _ => {}
    }
}

fn is_implied(parent: &str, key: &str, value: &Value) -> bool {
    let default = match (parent, key) {
        (_, _) if value.is_null() || value.as_array().is_some_and(Vec::is_empty) => return true,
        ("spec", "dnsPolicy") => json!("ClusterFirst"),
        ("spec", "restartPolicy") => json!("Always"),
        ("spec", "schedulerName") => json!("default-scheduler"),
        ("spec", "terminationGracePeriodSeconds") => json!(30.0),
        ("spec", "securityContext" | "nodeSelector") | ("metadata", "annotations") | (_, "metadata") => {
            json!({})
        }
        ("containers" | "initContainers", "resources") => json!({}),
        ("containers" | "initContainers", "terminationMessagePath") => json!("/dev/termination-log"),
        ("containers" | "initContainers", "terminationMessagePolicy") => json!("File"),
        ("ports", "protocol") => json!("TCP"),
        ("fieldRef", "apiVersion") => json!("v1"),
        ("resourceFieldRef", "divisor") => json!("0"),
        ("httpGet", "scheme") => json!("HTTP"),
        ("secret" | "configMap" | "downwardAPI" | "projected", "defaultMode") => json!(420.0),
        ("livenessProbe" | "readinessProbe" | "startupProbe", _) => match key {
            "timeoutSeconds" | "successThreshold" => json!(1.0),
            "periodSeconds" => json!(10.0),
            "failureThreshold" => json!(3.0),
            _ => return false,
        },
        _ => return false,
    };
    *value == default
}

/// `None` for anything but a container.
fn default_pull_policy(fields: &Map<String, Value>) -> Option<Value> {
    let image = fields.get("image")?.as_str()?;
    let (tagged, digest) = image.split_once('@').unwrap_or((image, ""));
    let tag = tagged.rsplit('/').next()?.split_once(':').map(|(_, tag)| tag);
    let is_latest = tag.map_or(digest.is_empty(), |tag| tag == "latest");
    Some(if is_latest { "Always" } else { "IfNotPresent" }.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nulls_and_defaults_make_no_difference_and_all_else_does() {
        let container = |fields| json!({"spec": {"initContainers": [fields]}});
        let pulled = |image, policy| container(json!({"image": image, "imagePullPolicy": policy}));
        let limited = |amount| container(json!({"resources": {"limits": {"memory": amount}}}));
        for (a, b, expected) in [
            (json!({"$patch": "replace", "metadata": {"creationTimestamp": null}}), json!({}), true),
            (
                json!({"spec": {"terminationGracePeriodSeconds": 30, "volumes": []}}),
                json!({"spec": {}}),
                true,
            ),
            (json!({"spec": {"terminationGracePeriodSeconds": 31}}), json!({"spec": {}}), false),
            (json!({"n": 9_223_372_036_854_775_807u64}), json!({"n": 9_223_372_036_854_776_000u64}), true),
            (container(json!({"restartPolicy": "Always"})), container(json!({})), false),
            (pulled("host:5000/app", "Always"), container(json!({"image": "host:5000/app"})), true),
            (pulled("app:1", "IfNotPresent"), container(json!({"image": "app:1"})), true),
            (pulled("app:1", "Always"), pulled("app:1", "IfNotPresent"), false),
            (json!({"volumes": [{"emptyDir": {}}]}), json!({"volumes": [{}]}), false),
            (limited("1Gi"), limited("1073741824"), false),
        ] {
            assert_eq!(is_same(a.clone(), b.clone()), expected, "{a} {b}");
        }
    }
}
