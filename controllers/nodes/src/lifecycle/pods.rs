//! Marks the pods of a node that has fallen silent as not ready. A kubelet that still reports speaks for its pods itself.
//!
//! It goes by the state of the node and not by its transitions, so neither a restart nor a second transition leaves a pod out.

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use jiff::Timestamp;
use kcm_client::events::Severity::Warning;
use kcm_client::{Client, Patch};
use kcm_common::outcomes::{all, unless_gone};
use kcm_common::pods::indexes::ByNode;
use kcm_informer::{Change, Factory, Indexed, Informer, ObjectKey, Typed, Uid};
use kcm_model::{Node, Pod};
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use parking_lot::Mutex;
use serde_json::json;

use super::{UNREACHABLE, readiness_taint};
use crate::{COMPONENT, node_key};

/// One unbroken time in which a node was Unknown, by its start.
type Spell = Option<Timestamp>;

struct Demoter {
    nodes: Informer<Node>,
    pods: Indexed<Pod, ByNode>,
    /// A pod is marked once in a spell: a kubelet that then says otherwise is alive, and knows better.
    marked: Mutex<HashMap<ObjectKey, (Spell, HashSet<Uid>)>>,
}

fn spell_of(node: &Node) -> Option<Spell> {
    (readiness_taint(node) == Some(UNREACHABLE)).then_some(node.ready_since)
}

fn seems_ready(pod: &Pod) -> bool {
    pod.ready || pod.details().unready.is_some_and(|unready| !unready.is_certain)
}

/// The controller of the pods' readiness.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (nodes, pods) = (factory.informer::<Node>()?, factory.informer::<Pod>()?);
    let hosts = nodes.clone();
    let builder = TaskBuilder::new(COMPONENT, "node_lifecycle_controller_pods", client)
        .watches(&nodes, |change: &Change<Node>| {
            (change.previous().and_then(|old| spell_of(old)) != spell_of(change.object()))
                .then(|| change.object().meta.key.clone())
        })
        .watches(&pods, move |change| {
            let key = Some(node_key(&change.object().node_name)).filter(|_| seems_ready(change.object()))?;
            hosts.get(&key).and_then(|node| spell_of(&node)).map(|_| key)
        });
    Ok(Box::new(builder.build(Demoter { nodes, pods: pods.index(), marked: Mutex::default() })))
}

impl Task for Demoter {
    type Key = ObjectKey;

    fn run(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let earlier = self.marked.lock().remove(key);
        let Some(spell) = self.nodes.get(key).and_then(|node| spell_of(&node)) else { return Ok(Next::Idle) };
        let mut marked =
            earlier.filter(|(own, _)| *own == spell).map(|(_, marked)| marked).unwrap_or_default();
        let outcome = self.mark(key, &mut marked, writer);
        self.marked.lock().insert(key.clone(), (spell, marked));
        outcome.map(|()| Next::Idle)
    }
}

impl Demoter {
    fn mark(&self, node: &ObjectKey, marked: &mut HashSet<Uid>, writer: &mut Writer<'_>) -> Result<()> {
        let mut pods = self.pods.get(&node.name);
        let present: HashSet<_> = pods.iter().map(|pod| &pod.meta.uid).collect();
        marked.retain(|uid| present.contains(uid));
        pods.retain(|pod| seems_ready(pod) && !marked.contains(&pod.meta.uid));
        if pods.is_empty()
            || self
                .nodes
                .read_fresh_as::<Node>(node)
                .context("cannot read the node")?
                .is_none_or(|fresh| spell_of(&fresh).is_none())
        {
            return Ok(());
        }
        let now = format!("{:.0}", Timestamp::now());
        let patch = |pod: &Pod| {
            let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": now});
            Patch::Strategic(
                json!({"metadata": {"uid": pod.meta.uid}, "status": {"conditions": [condition]}}),
            )
        };
        let patches = Vec::from_iter(pods.iter().map(|pod| (&pod.meta.key, patch(pod))));
        all(pods.iter().zip(writer.patch_all(&Pod::RESOURCE, Some("status"), &patches)).map(
            |(pod, reply)| {
                unless_gone(reply).with_context(|| format!("cannot mark {} as not ready", pod.meta.key))?;
                writer.event_on(&Pod::RESOURCE, &pod.meta, Warning, "NodeNotReady", "Node is not ready");
                marked.insert(pod.meta.uid.clone());
                Ok(())
            },
        ))
    }
}
