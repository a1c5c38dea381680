//! Keeps the taints and labels by which the scheduler sees a node's conditions and platform.

use kcm_client::{Client, Patch};
use kcm_common::outcomes::unless_gone;
use kcm_informer::{Change, Factory, Informer, ObjectKey, Typed};
use kcm_model::Node;
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use serde_json::{Map, json};

use super::{NOT_READY, UNREACHABLE, readiness_taint, retaint};
use crate::COMPONENT;

const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
const TROUBLES: [(&str, &str); 4] = [
    ("MemoryPressure", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "node.kubernetes.io/disk-pressure"),
    ("NetworkUnavailable", "node.kubernetes.io/network-unavailable"),
    ("PIDPressure", "node.kubernetes.io/pid-pressure"),
];
/// Labels, each with the older one that follows it.
const LABELS: [(&str, &str); 2] =
    [("kubernetes.io/os", "beta.kubernetes.io/os"), ("kubernetes.io/arch", "beta.kubernetes.io/arch")];

struct Marker(Informer<Node>);

/// The controller of `NoSchedule` taints.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let nodes = factory.informer::<Node>()?;
    let is_wrong =
        |change: &Change<Node>| correction(change.object()).map(|_| change.object().meta.key.clone());
    Ok(Box::new(
        TaskBuilder::new(COMPONENT, "node_lifecycle_controller", client)
            .watches(&nodes, is_wrong)
            .build(Marker(nodes)),
    ))
}

/// The next patch that a node needs.
fn correction(node: &Node) -> Option<Patch> {
    let ours = Vec::from_iter(TROUBLES.map(|(_, key)| key).into_iter().chain([
        NOT_READY,
        UNREACHABLE,
        UNSCHEDULABLE,
    ]));
    let troubles = TROUBLES
        .into_iter()
        .filter(|(condition, _)| node.condition(condition) == Some("True"))
        .map(|(_, key)| key);
    let wanted = Vec::from_iter(
        troubles.chain(readiness_taint(node)).chain(node.unschedulable.then_some(UNSCHEDULABLE)),
    );
    retaint(node, "NoSchedule", &ours, &wanted).or_else(|| {
        let labels = &node.meta.labels;
        let outdated = LABELS.into_iter().filter(|(new, old)| labels.get(new) != labels.get(old));
        let changes =
            Map::from_iter(outdated.filter_map(|(new, old)| Some((old.to_owned(), labels.get(new)?.into()))));
        (!changes.is_empty()).then(|| Patch::Merge(json!({"metadata": {"labels": changes}})))
    })
}

impl Task for Marker {
    type Key = ObjectKey;

    fn run(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        if let Some(patch) = self.0.get(key).and_then(|node| correction(&node)) {
            unless_gone(writer.patch(&Node::RESOURCE, key, &patch))?;
        }
        Ok(Next::Idle)
    }
}
