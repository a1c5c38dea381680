//! Gives a pod its claims, and reserves them for one that was placed without the scheduler.

use std::sync::{Arc, LazyLock};

use anyhow::Context;
use compact_str::CompactString;
use kcm_client::events::Severity::Warning;
use kcm_client::metrics::counters;
use kcm_client::{Client, Patch};
use kcm_common::claiming::controller_reference;
use kcm_common::hashes::shortened;
use kcm_informer::{Cached, Change, Factory, Index, Informer, MetaCache, ObjectKey, Typed};
use kcm_model::{Consumer, DeviceClaim, Pod, ResourceClaim, ResourceClaimTemplate};
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use prometheus::IntCounterVec;
use serde_json::{Value, json};

use super::SOURCE;

/// Says which of its pod's entries a claim was made for.
const ENTRY: &str = "resource.kubernetes.io/pod-claim-name";
const LONGEST_PREFIX: usize = 57;

static CREATES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters(
        "resourceclaim_controller_creates_total",
        "Attempts to create a claim.",
        &["admin_access", "status"],
    )
});

/// Files a pod under the names of its claims and of their templates.
struct ByDeviceClaim;

impl Index<Pod> for ByDeviceClaim {
    type Value = ObjectKey;

    fn values(pod: &Pod) -> impl Iterator<Item = ObjectKey> {
        let names = pod.ties().devices.iter().flat_map(|entry| entry.claim.iter().chain([&entry.template]));
        names.filter(|name| !name.is_empty()).map(|name| ObjectKey::new(&pod.meta.key.namespace, name))
    }
}

struct Maker {
    pods: Informer<Pod>,
    claims: Informer<ResourceClaim>,
    templates: Informer<ResourceClaimTemplate>,
}

/// The controller of the pods' side.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    fn users<T: Cached>(pods: &Informer<Pod>) -> impl Fn(&Change<T>) -> Vec<ObjectKey> + use<T> {
        let pods = pods.index::<ByDeviceClaim>();
        move |change| pods.get(&change.object().meta().key).iter().map(|pod| pod.meta.key.clone()).collect()
    }
    let (pods, claims, templates) = (factory.informer::<Pod>()?, factory.if_served()?, factory.if_served()?);
    let builder = TaskBuilder::new(SOURCE, "resource_claim", client)
        .discovers(&factory.discovery()?.follow_kinds())
        .watches(&pods, |change| {
            (!change.object().ties().devices.is_empty()).then(|| change.object().meta.key.clone())
        })
        .watches(&claims, users(&pods))
        .watches(&templates, users(&pods));
    Ok(Box::new(builder.build(Maker { pods, claims, templates })))
}

impl Task for Maker {
    type Key = ObjectKey;

    fn run(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let Some(pod) = self.pods.get(key).filter(|pod| pod.is_active()) else { return Ok(Next::Idle) };
        let (mut statuses, mut is_news) = (Vec::new(), false);
        for entry in pod.ties().devices.iter().filter(|entry| !entry.template.is_empty()) {
            let name = self.ensure(&pod, entry, writer).inspect_err(|error| {
                writer.event_on(
                    &Pod::RESOURCE,
                    &pod.meta,
                    Warning,
                    "FailedResourceClaimCreation",
                    &format!("PodResourceClaim {}: {error:#}", entry.name),
                );
            })?;
            is_news |= entry.claim.as_ref() != Some(&name);
            statuses.push(
                json!({"name": entry.name, "resourceClaimName": Some(name).filter(|name| !name.is_empty())}),
            );
        }
        if is_news {
            let metadata = json!({"name": key.name, "namespace": key.namespace, "uid": pod.meta.uid});
            let body = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": {"resourceClaimStatuses": statuses}});
            writer
                .patch_status(&Pod::RESOURCE, key, Patch::Apply("ResourceClaimController", body))
                .context("cannot update the pod's status")?;
        } else if !pod.node_name.is_empty() {
            pod.ties()
                .devices
                .iter()
                .filter_map(|entry| self.claim_of(&pod, entry))
                .try_for_each(|claim| reserve(&pod, &claim, writer))?;
        }
        Ok(Next::Idle)
    }
}

