//! The pods of a DaemonSet.

use kcm_common::json::{list_at, set};
use kcm_common::pods::template::{self};
use kcm_common::revisions::REVISION_LABEL;
use kcm_model::{DaemonSet, Placement, Toleration};
use kcm_runtime::Result;
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) const GENERATION_LABEL: &str = "pod-template-generation";

/// Troubles of a node that do not keep its daemons off, or drive them away.
const ALWAYS_TOLERATED: [(&str, &str); 6] = [
    ("node.kubernetes.io/not-ready", "NoExecute"),
    ("node.kubernetes.io/unreachable", "NoExecute"),
    ("node.kubernetes.io/disk-pressure", "NoSchedule"),
    ("node.kubernetes.io/memory-pressure", "NoSchedule"),
    ("node.kubernetes.io/pid-pressure", "NoSchedule"),
    ("node.kubernetes.io/unschedulable", "NoSchedule"),
];
const TOLERATED_ON_HOST_NETWORK: (&str, &str) = ("node.kubernetes.io/network-unavailable", "NoSchedule");

fn added_tolerations(template: &Placement) -> impl Iterator<Item = Toleration> + use<> {
    let taints =
        ALWAYS_TOLERATED.into_iter().chain(template.host_network.then_some(TOLERATED_ON_HOST_NETWORK));
    taints.map(|(key, effect)| Toleration {
        key: key.into(),
        operator: "Exists".into(),
        value: "".into(),
        effect: effect.into(),
    })
}

/// Where the set's pods may run.
pub(super) fn placement(owner: &DaemonSet) -> Placement {
    let mut placement = owner.spec.placement().clone();
    placement.tolerations.extend(added_tolerations(owner.spec.placement()));
    placement
}

/// A pod for no node in particular.
pub(super) fn of(owner: &DaemonSet, hash: &str) -> Result<Value> {
    let mut pod = template::pod_manifest(owner)?;
    for (key, value) in [(REVISION_LABEL, Some(hash)), (GENERATION_LABEL, owner.template_generation())] {
        value.into_iter().for_each(|value| set(&mut pod, &["metadata", "labels", key], value));
    }
    let tolerations = list_at(&mut pod["spec"]["tolerations"]);
    for added in added_tolerations(owner.spec.placement()) {
        // Replacing a like one takes away its time limit.
        match tolerations.iter().position(|own| Toleration::deserialize(own).is_ok_and(|own| own == added)) {
            Some(position) => tolerations[position] = json!(added),
            None => tolerations.push(json!(added)),
        }
    }
    Ok(pod)
}

/// Leaves the scheduler only one node to choose.
pub(super) fn pin(pod: &mut Value, node: &str) {
    let terms = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
    set(
        pod,
        &[
            "spec",
            "affinity",
            "nodeAffinity",
            "requiredDuringSchedulingIgnoredDuringExecution",
            "nodeSelectorTerms",
        ],
        terms,
    );
}
