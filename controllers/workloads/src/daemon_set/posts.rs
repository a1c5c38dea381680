//! A DaemonSet's pods, node by node.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kcm_common::revisions::REVISION_LABEL;
use kcm_model::daemon_set::Status;
use kcm_model::{DaemonSet, Node, Placement, Pod};

use super::manifest::{self, GENERATION_LABEL};

/// What a node makes of a set's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Welcome {
    /// It should have one.
    Wanted,
    /// It may keep the one that it has.
    Suffered,
    Unwanted,
    /// There is no such node.
    #[default]
    Gone,
}

pub(super) fn welcome(placement: &Placement, node: &Node) -> Welcome {
    if !placement.selects(node) || !placement.tolerates(node, "NoExecute") {
        Welcome::Unwanted
    } else if placement.tolerates(node, "NoSchedule") {
        Welcome::Wanted
    } else {
        Welcome::Suffered
    }
}

/// One node.
#[derive(Default)]
pub(super) struct Post<'a> {
    pub welcome: Welcome,
    /// The pods that are on it or meant for it: bound ones first, then by age.
    pub pods: Vec<&'a Pod>,
}

pub(super) struct Posts<'a> {
    pub set: &'a DaemonSet,
    /// The nodes that have or should have a pod.
    pub by_node: BTreeMap<&'a str, Post<'a>>,
    /// The hashes that stand for the present template.
    hashes: &'a [String],
    now: Timestamp,
}

impl<'a> Posts<'a> {
    pub fn new(
        set: &'a DaemonSet,
        nodes: &'a [Arc<Node>],
        pods: &'a [Arc<Pod>],
        hashes: &'a [String],
        now: Timestamp,
    ) -> Self {
        let (placement, mut by_node) = (manifest::placement(set), BTreeMap::<_, Post<'_>>::new());
        // A pod that has ended and been deleted is in nobody's way, whatever finalizers it has.
        for pod in pods.iter().filter(|pod| !(pod.has_finished() && pod.meta.is_terminating())) {
            let node =
                Some(&pod.node_name).filter(|node| !node.is_empty()).or(pod.details().pinned_node.as_ref());
            node.into_iter().for_each(|node| by_node.entry(node.as_str()).or_default().pods.push(pod));
        }
        for node in nodes {
            let (name, welcome) = (node.meta.key.name.as_str(), welcome(&placement, node));
            if welcome == Welcome::Wanted || by_node.contains_key(name) {
                let post = by_node.entry(name).or_default();
                post.welcome = welcome;
                post.pods.sort_by_key(|pod| (pod.node_name.is_empty(), pod.meta.seniority()));
            }
        }
        Self { set, by_node, hashes, now }
    }

    pub fn is_updated(&self, pod: &Pod) -> bool {
        let label = |key| pod.meta.labels.get(key);
        label(REVISION_LABEL).is_some_and(|own| self.hashes.iter().any(|hash| hash == own))
            || label(GENERATION_LABEL).is_some_and(|own| self.set.template_generation() == Some(own))
    }

    pub fn is_available(&self, pod: &Pod) -> bool {
        pod.is_available(self.set.spec.min_ready_seconds, self.now)
    }

    /// The counts of a status.
    pub fn status(&self) -> Status {
        let mut status = Status::default();
        for post in self.by_node.values() {
            status.number_misscheduled +=
                u32::from(matches!(post.welcome, Welcome::Suffered | Welcome::Unwanted));
            status.desired_number_scheduled += u32::from(post.welcome == Welcome::Wanted);
            if let Some(oldest) = post.pods.first().filter(|_| post.welcome == Welcome::Wanted) {
                status.current_number_scheduled += 1;
                status.updated_number_scheduled += u32::from(self.is_updated(oldest));
                status.number_ready += u32::from(oldest.ready);
                status.number_available += u32::from(self.is_available(oldest));
            }
        }
        Status { number_unavailable: status.desired_number_scheduled - status.number_available, ..status }
    }
}
