//! The node lifecycle controller.
//!
//! Goal: a node that has fallen silent is Unknown, its taints say what its conditions say, and none of its pods is ready
//! unless it is. Taints that evict are added no faster than the node's zone can bear.

mod heartbeats;
mod metrics;
mod monitor;
mod pods;
mod scheduling;
mod tainting;
mod zones;

use std::time::Duration;

use jiff::Timestamp;
use kcm_client::Patch;
use kcm_common::metadata::if_unchanged;
use kcm_model::{Node, Taint};
pub use monitor::controller;
pub use pods::controller as pods_controller;
pub use scheduling::controller as scheduling_controller;
use serde_json::json;

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

/// The flags of this controller.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How often nodes are looked at.
    pub period: Duration,
    /// How long a node may be silent.
    pub grace: Duration,
    /// How long a new one may take to report at all.
    pub startup_grace: Duration,
    /// Nodes a second that are tainted in a healthy zone.
    pub rate: f64,
    /// The same for a large zone that is unhealthy.
    pub secondary_rate: f64,
    /// A zone of more nodes than this is large.
    pub large_zone: usize,
    /// The share of nodes that are not ready from which a zone is unhealthy.
    pub unhealthy_share: f64,
}

/// The taint that goes with the Ready condition.
fn readiness_taint(node: &Node) -> Option<&'static str> {
    match node.condition("Ready")? {
        "False" => Some(NOT_READY),
        "Unknown" => Some(UNREACHABLE),
        _ => None,
    }
}

/// The patch that leaves a node the `wanted` of the taints that have this effect and one of the keys `ours`, if it takes one.
fn retaint(node: &Node, effect: &str, ours: &[&str], wanted: &[&str]) -> Option<Patch> {
    let is_unwanted = |taint: &&Taint| {
        taint.effect == effect && ours.contains(&&*taint.key) && !wanted.contains(&&*taint.key)
    };
    let is_missing =
        |key: &&&str| !node.taints.iter().any(|taint| taint.effect == effect && taint.key == **key);
    let added = Timestamp::from_second(Timestamp::now().as_second()).ok();
    let new = wanted.iter().filter(is_missing).map(|&key| Taint {
        key: key.into(),
        value: "".into(),
        effect: effect.into(),
        added,
    });
    let taints = Vec::from_iter(node.taints.iter().filter(|taint| !is_unwanted(taint)).cloned().chain(new));
    (*taints != *node.taints).then(|| if_unchanged(&node.meta, json!({"spec": {"taints": taints}})))
}
