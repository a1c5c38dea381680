//! Force-deletes pods that no kubelet will: surplus finished ones, and those whose node is gone or out of service.

mod removal;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use compact_str::CompactString;
use kcm_client::Client;
use kcm_informer::{Factory, Informer, ObjectKey, Typed};
use kcm_model::{Node, Pod};
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use parking_lot::Mutex;
use removal::Reason;

/// The name of this controller's service account.
pub const COMPONENT: &str = "pod-garbage-collector";

const PERIOD: Duration = Duration::from_secs(20);
/// How long a node that pods are bound to gets to register.
const QUARANTINE: Duration = Duration::from_secs(40);
/// So that a backlog of finished pods does not keep the pods of a lost node waiting.
const MOST_SURPLUS_IN_A_PASS: usize = 1000;

struct Sweeper {
    pods: Informer<Pod>,
    nodes: Informer<Node>,
    most_finished: Option<usize>,
    /// Since when each node that has pods has been missing from the cache.
    missing: Mutex<HashMap<CompactString, Instant>>,
}

/// The controller. Finished pods beyond `most_finished` are deleted.
pub fn controller(
    factory: &Factory,
    client: &Client,
    most_finished: Option<usize>,
) -> Result<Box<dyn AnyController>> {
    let (pods, nodes) = (factory.informer()?, factory.informer()?);
    let builder = TaskBuilder::new(COMPONENT, "orphaned_pods_nodes", client)
        .reads(&pods)
        .reads(&nodes)
        .retries_within(PERIOD)
        .on_start(|queue| queue.add(ObjectKey::new("", "pods")));
    Ok(Box::new(builder.build(Sweeper { pods, nodes, most_finished, missing: Mutex::default() })))
}

impl Task for Sweeper {
    type Key = ObjectKey;

    fn run(&self, _: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let mut pods = self.pods.list();
        // What stands in for an unreadable pod may have no node, though the pod has one.
        pods.retain(|pod| !self.pods.is_unreadable(&pod.meta.key));
        let mut surplus = take_surplus(&mut pods, self.most_finished);
        surplus.retain(|pod| !removal::is_removed(pod));
        let pause = if surplus.len() > MOST_SURPLUS_IN_A_PASS { Duration::ZERO } else { PERIOD };
        surplus.truncate(MOST_SURPLUS_IN_A_PASS);
        let mut outcome = removal::remove(surplus, Reason::Terminated, writer);

        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        pods.into_iter().for_each(|pod| by_node.entry(pod.node_name.clone()).or_default().push(pod));
        let mut missing = self.missing.lock();
        missing.retain(|name, _| by_node.contains_key(name));
        for (name, mut pods) in by_node {
            let reason = self
                .judge(&name, &pods, &mut missing, writer)
                .with_context(|| format!("cannot read the node {name}"));
            outcome = outcome.and(reason.and_then(|reason| {
                pods.retain(|pod| reason == Some(Reason::Orphaned) || pod.meta.is_terminating());
                reason.map_or(Ok(()), |reason| removal::remove(pods, reason, writer))
            }));
        }
        outcome.map(|()| Next::After(pause))
    }
}

impl Sweeper {
    /// Why pods bound to the node `name` must go, if they must. What the cache suggests, the server has to confirm.
    fn judge(
        &self,
        name: &CompactString,
        pods: &[Arc<Pod>],
        missing: &mut HashMap<CompactString, Instant>,
        writer: &Writer<'_>,
    ) -> Result<Option<Reason>> {
        if name.is_empty() {
            return Ok(Some(Reason::Unscheduled));
        }
        let key = ObjectKey::new("", name);
        let fresh = || writer.find::<Node>(&Node::RESOURCE, &key);
        let is_out_of_service = |node: &Node| !node.ready && node.is_out_of_service();
        if let Some(node) = self.nodes.get(&key) {
            missing.remove(name);
            let is_due = is_out_of_service(&node) && pods.iter().any(|pod| pod.meta.is_terminating());
            return Ok(
                (is_due && fresh()?.as_ref().is_some_and(is_out_of_service)).then_some(Reason::OutOfService)
            );
        }
        let since = missing.entry(name.clone()).or_insert_with(Instant::now);
        if writer.time_left(*since, QUARANTINE).is_some() {
            return Ok(None);
        }
        let exists = fresh()?.is_some();
        // Pods that are bound to it later get a quarantine of their own.
        *since = Instant::now();
        Ok((!exists).then_some(Reason::Orphaned))
    }
}

/// Moves out the finished pods beyond `most`: evicted ones first, then the oldest.
fn take_surplus(pods: &mut Vec<Arc<Pod>>, most: Option<usize>) -> Vec<Arc<Pod>> {
    let mut finished: Vec<_> = pods.extract_if(.., |pod| pod.has_finished()).collect();
    let surplus = most.map_or(0, |most| finished.len().saturating_sub(most));
    if surplus > 0 {
        finished.sort_by_cached_key(|pod| (!pod.is_evicted, pod.meta.created, pod.meta.key.name.clone()));
    }
    pods.extend(finished.drain(surplus..));
    finished
}

#[cfg(test)]
mod tests {
    use kcm_model::Phase;

    use super::*;

    #[test]
    fn evicted_pods_go_first_and_then_the_oldest() {
        let pod = |(name, phase, is_evicted, created): (&str, Phase, bool, i64)| {
            let mut pod = Pod { phase, is_evicted, ..Pod::default() };
            (pod.meta.key.name, pod.meta.created) = (name.into(), jiff::Timestamp::from_second(created).ok());
            Arc::new(pod)
        };
        let all = [
            ("d", Phase::Failed, false, 2),
            ("c", Phase::Succeeded, false, 2),
            ("running", Phase::Running, false, 0),
            ("b", Phase::Succeeded, false, 1),
            ("a", Phase::Failed, true, 9),
        ];
        for (most, expected) in [(None, ""), (Some(4), ""), (Some(3), "a"), (Some(1), "abc")] {
            let mut pods = all.map(pod).to_vec();
            let surplus = take_surplus(&mut pods, most);
            assert_eq!(surplus.iter().map(|pod| pod.meta.key.name.as_str()).collect::<String>(), expected);
            assert_eq!(pods.len() + surplus.len(), all.len());
        }
    }
}
