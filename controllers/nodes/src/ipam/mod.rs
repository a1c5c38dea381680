//! Gives each node a range of pod addresses from each of the cluster's.
//!
//! What is taken is read from the nodes at every pass, so there is nothing to rebuild after a restart.

mod metrics;
mod ranges;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ipnet::IpNet;
use kcm_client::{Client, Patch};
use kcm_common::outcomes::{all, unless_gone};
use kcm_informer::{Change, Factory, Informer, MetaCache, ObjectKey, Typed, Uid};
use kcm_model::Node;
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use parking_lot::Mutex;
pub use ranges::Pool;
use ranges::Taken;
use serde_json::json;

use crate::announce_status;

const LONGEST_RETRY: Duration = Duration::from_secs(30);

struct Allocator {
    nodes: Informer<Node>,
    pools: Vec<Pool>,
    services: Vec<IpNet>,
    memory: Mutex<Memory>,
}

struct Memory {
    /// One for each pool.
    cursors: Vec<u128>,
    /// How many ranges of each were last seen taken.
    counts: Vec<f64>,
    /// What each node was offered. A patch whose reply was lost may yet land, so no other node gets that.
    offers: HashMap<Uid, Vec<IpNet>>,
}

/// The controller. No node gets an address of `services`.
pub fn controller(
    factory: &Factory,
    client: &Client,
    pools: Vec<Pool>,
    services: Vec<IpNet>,
) -> Result<Box<dyn AnyController>> {
    let (nodes, key) = (factory.informer::<Node>()?, || ObjectKey::new("", "ranges"));
    let is_news = move |change: &Change<Node>| {
        (change.previous().is_none() || change.object().pod_ranges.is_empty()).then(key)
    };
    let builder = TaskBuilder::new("cidrAllocator", "cidrallocator_node", client)
        .watches(&nodes, is_news)
        .retries_within(LONGEST_RETRY)
        .on_start(move |queue| queue.add(key()));
    let memory = Mutex::new(Memory {
        cursors: vec![0; pools.len()],
        counts: vec![0.0; pools.len()],
        offers: HashMap::new(),
    });
    Ok(Box::new(builder.build(Allocator { nodes, pools, services, memory })))
}

impl Task for Allocator {
    type Key = ObjectKey;

    fn run(&self, _: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        ensure!(!self.nodes.has_unreadable_in(""), "the ranges of an unreadable node are not known");
        let (Memory { cursors, counts, offers }, nodes) = (&mut *self.memory.lock(), self.nodes.list());
        let (mut bare, served): (Vec<_>, Vec<_>) =
            nodes.iter().map(Arc::as_ref).partition(|node| node.pod_ranges.is_empty());
        *offers = bare.iter().filter_map(|node| offers.remove_entry(&node.meta.uid)).collect();
        let held = served.iter().flat_map(|node| &node.pod_ranges).filter_map(|range| range.parse().ok());
        let used = Vec::from_iter(held.chain(self.services.iter().chain(offers.values().flatten()).copied()));
        let mut taken = Vec::from_iter(self.pools.iter().map(|&pool| Taken::new(pool, &used)));
        self.record_use(&taken, counts);

        bare.retain(|node| !node.meta.is_terminating());
        bare.sort_by_key(|node| node.meta.seniority());
        let (mut patches, mut offered, mut is_exhausted) = (Vec::new(), Vec::new(), false);
        for node in bare {
            let take = || self.take(&mut taken, cursors);
            let Some(ranges): Option<Vec<_>> = offers.get(&node.meta.uid).cloned().or_else(take) else {
                announce_status(&node.meta, "CIDRNotAvailable", writer);
                is_exhausted = true;
                continue;
            };
            let texts = Vec::from_iter(ranges.iter().map(IpNet::to_string));
            // With the UID, a successor of the same name cannot get what is only reserved for this node.
            let patch = json!({"metadata": {"uid": node.meta.uid}, "spec": {"podCIDR": texts.first(), "podCIDRs": texts}});
            patches.push((&node.meta.key, Patch::Merge(patch)));
            offers.insert(node.meta.uid.clone(), ranges);
            offered.push(node);
        }
        let replies = writer.patch_all(&Node::RESOURCE, None, &patches);
        self.record_use(&taken, counts);
        all(offered.into_iter().zip(replies).map(|(node, reply)| {
            let outcome = unless_gone(reply)
                .inspect_err(|_| announce_status(&node.meta, "CIDRAssignmentFailed", writer));
            outcome.with_context(|| format!("cannot give {} its ranges", node.meta.key))
        }))?;
        if is_exhausted {
            bail!("no range of --cluster-cidr is left for a node");
        }
        Ok(Next::Idle)
    }
}

impl Allocator {
    /// A range from each pool, or none from any.
    fn take(&self, taken: &mut [Taken], cursors: &mut [u128]) -> Option<Vec<IpNet>> {
        if taken.iter().any(Taken::is_full) {
            return None;
        }
        let take = |(pool, (taken, cursor)): (_, (&mut Taken, &mut u128))| {
            let before = *cursor;
            taken.take(cursor).inspect(|_| metrics::record_search(pool, before, *cursor))
        };
        self.pools.iter().zip(taken.iter_mut().zip(cursors)).map(take).collect()
    }

    fn record_use(&self, taken: &[Taken], counts: &mut [f64]) {
        for (pool, (taken, last)) in self.pools.iter().zip(taken.iter().zip(counts)) {
            metrics::record_use(pool, last, taken.count());
        }
    }
}
