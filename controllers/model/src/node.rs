//! The compact view of a Node.

use std::time::Duration;

use bytes::Bytes;
use compact_str::CompactString;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kcm_client::{Accept, DecodeError, Encoded, Resource};
use kcm_informer::wire::{ObjectMeta, Time, text};
use kcm_informer::{Cached, Meta, Typed};
use prost::Message;
use serde::Serialize;

use crate::ResourceList;
use crate::pod::Amount;
use crate::readiness::time_to_available;

/// A cached Node. Never send one back: patch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// `metadata`
    pub meta: Meta,
    /// Whether the Ready condition is True.
    pub ready: bool,
    /// When that condition last changed.
    pub ready_since: Option<Timestamp>,
    /// `spec.taints`
    pub taints: Box<[Taint]>,
    /// `spec.unschedulable`
    pub unschedulable: bool,
    /// The `cpu` and `memory` of `status.allocatable`.
    pub allocatable: ResourceList,
    /// The type and status of each condition.
    pub conditions: Box<[(CompactString, CompactString)]>,
    /// When the kubelet last reported the Ready condition.
    pub heartbeat: Option<Timestamp>,
    /// `spec.podCIDRs`
    pub pod_ranges: Box<[CompactString]>,
    /// The annotation [`Node::TTL`].
    pub ttl: Option<CompactString>,
    /// Whether its kubelet leaves attaching volumes to a controller.
    pub is_attached_for: bool,
    /// `status.volumesInUse`
    pub volumes_in_use: Box<[CompactString]>,
    /// `status.volumesAttached`
    pub volumes_attached: Box<[AttachedVolume]>,
}

/// A volume that a kubelet may mount.
#[derive(Clone, PartialEq, Eq, Message, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AttachedVolume {
    /// Its name, which is unique among all plugins.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Empty for CSI.
    #[prost(string, tag = "2")]
    pub device_path: String,
}

/// Keeps pods that do not tolerate it off a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Taint {
    /// For example `node.kubernetes.io/not-ready`.
    pub key: CompactString,
    /// Often empty.
    pub value: CompactString,
    /// `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
    pub effect: CompactString,
    /// `timeAdded`
    #[serde(rename = "timeAdded")]
    pub added: Option<Timestamp>,
}

#[derive(Message)]
struct Wire {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message)]
struct Spec {
    #[prost(bool, tag = "4")]
    unschedulable: bool,
    #[prost(message, repeated, tag = "5")]
    taints: Vec<WireTaint>,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pod_ranges: Vec<Bytes>,
}

#[derive(Message)]
struct WireTaint {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    effect: Bytes,
    #[prost(message, required, tag = "4")]
    added: Time,
}

#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = "2")]
    allocatable: Vec<Amount>,
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Condition>,
    #[prost(bytes = "bytes", repeated, tag = "9")]
    volumes_in_use: Vec<Bytes>,
    #[prost(message, repeated, tag = "10")]
    volumes_attached: Vec<AttachedVolume>,
}

#[derive(Message)]
struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    r#type: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    status: Bytes,
    #[prost(message, required, tag = "3")]
    last_heartbeat_time: Time,
    #[prost(message, required, tag = "4")]
    last_transition_time: Time,
}

impl Node {
    /// The annotation that tells a kubelet how long it may cache Secrets and ConfigMaps.
    pub const TTL: &str = "node.alpha.kubernetes.io/ttl";

    /// The status of a condition.
    pub fn condition(&self, r#type: &str) -> Option<&str> {
        self.conditions.iter().find(|(own, _)| own == r#type).map(|(_, status)| status.as_str())
    }

    /// Whether an operator has declared that nothing runs on it any more.
    pub fn is_out_of_service(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == "node.kubernetes.io/out-of-service")
    }

    /// How long until a ready node has been so for `min_ready_seconds`; zero if it has.
    pub fn available_in(&self, min_ready_seconds: u32, now: Timestamp) -> Option<Duration> {
        self.ready.then(|| time_to_available(self.ready_since, min_ready_seconds, now))
    }
}

impl Cached for Node {
    const ACCEPT: Accept = Accept::Protobuf;

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = object.protobuf()?;
        let taint = |WireTaint { key, value, effect, added }| Taint {
            key: text(&key),
            value: text(&value),
            effect: text(&effect),
            added: added.timestamp(),
        };
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let amounts = status.allocatable.iter().filter_map(|amount| amount.parse().ok());
        let room = amounts.map(|(name, amount)| (CompactString::from_utf8_lossy(name), amount));
        Ok(Self {
            ttl: metadata.annotation(Self::TTL),
            is_attached_for: metadata
                .annotation("volumes.kubernetes.io/controller-managed-attach-detach")
                .is_some(),
            meta: metadata.into(),
            conditions: status.conditions.iter().map(|own| (text(&own.r#type), text(&own.status))).collect(),
            heartbeat: ready.and_then(|ready| ready.last_heartbeat_time.timestamp()),
            pod_ranges: spec.pod_ranges.iter().map(|range| text(range)).collect(),
            volumes_in_use: status.volumes_in_use.iter().map(|name| text(name)).collect(),
            volumes_attached: status.volumes_attached.into(),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_since: ready.and_then(|ready| ready.last_transition_time.timestamp()),
            taints: spec.taints.into_iter().map(taint).collect(),
            unschedulable: spec.unschedulable,
            allocatable: room.filter(|(name, _)| name == "cpu" || name == "memory").collect(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    /// An unreadable node still exists.
    fn stand_in(meta: Meta, previous: Option<&Self>) -> Option<Self> {
        Some(Self { meta, ..previous.cloned().unwrap_or_default() })
    }
}

impl Typed for Node {
    const RESOURCE: Resource = Resource::of::<v1::Node>();
}
