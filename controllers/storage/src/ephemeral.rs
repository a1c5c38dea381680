//! Makes the claim for each generic ephemeral volume of a pod. The garbage collector deletes it with the pod.

use std::sync::LazyLock;

use anyhow::{Context, anyhow};
use kcm_client::Client;
use kcm_client::events::Severity::Warning;
use kcm_client::metrics::registered;
use kcm_common::claiming::controller_reference;
use kcm_common::pods::indexes::ByClaim;
use kcm_informer::{Cached, Change, Factory, Informer, ObjectKey, Typed, Whole};
use kcm_model::{PersistentVolumeClaim as Claim, Pod, PodVolume};
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use prometheus::IntCounter;
use serde_json::{Value, json};

/// The name of this controller's service account.
pub const COMPONENT: &str = "ephemeral-volume-controller";

static CREATES: LazyLock<[IntCounter; 2]> = LazyLock::new(|| {
    [
        ("ephemeral_volume_controller_create_total", "Attempts to create a claim."),
        ("ephemeral_volume_controller_create_failures_total", "Those that failed."),
    ]
    .map(|(name, help)| registered(IntCounter::new(name, help)))
});

struct Maker {
    pods: Informer<Pod>,
    claims: Informer<Claim>,
}

fn claims_of(pod: &Pod) -> impl Iterator<Item = &str> {
    pod.ties()
        .volumes
        .iter()
        .filter(|volume| matches!(volume, PodVolume::Ephemeral(_)))
        .filter_map(PodVolume::claim)
}

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (pods, claims) = (factory.informer::<Pod>()?, factory.informer::<Claim>()?);
    let users = pods.index::<ByClaim>();
    let builder = TaskBuilder::new("ephemeral_volume", "ephemeral_volume", client)
        .watches(&pods, |change| {
            let pod = change.object();
            (change.previous().is_none_or(|old| old.meta.uid != pod.meta.uid)
                && claims_of(pod).next().is_some())
            .then(|| pod.meta.key.clone())
        })
        .watches(&claims, move |change| {
            let pods = if matches!(change, Change::Deleted { .. }) {
                users.get(&change.object().meta().key)
            } else {
                Vec::new()
            };
            pods.into_iter().map(|pod| pod.meta.key.clone())
        });
    LazyLock::force(&CREATES);
    Ok(Box::new(builder.build(Maker { pods, claims })))
}

impl Task for Maker {
    type Key = ObjectKey;

    fn run(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let Some(pod) = self.pods.get(key).filter(|pod| !pod.meta.is_terminating()) else {
            return Ok(Next::Idle);
        };
        for name in claims_of(&pod) {
            let volume = name.get(key.name.len() + 1..).unwrap_or_default();
            let outcome = match self.claims.get(&ObjectKey::new(&key.namespace, name)) {
                Some(claim) if claim.meta().is_controlled_by(&pod.meta) => Ok(()),
                Some(claim) => {
                    Err(anyhow!("PVC {} was not created for pod {key} (pod is not owner)", claim.meta().key))
                }
                None => self.create(&pod, volume, name, writer),
            };
            if let Err(error) = outcome {
                writer.event_on(
                    &Pod::RESOURCE,
                    &pod.meta,
                    Warning,
                    "FailedBinding",
                    &format!("ephemeral volume {volume}: {error:#}"),
                );
                return Err(error);
            }
        }
        Ok(Next::Idle)
    }
}

impl Maker {
    /// The cache holds no claim templates, so the pod is read whole.
    fn create(&self, pod: &Pod, volume: &str, name: &str, writer: &mut Writer<'_>) -> Result<()> {
        let Some(whole) =
            self.pods.read_fresh_as::<Whole>(&pod.meta.key)?.filter(|whole| whole.meta.uid == pod.meta.uid)
        else {
            return Ok(());
        };
        let mut volumes = whole.json["spec"]["volumes"].as_array().into_iter().flatten();
        let template = &volumes.find(|own| own["name"] == volume).unwrap_or(&Value::Null)["ephemeral"]["volumeClaimTemplate"];
        let metadata = json!({
            "name": name,
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": [controller_reference(&Pod::RESOURCE, &pod.meta)],
        });
        CREATES[0].inc();
        let reply = writer.create(
            &Claim::RESOURCE,
            &pod.meta.key.namespace,
            &json!({"metadata": metadata, "spec": template["spec"]}),
        );
        reply.map(drop).inspect_err(|_| CREATES[1].inc()).with_context(|| format!("create PVC {name}"))
    }
}
