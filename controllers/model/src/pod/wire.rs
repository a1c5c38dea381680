//! The protobuf fields of a Pod that the view is made from. The decoder skips all others.

use std::str::FromStr;

use bytes::Bytes;
use kcm_client::DecodeError;
use kcm_informer::wire::{ObjectMeta, Time, text};
use prost::Message;

use super::resources::{Amount, Requirements, Side};
use super::ties::{Volume, WireDeviceClaim};
use super::traits::Port;
use super::{ContainerRequests, Details, Footprint, Phase, Traits};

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
pub(super) struct Spec {
    #[prost(message, repeated, tag = "1")]
    pub volumes: Vec<Volume>,
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<Container>,
    #[prost(int64, optional, tag = "5")]
    active_deadline_seconds: Option<i64>,
    #[prost(bytes = "bytes", tag = "10")]
    pub node_name: Bytes,
    #[prost(bytes = "bytes", tag = "16")]
    pub hostname: Bytes,
    #[prost(bytes = "bytes", tag = "17")]
    pub subdomain: Bytes,
    #[prost(message, required, tag = "18")]
    pub affinity: Affinity,
    #[prost(message, repeated, tag = "20")]
    pub init_containers: Vec<Container>,
    #[prost(bytes = "bytes", repeated, tag = "22")]
    pub tolerations: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "24")]
    priority_class_name: Bytes,
    #[prost(message, repeated, tag = "32")]
    pub overhead: Vec<Amount>,
    #[prost(message, repeated, tag = "39")]
    pub resource_claims: Vec<WireDeviceClaim>,
    #[prost(message, required, tag = "40")]
    pub resources: Requirements,
}

#[derive(Message)]
pub(super) struct Container {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(message, repeated, tag = "6")]
    pub ports: Vec<Port>,
    #[prost(message, required, tag = "8")]
    pub resources: Requirements,
    #[prost(bytes = "bytes", tag = "24")]
    restart_policy: Bytes,
}

#[derive(Message)]
pub(super) struct Affinity {
    /// Decoded only for a pod that has no node yet.
    #[prost(bytes = "bytes", tag = "1")]
    pub node_affinity: Bytes,
    #[prost(message, required, tag = "2")]
    pod_affinity: PodAffinity,
    #[prost(message, required, tag = "3")]
    pod_anti_affinity: PodAffinity,
}

#[derive(Message)]
struct PodAffinity {
    #[prost(message, repeated, tag = "1")]
    required: Vec<AffinityTerm>,
    #[prost(message, repeated, tag = "2")]
    preferred: Vec<WeightedAffinityTerm>,
}

#[derive(Message)]
struct WeightedAffinityTerm {
    #[prost(message, required, tag = "2")]
    term: AffinityTerm,
}

#[derive(Message)]
struct AffinityTerm {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    namespaces: Vec<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    namespace_selector: Option<Bytes>,
}

#[derive(Message)]
pub(super) struct Status {
    #[prost(bytes = "bytes", tag = "1")]
    phase: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub conditions: Vec<Condition>,
    #[prost(bytes = "bytes", tag = "3")]
    message: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    reason: Bytes,
    #[prost(message, required, tag = "7")]
    start_time: Time,
    #[prost(message, repeated, tag = "8")]
    pub container_statuses: Vec<ContainerStatus>,
    #[prost(bytes = "bytes", tag = "9")]
    qos_class: Bytes,
    #[prost(message, repeated, tag = "10")]
    pub init_container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "12")]
    addresses: Vec<Address>,
    #[prost(message, repeated, tag = "13")]
    ephemeral_container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "15")]
    pub resource_claims: Vec<WireDeviceClaim>,
}

#[derive(Message)]
struct Address {
    #[prost(bytes = "bytes", tag = "1")]
    ip: Bytes,
}

#[derive(Message)]
pub(super) struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    pub r#type: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub status: Bytes,
    #[prost(message, required, tag = "4")]
    pub last_transition_time: Time,
    #[prost(bytes = "bytes", tag = "5")]
    pub reason: Bytes,
}

