//! Assistant objects: what a set copies into its Instances, so that their pods find it in another cluster.

mod provider;

use anyhow::Context;
use k8s_openapi::api::{core::v1 as core, rbac::v1 as rbac};
use kcm_client::Resource;
use kcm_informer::Whole;
use kcm_runtime::{Result, Writer};
pub use provider::{Checked, Provider};
use serde_json::{Value, json};

use super::model::spec::Reference;
use super::model::{Flaw, without_nulls};
use super::parent::Parent;

pub struct AssistantKind {
    /// Its field in an entry of `instanceAssistantObjects`.
    pub field: &'static str,
    resource: Resource,
    /// The top-level fields that are copied.
    payload: &'static [&'static str],
}

static KINDS: [AssistantKind; 6] = [
    AssistantKind { field: "service", resource: Resource::of::<core::Service>(), payload: &["spec"] },
    AssistantKind {
        field: "configMap",
        resource: Resource::of::<core::ConfigMap>(),
        payload: &["data", "binaryData"],
    },
    AssistantKind { field: "secret", resource: Resource::of::<core::Secret>(), payload: &["data", "type"] },
    AssistantKind {
        field: "serviceAccount",
        resource: Resource::of::<core::ServiceAccount>(),
        payload: &["secrets"],
    },
    AssistantKind { field: "role", resource: Resource::of::<rbac::Role>(), payload: &["rules"] },
    AssistantKind {
        field: "roleBinding",
        resource: Resource::of::<rbac::RoleBinding>(),
        payload: &["subjects", "roleRef"],
    },
];

/// What a Service's spec has that an Instance can hold and that no cluster allocates.
const PORTABLE: &[&str] = &[
    "allocateLoadBalancerNodePorts",
    "externalIPs",
    "externalName",
    "externalTrafficPolicy",
    "internalTrafficPolicy",
    "ipFamilyPolicy",
    "loadBalancerClass",
    "loadBalancerSourceRanges",
    "ports",
    "publishNotReadyAddresses",
    "selector",
    "sessionAffinity",
    "sessionAffinityConfig",
    "type",
];

/// One entry of an Instance.
pub struct Assistant<'a> {
    pub kind: &'static AssistantKind,
    pub name: &'a str,
    object: &'a Value,
}

impl<'a> Assistant<'a> {
    pub fn embedded_in(entry: &'a Value) -> Option<Self> {
        let (kind, object) = KINDS
            .iter()
            .find_map(|kind| Some((kind, entry.get(kind.field).filter(|object| object.is_object())?)))?;
        Some(Self { kind, name: object["metadata"]["name"].as_str()?, object })
    }
}

/// The entries for the Instances of a set. Objects that do not exist are left out.
pub fn gather(set: &Parent<'_>, references: &[Reference], writer: &Writer<'_>) -> Result<Vec<Value>> {
    let mut entries = Vec::new();
    for Reference { kind, namespace, name } in references {
        let flaw = |fault: &str| Flaw(format!("the assistant object {kind} {name} {fault}"));
        let kind = KINDS
            .iter()
            .find(|known| known.resource.kind == *kind)
            .ok_or_else(|| flaw("is of a kind that cannot be one"))?;
        if name.is_empty() || !(namespace.is_empty() || namespace == set.namespace()) {
            return Err(flaw("is not named, or not in the set's namespace").into());
        }
        let source = writer.find::<Whole>(&kind.resource, &set.key(name));
        let source = source
            .with_context(|| format!("cannot read the assistant object {} {name}", kind.resource.kind))?;
        entries.extend(source.map(|source| json!({kind.field: embed(kind, source)})));
    }
    Ok(entries)
}

fn embed(kind: &AssistantKind, Whole { meta, mut json }: Whole) -> Value {
    if let Some(spec) = json.get_mut("spec").and_then(Value::as_object_mut) {
        spec.retain(|field, value| {
            PORTABLE.contains(&field.as_str()) || (field == "clusterIP" && value == "None")
        });
    }
    let (labels, annotations) = (&json["metadata"]["labels"], &json["metadata"]["annotations"]);
    let metadata = json!({"namespace": meta.key.namespace, "name": meta.key.name, "labels": labels, "annotations": annotations});
    let mut object = json!({"metadata": metadata});
    kind.payload.iter().for_each(|&field| object[field] = json[field].clone());
    without_nulls(object)
}
