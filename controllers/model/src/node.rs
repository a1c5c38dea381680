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
}

/// Keeps pods that do not tolerate it off a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Taint {
    /// For example `node.kubernetes.io/not-ready`.
    pub key: CompactString,
    /// Often empty.
    pub value: CompactString,
    /// `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
    pub effect: CompactString,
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
}

#[derive(Message)]
struct WireTaint {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    effect: Bytes,
}

#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = "2")]
    allocatable: Vec<Amount>,
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Condition>,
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

impl Node {
    /// How long until a ready node has been so for `min_ready_seconds`; zero if it has.
    pub fn available_in(&self, min_ready_seconds: u32, now: Timestamp) -> Option<Duration> {
        self.ready.then(|| time_to_available(self.ready_since, min_ready_seconds, now))
    }
}

impl Cached for Node {
    const ACCEPT: Accept = Accept::Protobuf;

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = object.protobuf()?;
        let taint = |WireTaint { key, value, effect }| Taint {
            key: text(&key),
            value: text(&value),
            effect: text(&effect),
        };
        let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let amounts = status.allocatable.iter().filter_map(|amount| amount.parse().ok());
        let room = amounts.map(|(name, amount)| (CompactString::from_utf8_lossy(name), amount));
        Ok(Self {
            meta: metadata.into(),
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
