//! Choosing the node by which a workload's ceiling is set.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kcm_informer::Informer;
use kcm_model::{Node, Placement};
use parking_lot::Mutex;

/// Keeps the nodes in order of size, so that a pass does not cost workloads times nodes.
pub(super) struct Nodes {
    informer: Informer<Node>,
    has_changed: Arc<AtomicBool>,
    ranking: Mutex<Arc<Ranking>>,
}

impl Nodes {
    pub fn new(informer: Informer<Node>) -> Self {
        let has_changed = Arc::new(AtomicBool::new(true));
        let flag = has_changed.clone();
        informer.add_handler(move |_| flag.store(true, Ordering::SeqCst));
        Self { informer, has_changed, ranking: Mutex::default() }
    }

    pub fn ranking(&self) -> Arc<Ranking> {
        let mut ranking = self.ranking.lock();
        if self.has_changed.swap(false, Ordering::SeqCst) {
            *ranking = Arc::new(Ranking::of(self.informer.list()));
        }
        ranking.clone()
    }
}

/// The nodes that take pods, by memory. Among equals the one with less CPU is first, either way.
#[derive(Default)]
pub(super) struct Ranking {
    smallest_first: Vec<Arc<Node>>,
    largest_first: Vec<Arc<Node>>,
}

impl Ranking {
    fn of(mut nodes: Vec<Arc<Node>>) -> Self {
        let size = |node: &Node| ["memory", "cpu"].map(|name| node.allocatable.get(name));
        nodes.retain(|node| !node.unschedulable && size(node).iter().all(|amount| !amount.is_zero()));
        nodes.sort_by_cached_key(|node| (size(node), node.meta.key.clone()));
        let smallest_first = nodes.clone();
        nodes.sort_by_key(|node| Reverse(node.allocatable.get("memory")));
        Self { smallest_first, largest_first: nodes }
    }

    /// A pod must fit on some node; one that runs on every node must fit on the smallest.
    pub fn reference(&self, placement: &Placement, runs_everywhere: bool) -> Option<&Node> {
        let nodes = if runs_everywhere { &self.smallest_first } else { &self.largest_first };
        nodes.iter().map(Arc::as_ref).find(|node| {
            placement.selects(node)
                && ["NoSchedule", "NoExecute"].iter().all(|effect| placement.tolerates(node, effect))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_decides_then_less_cpu_and_empty_nodes_do_not_count() {
        for (sizes, expected) in [
            (&[("1", "2000"), ("4", "500")][..], Some(["1", "4"])),
            (&[("16", "100Gi"), ("8", "100Gi"), ("32", "100Gi")], Some(["8", "8"])),
            (&[("2", "256Ti"), ("1", "0"), ("0", "1Pi")], Some(["2", "2"])),
            (&[("1", "0")], None),
        ] {
            let node = |&(cpu, memory): &(&str, &str)| {
                let amounts =
                    [("cpu", cpu), ("memory", memory)].map(|(name, text)| (name, text.parse().unwrap()));
                Arc::new(Node { allocatable: amounts.into_iter().collect(), ..Node::default() })
            };
            let ranking = Ranking::of(sizes.iter().map(node).collect());
            let cpu = |everywhere| {
                Some(ranking.reference(&Placement::default(), everywhere)?.allocatable.get("cpu").to_string())
            };
            assert_eq!(
                cpu(false).zip(cpu(true)).map(Into::into),
                expected.map(|cpus| cpus.map(str::to_owned)),
                "{sizes:?}"
            );
        }
    }
}
