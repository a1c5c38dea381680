//! The protobuf fields of a Pod that the view is made from. The decoder skips all others.

use bytes::Bytes;
use kcm_informer::wire::{ObjectMeta, Time, text};
use prost::Message;

use super::Phase;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// How a kubelet starts `status.message` when it refuses a pod.
const REJECTED: &[u8] = b"Pod was rejected";

#[derive(Message)]
pub(super) struct Pod {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message)]
struct Spec {
    #[prost(bytes = "bytes", tag = "10")]
    node_name: Bytes,
    #[prost(message, repeated, tag = "20")]
    init_containers: Vec<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "24")]
    restart_policy: Bytes,
}

#[derive(Message)]
struct Status {
    #[prost(bytes = "bytes", tag = "1")]
    phase: Bytes,
    #[prost(message, repeated, tag = "2")]
    conditions: Vec<Condition>,
    #[prost(bytes = "bytes", tag = "3")]
    message: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    reason: Bytes,
    #[prost(message, repeated, tag = "8")]
    container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Message)]
struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    r#type: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    status: Bytes,
    #[prost(message, required, tag = "4")]
    last_transition_time: Time,
}

#[derive(Message)]
struct ContainerStatus {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(int32, tag = "5")]
    restart_count: i32,
}

impl From<Pod> for super::Pod {
    fn from(Pod { metadata, spec, status }: Pod) -> Self {
        let phase = match &*status.phase {
            b"Unknown" => Phase::Unknown,
            b"Running" => Phase::Running,
            b"Succeeded" => Phase::Succeeded,
            b"Failed" => Phase::Failed,
            _ => Phase::Pending,
        };
        let ready = status.conditions.iter().find(|c| c.r#type == "Ready").filter(|c| c.status == "True");
        let is_sidecar = |status: &&ContainerStatus| {
            spec.init_containers.iter().any(|c| c.name == status.name && c.restart_policy == "Always")
        };
        let never_ran = status.message.starts_with(REJECTED) || status.container_statuses.is_empty();
        Self {
            node_name: text(&spec.node_name),
            phase,
            ready: ready.is_some(),
            ready_since: ready.and_then(|condition| condition.last_transition_time.timestamp()),
            deletion_cost: metadata.annotation(DELETION_COST).map_or(0, |cost| deletion_cost(&cost)),
            restarts: most_restarts(status.container_statuses.iter()),
            sidecar_restarts: most_restarts(status.init_container_statuses.iter().filter(is_sidecar)),
            rejection: (phase == Phase::Failed && never_ran).then(|| text(&status.reason).as_str().into()),
            meta: metadata.into(),
        }
    }
}

fn most_restarts<'a>(statuses: impl Iterator<Item = &'a ContainerStatus>) -> i32 {
    statuses.map(|status| status.restart_count).fold(0, i32::max)
}

fn deletion_cost(annotation: &str) -> i32 {
    if annotation.starts_with(['+', '0']) { 0 } else { annotation.parse().unwrap_or(0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_deletion_cost_is_zero() {
        let costs =
            ["100", "-5", "-2147483648", "+5", "007", "2147483648", "1.5", " 1", ""].map(deletion_cost);
        assert_eq!(costs, [100, -5, i32::MIN, 0, 0, 0, 0, 0, 0]);
    }
}
