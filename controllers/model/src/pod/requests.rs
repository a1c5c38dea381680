//! What each container of a pod requests, which only autoscalers read.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use compact_str::CompactString;
use kcm_informer::Pool;
use kcm_informer::wire::text;
use prost::Message;

use super::resources::Amount;
use super::wire::Spec;
use crate::Quantity;

static POOL: LazyLock<Pool<u8>> = LazyLock::new(Pool::default);

/// The requests of the containers that keep running. They stay encoded, at a fifth of the size, until they are read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerRequests(Arc<[u8]>);

#[derive(Message)]
struct Packed {
    #[prost(message, repeated, tag = "1")]
    containers: Vec<Container>,
    #[prost(bool, tag = "2")]
    are_overridden: bool,
}

#[derive(Message)]
struct Container {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(message, repeated, tag = "2")]
    requests: Vec<Amount>,
}

impl ContainerRequests {
    pub(super) fn of(spec: &Spec) -> Self {
        let containers = spec
            .lasting_containers()
            .map(|container| Container {
                name: container.name.clone(),
                requests: container.resources.requests.clone(),
            })
            .collect();
        Self(POOL.share(
            Packed { containers, are_overridden: !spec.resources.requests.is_empty() }.encode_to_vec(),
        ))
    }

    /// Each container's name, with its request for `resource` if it has one.
    pub fn by_container(&self, resource: &str) -> Vec<(CompactString, Option<Quantity>)> {
        let request = |container: &Container| {
            let mut amounts = container.requests.iter().filter_map(|amount| amount.parse().ok());
            amounts.find(|(name, _)| *name == resource.as_bytes()).map(|(_, amount)| amount)
        };
        self.unpack().containers.iter().map(|container| (text(&container.name), request(container))).collect()
    }

    /// Whether the pod has requests of its own, in `spec.resources`.
    pub fn are_overridden(&self) -> bool {
        self.unpack().are_overridden
    }

    fn unpack(&self) -> Packed {
        Packed::decode(&*self.0).unwrap_or_default()
    }
}
