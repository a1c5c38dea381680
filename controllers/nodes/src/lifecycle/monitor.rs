//! The periodic look at all nodes, which finds those that have fallen silent.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use compact_str::CompactString;
use jiff::Timestamp;
use kcm_client::events::Severity::Normal;
use kcm_client::{Client, Patch, Request};
use kcm_common::outcomes::{all, unless_gone};
use kcm_informer::{Cached, Factory, Freshness, Informer, Meta, ObjectKey, Typed, Uid};
use kcm_model::{Lease, Node};
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use parking_lot::Mutex;
use serde_json::json;

use super::heartbeats::Pulse;
use super::tainting::Tainting;
use super::zones::Zones;
use super::{Settings, metrics};
use crate::{COMPONENT, announce_status};

const LEASES: &str = "kube-node-lease";
/// The conditions that only a kubelet can know.
const REPORTED: [&str; 4] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"];

struct Monitor {
    nodes: Informer<Node>,
    leases: Informer<Lease>,
    /// The manager's own, since the controller's role may not read Leases.
    reader: Client,
    settings: Settings,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    pulses: HashMap<Uid, Pulse>,
    tainting: Tainting,
    zones: Option<Zones>,
}

/// The controller of node health.
pub fn controller(factory: &Factory, client: &Client, settings: Settings) -> Result<Box<dyn AnyController>> {
    let (nodes, leases) = (factory.informer()?, factory.informer()?);
    let builder = TaskBuilder::new(COMPONENT, "node_health", client)
        .reads(&nodes)
        .reads(&leases)
        .retries_within(settings.period)
        .on_start(|queue| queue.add(ObjectKey::new("", "nodes")));
    Ok(Box::new(builder.build(Monitor {
        nodes,
        leases,
        reader: factory.client().clone(),
        settings,
        memory: Mutex::default(),
    })))
}

impl Task for Monitor {
    type Key = ObjectKey;

    fn run(&self, _: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let (_timer, memory) = (metrics::PASS_DURATION.start_timer(), &mut *self.memory.lock());
        let mut nodes = self.nodes.list();
        self.listen(&nodes, &mut memory.pulses, writer);
        nodes.retain(|node| !self.nodes.is_unreadable(&node.meta.key));
        let silent = self.confirm_silence(&nodes, &mut memory.pulses)?;
        let marked = self.mark_unknown(&silent, writer);

        let silent: HashSet<_> = silent.iter().map(|node| node.meta.uid.clone()).collect();
        let zones =
            Zones::count(nodes.iter().map(|node| (&**node, node.ready && !silent.contains(&node.meta.uid))));
        metrics::record(&zones, memory.zones.iter().flat_map(|earlier| earlier.0.keys()));
        if memory.zones.as_ref().is_some_and(Zones::are_all_lost) && !zones.are_all_lost() {
            memory.pulses.values_mut().for_each(|pulse| pulse.excuse(&self.settings, Instant::now()));
        }
        nodes.retain(|node| !silent.contains(&node.meta.uid));
        let next = memory.tainting.apply(&nodes, &zones, &memory.pulses, &self.settings, writer);
        memory.zones = Some(zones);
        marked.and(next).map(|next| Next::earliest([next, Some(self.settings.period)]))
    }
}

impl Monitor {
    fn listen(&self, nodes: &[Arc<Node>], pulses: &mut HashMap<Uid, Pulse>, writer: &Writer<'_>) {
        let tell = |node: &Meta, reason, what: &str| {
            writer.event_on(
                &Node::RESOURCE,
                node,
                Normal,
                reason,
                &format!("Node {} event: {what}", node.key.name),
            );
        };
        let (mut earlier, now) =
            (std::mem::replace(pulses, HashMap::with_capacity(nodes.len())), Instant::now());
        for node in nodes {
            let _timer = metrics::NODE_DURATION.start_timer();
            let (meta, lease) = (&node.meta, self.leases.get(&ObjectKey::new(LEASES, &node.meta.key.name)));
            let mut pulse = earlier.remove(&meta.uid).unwrap_or_else(|| {
                tell(meta, "RegisteredNode", &format!("Registered Node {} in Controller", meta.key.name));
                Pulse::new(node, lease.as_deref(), &self.settings, now)
            });
            pulse.observe(node, lease.as_deref(), &self.settings, now);
            pulses.insert(meta.uid.clone(), pulse);
        }
        for Pulse { node, .. } in earlier.values() {
            tell(node, "RemovingNode", &format!("Removing Node {} from Controller", node.key.name));
        }
    }

