//! Tells kubelets to cache Secrets and ConfigMaps for longer, the larger the cluster is.

use std::sync::Arc;

use kcm_client::{Client, Patch};
use kcm_common::outcomes::unless_gone;
use kcm_informer::{Change, Factory, Informer, ObjectKey, Typed};
use kcm_model::Node;
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use parking_lot::Mutex;
use serde_json::json;

/// The name of this controller's service account.
pub const COMPONENT: &str = "ttl-controller";

/// The fewest and the most nodes for each number of seconds. They overlap, so that one node does not swing them all.
const STEPS: [(usize, usize, &str); 5] =
    [(0, 100, "0"), (90, 500, "15"), (450, 1000, "30"), (900, 2000, "60"), (1800, usize::MAX, "300")];

#[derive(Default)]
struct Size {
    nodes: usize,
    step: usize,
}

impl Size {
    /// Returns whether the step changed.
    fn resize(&mut self, nodes: usize) -> bool {
        let (fewest, most, _) = STEPS[self.step];
        self.step = self.step + usize::from(nodes > most) - usize::from(nodes < fewest);
        self.nodes = nodes;
        !(fewest..=most).contains(&nodes)
    }

    fn seconds(&self) -> &'static str {
        STEPS[self.step].2
    }
}

struct Annotator {
    nodes: Informer<Node>,
    size: Arc<Mutex<Size>>,
}

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (nodes, size) = (factory.informer::<Node>()?, Arc::new(Mutex::new(Size::default())));
    let (all, counted) = (nodes.clone(), size.clone());
    let builder = TaskBuilder::new(COMPONENT, "ttlcontroller", client).watches(&nodes, move |change| {
        let mut size = counted.lock();
        let count = match change {
            Change::Added { .. } => size.nodes + 1,
            Change::Deleted { .. } => size.nodes.saturating_sub(1),
            _ => size.nodes,
        };
        let candidates = if size.resize(count) { all.list() } else { vec![change.object().clone()] };
        let outdated = candidates.into_iter().filter(|node| node.ttl.as_deref() != Some(size.seconds()));
        Vec::from_iter(outdated.map(|node| node.meta.key.clone()))
    });
    Ok(Box::new(builder.build(Annotator { nodes, size })))
}

impl Task for Annotator {
    type Key = ObjectKey;

    fn run(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let seconds = self.size.lock().seconds();
        if self.nodes.get(key).is_some_and(|node| node.ttl.as_deref() != Some(seconds)) {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {Node::TTL: seconds}}}));
            unless_gone(writer.patch(&Node::RESOURCE, key, &patch))?;
        }
        Ok(Next::Idle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_rises_and_falls_at_different_sizes() {
        let mut size = Size::default();
        let mut steps = Vec::new();
        for nodes in (1..=2001).chain((0..=2000).rev()) {
            steps.extend(size.resize(nodes).then(|| format!("{nodes}:{}", size.seconds())));
        }
        assert_eq!(steps.join(" "), "101:15 501:30 1001:60 2001:300 1799:60 899:30 449:15 89:0");
    }
}
