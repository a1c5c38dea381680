//! Deletes the pods that do not tolerate the `NoExecute` taints of their node, or no longer do.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use kcm_client::Client;
use kcm_client::events::Severity::Normal;
use kcm_client::metrics::registered;
use kcm_common::outcomes::{STALE_PAUSE, all, unless_gone};
use kcm_common::pods::disruption;
use kcm_common::pods::indexes::ByNode;
use kcm_informer::{Change, Factory, Freshness, Indexed, Informer, ObjectKey, Typed, Uid};
use kcm_model::{Node, Pod, Taint, Toleration};
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts, IntCounter};
use serde_json::json;

use crate::{NO_EXECUTE, node_key};

const REASON: &str = "TaintManagerEviction";

static METRICS: LazyLock<(IntCounter, Histogram)> = LazyLock::new(|| {
    let delay = HistogramOpts::new(
        "taint_eviction_controller_pod_deletion_duration_seconds",
        "From when a pod is due to its deletion.",
    );
    let delay = delay.buckets(vec![0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0, 180.0, 240.0]);
    (
        registered(IntCounter::new(
            "taint_eviction_controller_pod_deletions_total",
            "Pods deleted for a taint.",
        )),
        registered(Histogram::with_opts(delay)),
    )
});

struct Evictor {
    nodes: Informer<Node>,
    pods: Indexed<Pod, ByNode>,
    /// By node. As upstream's, these clocks restart with the process.
    clocks: Mutex<HashMap<ObjectKey, HashMap<Uid, Clock>>>,
}

/// The borrowed time of one pod.
#[derive(Clone, Copy)]
struct Clock {
    since: Instant,
    /// It can move later but never earlier, or a second taint would find its time already used up.
    deadline: Instant,
}

fn evicting(node: &Node) -> impl Iterator<Item = &Taint> {
    node.taints.iter().filter(|taint| taint.effect == NO_EXECUTE)
}

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (nodes, pods) = (factory.informer::<Node>()?, factory.informer::<Pod>()?);
    let is_tainted = |node: &Arc<Node>| evicting(node).next().is_some();
    let hosts = nodes.clone();
    let builder = TaskBuilder::new("taint-eviction-controller", "noexec_taint_node", client)
        .watches(&nodes, move |change: &Change<Node>| {
            (is_tainted(change.object()) || change.previous().is_some_and(is_tainted))
                .then(|| change.object().meta.key.clone())
        })
        .watches(&pods, move |change| {
            Some(node_key(&change.object().node_name))
                .filter(|key| hosts.get(key).as_ref().is_some_and(is_tainted))
        });
    LazyLock::force(&METRICS);
    Ok(Box::new(builder.build(Evictor { nodes, pods: pods.index(), clocks: Mutex::default() })))
}

/// How long a pod may stay, if not for ever. For each taint, the first toleration that covers it counts.
fn allowance<'a>(
    taints: impl Iterator<Item = &'a Taint>,
    tolerations: &[(Toleration, Option<i64>)],
) -> Option<Duration> {
    let seconds = |taint| {
        tolerations
            .iter()
            .find(|(toleration, _)| toleration.covers(taint))
            .map_or(Some(0), |&(_, seconds)| seconds)
    };
    taints
        .filter_map(seconds)
        .min()
        .map(|seconds| Duration::from_secs(seconds.clamp(0, u32::MAX.into()).unsigned_abs()))
}

impl Task for Evictor {
    type Key = ObjectKey;

    fn run(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let (node, now) = (self.nodes.get(key).unwrap_or_default(), Instant::now());
        let (earlier, mut clocks) = (self.clocks.lock().remove(key).unwrap_or_default(), HashMap::new());
        let (mut due, mut next) = (Vec::new(), None);
        for pod in self.pods.get(&key.name).into_iter().filter(|pod| !pod.meta.is_terminating()) {
            let (clock, tolerations) = (earlier.get(&pod.meta.uid).copied(), pod.traits.tolerations());
            let Some(allowance) = allowance(evicting(&node), &tolerations) else {
                clock.iter().for_each(|_| tell(&pod, "Cancelling deletion of", writer));
                continue;
            };
            let is_tolerated = |taint| tolerations.iter().any(|(toleration, _)| toleration.covers(taint));
            let Clock { since, deadline } = clock.unwrap_or(Clock { since: now, deadline: now });
            let deadline = match evicting(&node).all(is_tolerated) {
                true => deadline.max(since + allowance),
                false => deadline.min(now),
            };
            clocks.insert(pod.meta.uid.clone(), Clock { since, deadline });
            match deadline > now {
                true => next = next.into_iter().chain([deadline - now]).min(),
                false => due.push((pod, deadline)),
            }
        }
        if !clocks.is_empty() {
            self.clocks.lock().insert(key.clone(), clocks);
        }
        writer.retry_within(next);
        if due.is_empty() {
            return Ok(Next::earliest([next]));
        }
        // A stalled watch would hide that the taint has been lifted.
        let fresh = self.nodes.read_fresh_as::<Node>(key).context("cannot read the node")?;
        if !fresh.is_some_and(|fresh| evicting(&fresh).eq(evicting(&node))) {
            self.nodes.is_current(key)?;
            return Ok(Next::After(STALE_PAUSE));
        }
        all(due.iter().map(|(pod, deadline)| {
            evict(pod, *deadline, writer).with_context(|| format!("cannot evict {}", pod.meta.key))
        }))?;
        Ok(Next::earliest([next]))
    }
}

fn tell(pod: &Pod, what: &str, writer: &Writer<'_>) {
    writer.event_on(&Pod::RESOURCE, &pod.meta, Normal, REASON, &format!("{what} Pod {}", pod.meta.key));
}

fn evict(pod: &Pod, deadline: Instant, writer: &mut Writer<'_>) -> Result<()> {
    let message = "Taint manager: deleting due to NoExecute taint";
    let condition = disruption::target(&pod.meta, "DeletionByTaintManager", message);
    // With the version, a toleration that has just been added is not overlooked.
    let patch = disruption::status_patch(&pod.meta, json!({"conditions": [condition]}));
    unless_gone(writer.patch_status(&Pod::RESOURCE, &pod.meta.key, patch))?;
    tell(pod, "Marking for deletion", writer);
    writer.delete(&Pod::RESOURCE, &pod.meta, Default::default())?;
    METRICS.0.inc();
    METRICS.1.observe(deadline.elapsed().as_secs_f64());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_of_the_first_tolerations_counts() {
        for (taints, tolerations, expected) in [
            ("", &[][..], None),
            ("a", &[], Some(0)),
            ("ab", &[("a", None)], Some(0)),
            ("ab", &[("", None)], None),
            ("ab", &[("a", Some(9)), ("b", Some(5)), ("c", Some(1))], Some(5)),
            ("a", &[("a", None), ("a", Some(5))], None),
            ("a", &[("a", Some(-1))], Some(0)),
            ("a", &[("a", Some(i64::MAX))], Some(u32::MAX.into())),
        ] {
            let taints = Vec::from_iter(
                taints.chars().map(|key| Taint { key: key.to_string().into(), ..Taint::default() }),
            );
            let toleration = |&(key, seconds): &(&str, _)| {
                (Toleration { key: key.into(), operator: "Exists".into(), ..Toleration::default() }, seconds)
            };
            let tolerations = Vec::from_iter(tolerations.iter().map(toleration));
            assert_eq!(
                allowance(taints.iter(), &tolerations).map(|time| time.as_secs()),
                expected,
                "{taints:?}"
            );
        }
    }
}
