//! Upstream's metrics of attached disks.

use std::sync::LazyLock;

use kcm_client::metrics::counters;
use kcm_common::pods::indexes::ByNode;
use kcm_informer::Informer;
use kcm_model::{Node, Pod};
use kcm_runtime::Gauges;
use prometheus::{IntCounterVec, Result};

use super::volumes::{Resolver, UniqueName};

static FORCED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let name = "attach_detach_controller_attachdetach_controller_forced_detaches";
    counters(name, "Disks that were detached without waiting for their kubelet.", &["reason"])
});

pub fn count_detach(force: Option<&str>) {
    force.into_iter().for_each(|reason| FORCED.with_label_values(&[reason]).inc());
}

pub fn totals(nodes: &Informer<Node>, pods: &Informer<Pod>, resolver: &Resolver) -> Result<Gauges<1>> {
    let (nodes, pods, resolver) = (nodes.clone(), pods.index::<ByNode>(), resolver.clone());
    let family = ("attachdetach_controller_total_volumes", "Disks that are needed, and that are attached.");
    Gauges::new([family], &["plugin_name", "state"], move |[gauge]| {
        for node in nodes.list().iter().filter(|node| node.is_attached_for) {
            let needed = resolver.needs(&pods.get(&node.meta.key.name)).disks.into_keys();
            let listed = node.volumes_attached.iter().map(|volume| UniqueName(volume.name.clone()));
            needed
                .for_each(|disk| gauge.with_label_values(&[&*disk.plugin(), "desired_state_of_world"]).inc());
            listed
                .for_each(|disk| gauge.with_label_values(&[&*disk.plugin(), "actual_state_of_world"]).inc());
        }
    })
}

pub fn in_use(nodes: &Informer<Node>, pods: &Informer<Pod>, resolver: &Resolver) -> Result<Gauges<1>> {
    let (nodes, pods, resolver) = (nodes.clone(), pods.index::<ByNode>(), resolver.clone());
    let family = ("storage_count_attachable_volumes_in_use", "Uses of disks by pods.");
    Gauges::new([family], &["node", "volume_plugin"], move |[gauge]| {
        for name in nodes.list().iter().map(|node| &node.meta.key.name) {
            for (disk, need) in resolver.needs(&pods.get(name)).disks {
                gauge.with_label_values(&[name.as_str(), &disk.plugin()]).add(need.pods.len() as f64);
            }
        }
    })
}
