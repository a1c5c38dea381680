//! Gives lost nodes the taints that evict, at each zone's pace.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use kcm_common::outcomes::{all, unless_gone};
use kcm_informer::{Typed, Uid};
use kcm_model::Node;
use kcm_runtime::{Result, Writer};

use super::heartbeats::Pulse;
use super::zones::{Zones, zone_of};
use super::{NOT_READY, Settings, UNREACHABLE, metrics, readiness_taint, retaint};
use crate::NO_EXECUTE;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Tainting {
    /// Since when each node has been in line for a taint.
    waiting: HashMap<Uid, Instant>,
    /// When each zone last had one.
    tainted: HashMap<String, Instant>,
}

impl Tainting {
    /// Returns how long until a zone may have its next taint.
    pub fn apply(
        &mut self,
        nodes: &[Arc<Node>],
        zones: &Zones,
        pulses: &HashMap<Uid, Pulse>,
        settings: &Settings,
        writer: &mut Writer<'_>,
    ) -> Result<Option<Duration>> {
        let (now, are_all_lost) = (Instant::now(), zones.are_all_lost());
        // Nodes that fall silent together are found one by one, and the first must not be evicted for being first.
        let is_lively = |node: &Arc<Node>| {
            node.ready && pulses.get(&node.meta.uid).is_some_and(|pulse| pulse.is_lively(settings, now))
        };
        let has_witness = nodes.iter().any(is_lively);
        let (mut patches, mut line) = (Vec::new(), Vec::new());
        for node in nodes.iter().filter(|node| node.condition("Ready").is_some()) {
            let (ours, wanted) = ([NOT_READY, UNREACHABLE], readiness_taint(node).filter(|_| !are_all_lost));
            let Some(patch) = retaint(node, NO_EXECUTE, &ours, wanted.as_slice()) else { continue };
            if node.taints.iter().any(|taint| taint.effect == NO_EXECUTE && ours.contains(&&*taint.key)) {
                patches.push((&node.meta.key, patch));
            } else if wanted == Some(NOT_READY) || has_witness {
                line.push((self.waiting.get(&node.meta.uid).copied().unwrap_or(now), node, patch));
            }
        }
        line.sort_by_key(|(since, node, _)| (*since, &node.meta.key));
        self.waiting = line.iter().map(|(since, node, _)| (node.meta.uid.clone(), *since)).collect();
        let (lifted, mut turns, mut next) = (patches.len(), Vec::new(), None);
        for (_, node, patch) in line {
            let zone = zone_of(node);
            let Some(interval) = zones.interval(&zone, settings) else { continue };
            let waited = if turns.contains(&zone) {
                Duration::ZERO
            } else {
                self.tainted.get(&zone).map_or(Duration::MAX, |last| now - *last)
            };
            if waited >= interval && !turns.contains(&zone) {
                patches.push((&node.meta.key, patch));
                turns.push(zone);
            } else {
                next = next.into_iter().chain([interval.saturating_sub(waited).max(SHORTEST_PAUSE)]).min();
            }
        }
        let replies = writer.patch_all(&Node::RESOURCE, None, &patches);
        for (zone, reply) in turns.into_iter().zip(&replies[lifted..]) {
            if reply.as_ref().map_or_else(kcm_client::Error::outcome_is_unknown, |_| true) {
                metrics::EVICTIONS.with_label_values(&[&zone]).inc();
                self.tainted.insert(zone, now);
            }
        }
        all(replies.into_iter().map(unless_gone)).context("cannot change the taints of a node").map(|()| next)
    }
}
