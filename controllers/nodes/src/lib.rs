//! The controllers of nodes: their health, the eviction of their pods, their address ranges and their caching.

pub mod eviction;
pub mod ipam;
pub mod lifecycle;
pub mod ttl;

use kcm_client::events::Severity::Normal;
use kcm_informer::{Meta, ObjectKey, Typed};
use kcm_model::Node;
use kcm_runtime::Writer;

/// The name of the service account of all but the TTL controller.
pub const COMPONENT: &str = "node-controller";

const NO_EXECUTE: &str = "NoExecute";

fn node_key(name: &str) -> ObjectKey {
    ObjectKey::new("", name)
}

fn announce_status(node: &Meta, status: &str, writer: &Writer<'_>) {
    writer.event_on(
        &Node::RESOURCE,
        node,
        Normal,
        status,
        &format!("Node {} status is now: {status}", node.key.name),
    );
}
