//! The named ports and the tolerations of a pod, which replicas have in common.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use kcm_informer::Pool;
use kcm_informer::wire::text;
use prost::Message;

use super::wire::Spec;
use crate::Toleration;

static POOL: LazyLock<Pool<u8>> = LazyLock::new(Pool::default);

/// They stay encoded until they are read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traits(Arc<[u8]>);

#[derive(Message)]
struct Packed {
    #[prost(message, repeated, tag = "1")]
    ports: Vec<Port>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    tolerations: Vec<Bytes>,
}

#[derive(Message)]
struct PortsOnly {
    #[prost(message, repeated, tag = "1")]
    ports: Vec<Port>,
}

#[derive(Clone, Message)]
pub(super) struct Port {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(int32, tag = "3")]
    number: i32,
    #[prost(bytes = "bytes", tag = "4")]
    protocol: Bytes,
}

#[derive(Message)]
struct WireToleration {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    operator: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    value: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    effect: Bytes,
    #[prost(int64, optional, tag = "5")]
    seconds: Option<i64>,
}

impl Traits {
    pub(super) fn of(spec: &Spec) -> Self {
        let ports = spec.lasting_containers().flat_map(|container| &container.ports);
        let ports = ports.filter(|port| !port.name.is_empty()).cloned().collect();
        Self(POOL.share(Packed { ports, tolerations: spec.tolerations.clone() }.encode_to_vec()))
    }

    /// The number of a named port of a container that keeps running.
    pub fn port(&self, name: &str, protocol: &str) -> Option<i32> {
        let ports = PortsOnly::decode(&*self.0).ok()?.ports;
        ports.iter().find(|port| port.name == name && port.protocol == protocol).map(|port| port.number)
    }

    /// Each toleration, with its `tolerationSeconds`.
    pub fn tolerations(&self) -> Vec<(Toleration, Option<i64>)> {
        let read = |bytes: Bytes| {
            let WireToleration { key, operator, value, effect, seconds } =
                WireToleration::decode(bytes).ok()?;
            let [key, operator, value, effect] = [key, operator, value, effect].map(|field| text(&field));
            Some((Toleration { key, operator, value, effect }, seconds))
        };
        Packed::decode(&*self.0).unwrap_or_default().tolerations.into_iter().filter_map(read).collect()
    }
}
