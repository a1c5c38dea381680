//! The controller of MachineDeployments.

use std::sync::Arc;

use anyhow::{Context, bail};
use kcm_client::Client;
use kcm_common::claiming::{Children, adopters, controller_reference};
use kcm_common::hashes::{hash, without_vowels};
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Factory, Informer, ObjectKey, Typed};
use kcm_model::Selecting;
use kcm_runtime::{AnyController, Builder, DeleteOptions, Gauges, Next, Reconciler, Result, Writer};
use serde_json::{Value, json};

use super::family::{Family, REVISION, Set};
use super::template::HASH_LABEL;
use super::views::{DeploymentSpec, Flaw, MachineDeployment, MachineSet};
use super::{COMPONENT, FINALIZER, change, reconcile, report, with_members};

/// So many taken names mean that something edits our sets, and that more of them would not help.
const MOST_COLLISIONS: u32 = 3;

const GAUGES: [(&str, &str); 4] = [
    ("machine_deployment_replicas", "The Machines of a MachineDeployment."),
    ("machine_deployment_ready_replicas", "Those with a ready Node."),
    ("machine_deployment_available_replicas", "Those that have been ready for long enough."),
    ("machine_deployment_updated_replicas", "Those that have the present template."),
];

struct Deployer {
    sets: Informer<MachineSet>,
    children: Children<MachineSet>,
}

/// The controller of MachineDeployments.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (own, sets) = (factory.informer::<MachineDeployment>()?, factory.informer::<MachineSet>()?);
    let builder = Builder::new(COMPONENT, client, &own)
        .owns(&sets)
        .watches(&sets, adopters(&own))
        .exports(gauges(&own)?);
    Ok(Box::new(builder.build(Deployer { children: Children::new(&sets), sets })))
}

fn gauges(deployments: &Informer<MachineDeployment>) -> Result<Gauges<4>> {
    let deployments = deployments.clone();
    Ok(Gauges::new(GAUGES, &["name", "namespace"], move |gauges| {
        for deployment in deployments.list() {
            let (key, status) = (&deployment.meta().key, deployment.status);
            let counts =
                [status.replicas, status.ready_replicas, status.available_replicas, status.updated_replicas];
            for (gauge, count) in gauges.iter().zip(counts) {
                gauge.with_label_values(&[&key.name, &key.namespace]).set(count.into());
            }
        }
    })?)
}

impl Reconciler for Deployer {
    type Object = MachineDeployment;
    type State = Notices;

    fn sync(
        &self,
        deployment: &MachineDeployment,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        reconcile(
            deployment,
            |spec| spec.defaults.clone(),
            notices,
            writer,
            |spec, writer| {
                let fits = |set: &MachineSet| {
                    deployment.selector().matches(&set.meta().labels)
                        || set.spec.as_ref().is_ok_and(|own| own.template.digest == spec.template.digest)
                };
                with_members(deployment, &self.children, fits, writer, |sets, writer| {
                    self.advance(deployment, spec, sets, writer).map(|()| Next::Idle)
                })
            },
        )
    }
}

impl Deployer {
    /// Takes the first step that is due. Its write brings the next sync, which goes on from what the server has stored.
    fn advance(
        &self,
        deployment: &MachineDeployment,
        spec: &DeploymentSpec,
        sets: &[Arc<MachineSet>],
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let meta = deployment.meta();
        let sets = sets.iter().map(|set| {
            let spec = set
                .spec
                .as_ref()
                .map_err(Flaw::clone)
                .with_context(|| format!("MachineSet {}", set.meta().key.name))?;
            Ok(Set { meta: set.meta(), annotations: &set.annotations, spec, status: set.status })
        });
        let family = Family::new(spec, &deployment.annotations, sets.collect::<Result<_>>()?);
        if !spec.paused && !spec.rolls {
            bail!(Flaw::Invalid("strategy.type"));
        }
        if !spec.paused && family.new.is_none() {
            return self.create_set(deployment, spec, &family, writer);
        }
        // Before any old Machine goes: a new one boots only once the deployment has its revision.
        let revision = family.new.map(|_| family.revision().to_string());
        if let Some(revision) =
            revision.filter(|revision| deployment.annotations.get(REVISION) != Some(revision))
        {
            let changes = json!({"metadata": {"annotations": {REVISION: revision}}, "spec": spec.defaults});
            return change(&MachineDeployment::RESOURCE, meta, changes, writer);
        }
        let changes = family.changes(deployment.status.replicas);
        if !changes.is_empty() {
            return changes.into_iter().try_for_each(|(set, changes)| {
                change(&MachineSet::RESOURCE, set, changes, writer)
                    .with_context(|| format!("cannot update {}", set.key.name))
            });
        }
        let status = family.status(meta.generation);
        report(deployment, status, writer)?;
        let options = DeleteOptions { only_unchanged: true, ..DeleteOptions::default() };
        let replies = writer.delete_all_with(&MachineSet::RESOURCE, &family.surplus_history(status), options);
        replies.into_iter().try_for_each(|reply| reply.map(drop).context("cannot delete an old MachineSet"))
    }

    fn create_set(
        &self,
        deployment: &MachineDeployment,
        spec: &DeploymentSpec,
        family: &Family<'_>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let (meta, resource) = (deployment.meta(), MachineSet::RESOURCE);
        let name = |hash| format!("{}-{}", meta.key.name, without_vowels(hash));
        let hash = (0..MOST_COLLISIONS)
            .map(|collisions| hash(&spec.template.digest.to_bytes(), collisions))
            .find(|&hash| self.sets.get(&ObjectKey::new(&meta.key.namespace, &name(hash))).is_none())
            .context("every name for the new MachineSet is taken")?;

        let (own, (replicas, annotations)) = (deployment.parse::<Value>()?, family.first_state());
        let mut labels = json!(spec.template.labels);
        labels[HASH_LABEL] = hash.to_string().into();
        let (mut selector, mut template) = (own["spec"]["selector"].clone(), own["spec"]["template"].clone());
        // On these paths a sound deployment has only objects and nulls.
        selector["matchLabels"][HASH_LABEL] = labels[HASH_LABEL].clone();
        template["metadata"]["labels"] = labels.clone();
        let manifest = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {
                "name": name(hash),
                "labels": labels,
                "annotations": annotations,
                "finalizers": [FINALIZER],
                "ownerReferences": [controller_reference(&MachineDeployment::RESOURCE, meta)],
            },
            "spec": {"replicas": replicas, "minReadySeconds": spec.min_ready_seconds, "selector": selector, "template": template},
        });
        writer
            .create(&resource, &meta.key.namespace, &manifest)
            .map(drop)
            .context("cannot create a MachineSet")
    }
}