impl Maker {
    fn claim_of(&self, pod: &Pod, entry: &DeviceClaim) -> Option<Arc<ResourceClaim>> {
        let claim = self.claims.get(&ObjectKey::new(&pod.meta.key.namespace, entry.claim.as_ref()?))?;
        (entry.template.is_empty() || claim.meta().is_controlled_by(&pod.meta)).then_some(claim)
    }

    /// The name of the entry's claim, which is made if need be.
    fn ensure(&self, pod: &Pod, entry: &DeviceClaim, writer: &mut Writer<'_>) -> Result<CompactString> {
        if let Some(name) =
            entry.claim.as_ref().filter(|name| name.is_empty() || self.claim_of(pod, entry).is_some())
        {
            return Ok(name.clone());
        }
        let owned =
            self.claims.dependents(&pod.meta.uid, &|claim| claim.is_controlled_by(&pod.meta), usize::MAX);
        let mut owned = owned.iter().filter_map(|claim| self.claims.get(&claim.key));
        if let Some(claim) = owned.find(|claim| claim.metadata.annotations.get(ENTRY) == Some(&entry.name)) {
            return Ok(claim.meta().key.name.clone());
        }
        let (namespace, name) = (&pod.meta.key.namespace, &entry.template);
        let template = self.templates.get(&ObjectKey::new(namespace, name));
        let template = template.with_context(|| {
            format!(
                "resource claim template {name:?}: resourceclaimtemplate.resource.k8s.io {name:?} not found"
            )
        })?;
        let template = template.parse::<Value>()?["spec"].take();
        let mut metadata = json!({
            "generateName": prefix(&pod.meta.key.name, &entry.name),
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": [controller_reference(&Pod::RESOURCE, &pod.meta)],
        });
        metadata["annotations"][ENTRY] = entry.name.as_str().into();
        let manifest = json!({"metadata": metadata, "spec": template["spec"]});
        let reply = writer
            .create_generated_for(&ResourceClaim::RESOURCE, namespace, &manifest, &[&entry.name], |_, _| {})
            .pop()
            .context("no reply")?;
        let mut requests = template["spec"]["devices"]["requests"].as_array().into_iter().flatten();
        let is_admin = requests.any(|request| request["exactly"]["adminAccess"] == true);
        CREATES
            .with_label_values(&[&*is_admin.to_string(), if reply.is_ok() { "success" } else { "failure" }])
            .inc();
        Ok(reply.context("create ResourceClaim")?.key.name)
    }
}

/// Where the two are too long together, each is cut in proportion.
fn prefix(pod: &str, entry: &str) -> String {
    let length = pod.len() + entry.len() + 2;
    if length <= LONGEST_PREFIX {
        return format!("{pod}-{entry}-");
    }
    [pod, entry].map(|name| shortened(name, name.len() * LONGEST_PREFIX / length)).join("-")
}

fn reserve(pod: &Pod, claim: &ResourceClaim, writer: &mut Writer<'_>) -> Result<()> {
    let status = &claim.status;
    if status.allocation.is_some()
        && !status.reserved_for.iter().any(|consumer| consumer.uid == *pod.meta.uid)
    {
        let own = Consumer {
            resource: "pods".into(),
            name: pod.meta.key.name.clone(),
            uid: (*pod.meta.uid).into(),
            api_group: "".into(),
        };
        let consumers = json!({"reservedFor": Vec::from_iter(status.reserved_for.iter().chain([&own]))});
        writer
            .replace_status(claim, &consumers)
            .with_context(|| format!("cannot reserve {}", claim.meta().key))?;
    }
    Ok(())
}