    /// The nodes that are to become Unknown. The silence may be that of our own watch, so the server is asked.
    fn confirm_silence<'n>(
        &self,
        nodes: &'n [Arc<Node>],
        pulses: &mut HashMap<Uid, Pulse>,
    ) -> Result<Vec<&'n Node>> {
        let overdue = |pulses: &HashMap<Uid, Pulse>, now| {
            let is_overdue =
                |node: &&Node| pulses.get(&node.meta.uid).is_some_and(|pulse| pulse.is_overdue(now));
            let is_unmarked =
                |node: &&Node| REPORTED.iter().any(|condition| node.condition(condition) != Some("Unknown"));
            Vec::from_iter(nodes.iter().map(Arc::as_ref).filter(is_overdue).filter(is_unmarked))
        };
        let asked = Instant::now();
        let suspects = overdue(pulses, asked);
        if suspects.is_empty() {
            return Ok(suspects);
        }
        let request = Request::get(Lease::RESOURCE.collection(LEASES)).accept(Lease::ACCEPT);
        let gather = |_, leases: &mut HashMap<CompactString, Lease>, object: &_| {
            Lease::decode(object).map(|lease| leases.extend([(lease.meta.key.name.clone(), lease)]))
        };
        let fresh = self.reader.survey([request], gather).pop().context("no reply")?;
        // What keeps us from the server, or makes us wait for it, has probably kept the kubelets from it too.
        if fresh.is_err() || asked.elapsed() > self.settings.grace / 2 {
            pulses.values_mut().for_each(|pulse| pulse.excuse(&self.settings, Instant::now()));
        }
        let (fresh, now) = (fresh.context("cannot read the Leases of the nodes")?, Instant::now());
        for node in nodes {
            let pulse = pulses.get_mut(&node.meta.uid);
            pulse
                .into_iter()
                .for_each(|pulse| pulse.observe(node, fresh.get(&node.meta.key.name), &self.settings, now));
        }
        let silent = overdue(pulses, asked);
        let is_cleared =
            |node: &&&Node| pulses.get(&node.meta.uid).is_some_and(|pulse| !pulse.is_overdue(asked));
        if let Some(cleared) = suspects.iter().find(is_cleared) {
            // This replaces a watch that has stalled.
            drop(self.leases.is_current(&ObjectKey::new(LEASES, &cleared.meta.key.name)));
        }
        Ok(silent)
    }

    /// Each patch carries the cached version, so a status that we have not seen yet makes it a conflict.
    fn mark_unknown(&self, nodes: &[&Node], writer: &mut Writer<'_>) -> Result<()> {
        let patches = Vec::from_iter(nodes.iter().map(|node| (&node.meta.key, unknown(node))));
        all(nodes.iter().zip(writer.patch_all(&Node::RESOURCE, Some("status"), &patches)).map(
            |(node, reply)| {
                match &reply {
                    Ok(_) if node.ready => announce_status(&node.meta, "NodeNotReady", writer),
                    Err(error) if error.is_conflict() => drop(self.nodes.is_current(&node.meta.key)),
                    _ => {}
                }
                unless_gone(reply).with_context(|| format!("cannot mark {} as Unknown", node.meta.key))
            },
        ))
    }
}

fn unknown(node: &Node) -> Patch {
    let now = format!("{:.0}", Timestamp::now());
    let condition = |r#type: &str| {
        let mut condition = match node.condition(r#type) {
            Some("Unknown") => return None,
            Some(_) => {
                json!({"reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status."})
            }
            None => {
                json!({"reason": "NodeStatusNeverUpdated", "message": "Kubelet never posted node status.", "lastHeartbeatTime": node.meta.created})
            }
        };
        (condition["type"], condition["status"], condition["lastTransitionTime"]) =
            (r#type.into(), "Unknown".into(), now.as_str().into());
        Some(condition)
    };
    let conditions = Vec::from_iter(REPORTED.into_iter().filter_map(condition));
    Patch::Strategic(
        json!({"metadata": {"resourceVersion": node.meta.version.as_str()}, "status": {"conditions": conditions}}),
    )
}
