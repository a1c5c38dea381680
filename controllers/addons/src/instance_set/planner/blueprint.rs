//! One template after its overrides: what the pods and claims of some members are made from.

use std::collections::BTreeSet;

use kcm_common::json::{list_at, object_at, set};
use kcm_model::Quantity;
use serde::Deserialize;
use serde_json::Value;

use super::revisions::Revision;
use crate::instance_set::model::pod::PodSpec;
use crate::instance_set::model::spec::NamedTemplate;
use crate::instance_set::model::{Flaw, Texts, items, keys, read};

const SCHEDULING: [&str; 6] =
    ["schedulerName", "nodeSelector", "nodeName", "affinity", "tolerations", "topologySpreadConstraints"];

pub struct Blueprint {
    /// Empty for the default template.
    pub name: String,
    /// The pod template. Its `spec` is an object.
    pub json: Value,
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub claims: Vec<ClaimTemplate>,
    /// Empty until [`revisions::assign`](super::revisions::assign) has run.
    pub revision: Revision,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    pub labels: Texts,
    pub annotations: Texts,
}

pub struct ClaimTemplate {
    pub json: Value,
    pub metadata: Metadata,
    pub storage: Option<Quantity>,
}

impl Blueprint {
    /// The template in the spec of a set or an Instance, with these overrides.
    pub fn new(spec: &Value, overrides: &NamedTemplate) -> Result<Self, Flaw> {
        #[derive(Deserialize)]
        struct Template {
            #[serde(default)]
            metadata: Metadata,
            spec: PodSpec,
        }
        let (mut json, mut claims) = (spec["template"].clone(), Vec::new());
        // First as it is, so that the overrides meet the shape that they expect.
        let mut template = read::<Template>(&json, "spec.template")?;
        if template.spec.containers.is_empty() || !json["spec"].is_object() {
            return Err(Flaw("spec.template has no containers".to_owned()));
        }
        if let Some(listed) = spec.get("volumeClaimTemplates") {
            claims = read(listed, "spec.volumeClaimTemplates")?;
        }
        let place = match overrides.name.as_str() {
            "" => "spec".to_owned(),
            name => format!("spec.instances[{name}]"),
        };
        if apply(overrides, &mut json) {
            template = read(&json, &place)?;
        }
        overrides
            .volume_claim_templates
            .iter()
            .for_each(|claim| replace_or_append(&mut claims, claim, "/metadata/name"));
        let place = format!("{place}.volumeClaimTemplates");
        let claims: Vec<_> =
            claims.into_iter().map(|claim| ClaimTemplate::new(claim, &place)).collect::<Result<_, _>>()?;
        let names: BTreeSet<_> = claims.iter().map(|claim| claim.name_for("", "pod")).collect();
        if names.len() < claims.len() {
            return Err(Flaw(format!("two of {place} would have the same claim")));
        }
        let Template { metadata, spec } = template;
        Ok(Self { name: overrides.name.clone(), json, metadata, spec, claims, revision: Revision::default() })
    }

    /// The pod template with the host name of one member.
    pub fn addressed(&self, set_name: &str, member: &str) -> Value {
        let mut template = self.json.clone();
        set(&mut template, &["spec", "hostname"], member);
        set(&mut template, &["spec", "subdomain"], headless_name(set_name));
        template
    }
}

pub fn headless_name(set: &str) -> String {
    format!("{set}-headless")
}

impl ClaimTemplate {
    fn new(json: Value, place: &str) -> Result<Self, Flaw> {
        let metadata: Metadata = read(&json["metadata"], &format!("{place}[].metadata"))?;
        if metadata.name.is_empty() || !json["spec"].is_object() {
            return Err(Flaw(format!("one of {place} has no name or no spec")));
        }
        let storage = read(
            &json["spec"]["resources"]["requests"]["storage"],
            &format!("the storage request in {place}"),
        )?;
        Ok(Self { json, metadata, storage })
    }

    pub fn name_for(&self, set: &str, pod: &str) -> String {
        let suffix = || pod.strip_prefix(set)?.strip_prefix('-');
        match self.metadata.annotations.get(keys::CLAIM_PREFIX).filter(|prefix| !prefix.is_empty()) {
            Some(prefix) => suffix().map_or_else(|| prefix.clone(), |suffix| format!("{prefix}-{suffix}")),
            None => format!("{}-{pod}", self.metadata.name),
        }
    }
}

