//! The controller of MachineSets.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use kcm_client::Client;
use kcm_common::claiming::{Children, adopters, controller_reference};
use kcm_common::notices::Notices;
use kcm_common::pods::slow_start;
use kcm_common::replicas::Scaling;
use kcm_informer::{Cached, Change, Factory, Index, Informer, ObjectKey, Typed};
use kcm_model::{Node, Selecting};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::{Value, json};

use super::views::{Machine, MachineSet, SetSpec, Status};
use super::{reconcile, report, with_members};

/// The most Machines that one sync creates or deletes.
const BURST: usize = 500;

struct ByNode;

impl Index<Machine> for ByNode {
    type Value = String;

    fn values(machine: &Machine) -> impl Iterator<Item = String> {
        machine.node.clone().into_iter()
    }
}

struct Keeper {
    machines: Children<Machine>,
    nodes: Informer<Node>,
}

/// The controller of MachineSets.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (own, machines, nodes) =
        (factory.informer::<MachineSet>()?, factory.informer::<Machine>()?, factory.informer::<Node>()?);
    let by_node = machines.index::<ByNode>();
    let sets_on = move |change: &Change<Node>| {
        let (node, readiness) = (change.object(), |node: &Node| (node.ready, node.ready_since));
        let is_news = change.previous().is_none_or(|old| readiness(old) != readiness(node));
        let machines = if is_news { by_node.get(&node.meta.key.name.to_string()) } else { Vec::new() };
        let set = |machine: Arc<Machine>| {
            Some(ObjectKey::new(&machine.meta().key.namespace, &machine.meta().controller()?.name))
        };
        machines.into_iter().filter_map(set)
    };
    let builder = Builder::new("machineset-controller", client, &own)
        .owns(&machines)
        .watches(&machines, adopters(&own))
        .watches(&nodes, sets_on);
    Ok(Box::new(builder.build(Keeper { machines: Children::new(&machines), nodes })))
}

impl Reconciler for Keeper {
    type Object = MachineSet;
    type State = Notices;

    fn sync(&self, set: &MachineSet, notices: &mut Notices, writer: &mut Writer<'_>) -> Result<Next> {
        reconcile(
            set,
            |_| json!({}),
            notices,
            writer,
            |spec, writer| {
                let fits = |machine: &Machine| {
                    !machine.meta().is_terminating() && set.selector().matches(&machine.meta().labels)
                };
                with_members(set, &self.machines, fits, writer, |machines, writer| {
                    self.keep(set, spec, machines, writer)
                })
            },
        )
    }
}

impl Keeper {
    fn keep(
        &self,
        set: &MachineSet,
        spec: &SetSpec,
        machines: &[Arc<Machine>],
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        let now = Timestamp::now();
        let outcome = self.scale(set, spec, machines, now, writer);

        let waits: Vec<_> =
            machines.iter().filter_map(|machine| self.wait_of(machine, spec, now).flatten()).collect();
        let is_labelled = |machine: &&Arc<Machine>| machine.meta().labels.includes(&spec.template.labels);
        let status = Status {
            observed_generation: set.meta().generation,
            replicas: machines.len() as u32,
            fully_labeled_replicas: machines.iter().filter(is_labelled).count() as u32,
            ready_replicas: waits.len() as u32,
            available_replicas: waits.iter().filter(|wait| wait.is_zero()).count() as u32,
            ..Status::default()
        };
        let next = waits.into_iter().filter(|wait| !wait.is_zero()).min();
        writer.retry_within(next);
        report(set, status, writer).and(outcome).map(|()| Next::earliest([next]))
    }

    /// `None` without a Node, and then `None` unless that is ready. Otherwise, how long until it is available.
    fn wait_of(&self, machine: &Machine, spec: &SetSpec, now: Timestamp) -> Option<Option<Duration>> {
        let node = self.nodes.get(&ObjectKey::new("", machine.node.as_deref()?))?;
        Some(node.available_in(spec.min_ready_seconds, now))
    }

    fn scale(
        &self,
        set: &MachineSet,
        spec: &SetSpec,
        machines: &[Arc<Machine>],
        now: Timestamp,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let policy = spec.delete_policy.as_str();
        let order = |mut machines: Vec<_>| {
            machines.sort_by_cached_key(|machine: &&Machine| {
                let meta = machine.meta();
                let health = self.wait_of(machine, spec, now).map(|wait| wait.map(|wait| wait.is_zero()));
                let by_policy = match policy {
                    "Oldest" => (None, meta.created, None),
                    "Newest" => (None, None, Some(Reverse(meta.created))),
                    _ => (health, None, None),
                };
                (!machine.is_marked, !machine.has_error, by_policy, meta.key.name.clone())
            });
            machines
        };
        let may_be_gone = |machine: &Machine| writer.may_have_deleted(machine.meta());
        match Scaling::plan(spec.replicas as usize, machines, BURST, may_be_gone, order) {
            Scaling::Nothing => Ok(()),
            Scaling::Create(count) => create(set, count, writer).context("cannot create a Machine"),
            Scaling::Delete(_) if !matches!(policy, "" | "Random" | "Oldest" | "Newest") => {
                bail!("spec.deletePolicy is unknown")
            }
            Scaling::Delete(victims) => {
                let replies = writer.delete_all(
                    &Machine::RESOURCE,
                    &Vec::from_iter(victims.iter().map(|victim| victim.meta())),
                );
                replies.into_iter().try_for_each(|reply| reply.map(drop).context("cannot delete a Machine"))
            }
        }
    }
}

fn create(set: &MachineSet, count: usize, writer: &mut Writer<'_>) -> Result<()> {
    let (meta, resource, own) = (set.meta(), Machine::RESOURCE, set.parse::<Value>()?);
    let template = &own["spec"]["template"];
    let manifest = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {
            "generateName": format!("{}-", meta.key.name),
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "finalizers": template["metadata"]["finalizers"],
            "ownerReferences": [controller_reference(&MachineSet::RESOURCE, meta)],
        },
        "spec": template["spec"],
    });
    slow_start(&vec![(); count]).try_for_each(|batch| {
        let replies = writer.create_generated(&resource, &meta.key.namespace, &manifest, batch.len());
        replies.into_iter().try_for_each(|reply| Ok(reply.map(drop)?))
    })
}