#[derive(Message)]
pub(super) struct ContainerStatus {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(message, required, tag = "2")]
    pub state: ContainerState,
    #[prost(int32, tag = "5")]
    pub restart_count: i32,
    #[prost(message, repeated, tag = "10")]
    pub allocated_resources: Vec<Amount>,
    #[prost(message, optional, tag = "11")]
    pub resources: Option<Requirements>,
}

#[derive(Message)]
pub(super) struct ContainerState {
    #[prost(bytes = "bytes", optional, tag = "1")]
    waiting: Option<Bytes>,
    #[prost(message, optional, tag = "3")]
    pub terminated: Option<Terminated>,
}

#[derive(Message)]
pub(super) struct Terminated {
    #[prost(int32, tag = "1")]
    pub exit_code: i32,
    #[prost(message, required, tag = "6")]
    pub finished_at: Time,
}

impl Container {
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Spec {
    /// Those that keep running.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(self.init_containers.iter().filter(|init| init.is_sidecar()))
    }

    pub fn has_sidecar(&self, name: &[u8]) -> bool {
        self.init_containers.iter().any(|container| container.name == name && container.is_sidecar())
    }
}

impl Status {
    fn address<A: FromStr>(&self) -> Option<A> {
        self.addresses.iter().find_map(|address| str::from_utf8(&address.ip).ok()?.parse().ok())
    }

    fn may_run_a_container(&self) -> bool {
        let all =
            [&self.container_statuses, &self.init_container_statuses, &self.ephemeral_container_statuses];
        all.into_iter()
            .flatten()
            .any(|status| status.state.waiting.is_none() && status.state.terminated.is_none())
    }

    pub fn condition(&self, r#type: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == r#type)
    }

    pub fn is_resize_infeasible(&self) -> bool {
        self.conditions.iter().any(|c| c.r#type == "PodResizePending" && c.reason == "Infeasible")
    }
}

impl PodAffinity {
    fn crosses_namespaces(&self) -> bool {
        let mut terms = self.required.iter().chain(self.preferred.iter().map(|weighted| &weighted.term));
        terms.any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some())
    }
}

impl TryFrom<Pod> for super::Pod {
    type Error = DecodeError;

    fn try_from(Pod { mut metadata, spec, status }: Pod) -> Result<Self, DecodeError> {
        let phase = match &*status.phase {
            b"Unknown" => Phase::Unknown,
            b"Running" => Phase::Running,
            b"Succeeded" => Phase::Succeeded,
            b"Failed" => Phase::Failed,
            _ => Phase::Pending,
        };
        let ready = status.condition("Ready").filter(|condition| condition.status == "True");
        let is_sidecar = |status: &&ContainerStatus| spec.has_sidecar(&status.name);
        let never_ran = status.message.starts_with(REJECTED) || status.container_statuses.is_empty();
        let footprint = Footprint {
            requests: Side::Requests.total(&spec, &status)?,
            limits: Side::Limits.total(&spec, &status)?,
            priority_class: text(&spec.priority_class_name),
            is_best_effort: status.qos_class == "BestEffort",
            has_deadline: spec.active_deadline_seconds.is_some_and(|seconds| seconds >= 0),
            has_cross_namespace_affinity: spec.affinity.pod_affinity.crosses_namespaces()
                || spec.affinity.pod_anti_affinity.crosses_namespaces(),
        };
        let mut pod = Self {
            footprint,
            started: status.start_time.timestamp(),
            container_requests: ContainerRequests::of(&spec),
            details: None,
            traits: Traits::of(&spec),
            ipv4: status.address(),
            ipv6: status.address(),
            may_run_a_container: status.may_run_a_container(),
            is_evicted: phase == Phase::Failed && status.reason == "Evicted",
            node_name: text(&spec.node_name),
            phase,
            ready: ready.is_some(),
            ready_since: ready.and_then(|condition| condition.last_transition_time.timestamp()),
            deletion_cost: metadata.annotation(DELETION_COST).map_or(0, |cost| deletion_cost(&cost)),
            restarts: most_restarts(status.container_statuses.iter()),
            sidecar_restarts: most_restarts(status.init_container_statuses.iter().filter(is_sidecar)),
            rejection: (phase == Phase::Failed && never_ran).then(|| text(&status.reason).as_str().into()),
            meta: metadata.take_meta(),
        };
        pod.details = Details::of(&pod, &metadata, &spec, &status)?;
        Ok(pod)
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