/// Returns whether there was anything to apply.
fn apply(overrides: &NamedTemplate, template: &mut Value) -> bool {
    if overrides.name.is_empty() {
        return false;
    }
    for (field, entries) in [("labels", &overrides.labels), ("annotations", &overrides.annotations)] {
        entries.iter().for_each(|(key, value)| set(template, &["metadata", field, key], value.as_str()));
    }
    let spec = object_at(&mut template["spec"]);
    if let Some(policy) = &overrides.scheduling_policy {
        spec.retain(|field, _| !SCHEDULING.contains(&field.as_str()));
        spec.extend(
            SCHEDULING.iter().filter_map(|&field| Some((field.to_owned(), policy.get(field)?.clone()))),
        );
    }
    for (_, containers) in
        spec.iter_mut().filter(|(field, _)| ["containers", "initContainers"].contains(&field.as_str()))
    {
        for container in list_at(containers) {
            if let Some(image) = container["name"].as_str().and_then(|name| overrides.images.get(name)) {
                set(container, &["image"], image.as_str());
            }
        }
    }
    if let Some(first) = template.pointer_mut("/spec/containers/0") {
        for (list, resource) in
            [("limits", "cpu"), ("limits", "memory"), ("requests", "cpu"), ("requests", "memory")]
        {
            let amount = overrides.resources[list].get(resource);
            amount.into_iter().for_each(|amount| set(first, &["resources", list, resource], amount.clone()));
        }
        if !overrides.env.is_empty() {
            let mut env = items(&first["env"]).to_vec();
            overrides.env.iter().for_each(|variable| replace_or_append(&mut env, variable, "/name"));
            set(first, &["env"], env);
        }
    }
    true
}

/// `name` points to what tells entries apart.
pub fn replace_or_append(list: &mut Vec<Value>, entry: &Value, name: &str) {
    match list.iter_mut().find(|old| old.pointer(name) == entry.pointer(name)) {
        Some(old) => *old = entry.clone(),
        None => list.push(entry.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn claim(name: &str, size: &str) -> Value {
        json!({"metadata": {"name": name}, "spec": {"resources": {"requests": {"storage": size}}}})
    }

    #[test]
    fn each_override_merges_or_replaces_as_its_kind_does() {
        let main = json!({"name": "db", "image": "a", "env": [{"name": "A"}, {"name": "B"}], "resources": {"limits": {"cpu": 1, "memory": 1}}});
        let pod = json!({"containers": [main, {"name": "side"}], "initContainers": [{"name": "init"}], "nodeName": "n"});
        let base = json!({"template": {"metadata": {"labels": {"a": "1"}}, "spec": pod}, "volumeClaimTemplates": [claim("data", "1Gi")]});
        let overrides = json!({
            "name": "big",
            "labels": {"b": "2"},
            "images": {"init": "i", "nobody": "x"},
            "env": [{"name": "A", "value": "1"}, {"name": "C"}],
            "resources": {"limits": {"cpu": 2, "example.com/gpu": 1}},
            "schedulingPolicy": {"schedulerName": "s"},
            "volumeClaimTemplates": [claim("log", "1Gi"), claim("data", "2Gi")],
        });
        let blueprint = Blueprint::new(&base, &read(&overrides, "").unwrap()).unwrap();
        let env = json!([{"name": "A", "value": "1"}, {"name": "B"}, {"name": "C"}]);
        let main =
            json!({"name": "db", "image": "a", "env": env, "resources": {"limits": {"cpu": 2, "memory": 1}}});
        let pod = json!({"containers": [main, {"name": "side"}], "initContainers": [{"name": "init", "image": "i"}], "schedulerName": "s"});
        assert_eq!(blueprint.json, json!({"metadata": {"labels": {"a": "1", "b": "2"}}, "spec": pod}));
        assert_eq!(
            Vec::from_iter(blueprint.claims.into_iter().map(|claim| claim.json)),
            [claim("data", "2Gi"), claim("log", "1Gi")]
        );
    }

    #[test]
    fn a_prefix_takes_the_place_of_the_claims_and_the_sets_name() {
        let mut prefixed = claim("data", "1Gi");
        prefixed["metadata"]["annotations"] = json!({keys::CLAIM_PREFIX: "vol"});
        for (template, pod, expected) in [
            (claim("data", "1Gi"), "db-0", "data-db-0"),
            (prefixed.clone(), "db-big-0", "vol-big-0"),
            (prefixed, "dbx-0", "vol"),
        ] {
            assert_eq!(ClaimTemplate::new(template, "").unwrap().name_for("db", pod), expected);
        }
    }
}
