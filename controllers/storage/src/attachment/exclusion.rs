//! Keeps a disk that can be on one node only from being attached to a second.

use std::collections::{BTreeSet, HashMap};

use compact_str::CompactString;
use kcm_informer::{Cached, Index, Indexed, Informer};
use kcm_model::storage::{PersistentVolume, VolumeAttachment};
use kcm_model::{Node, Pod};
use parking_lot::Mutex;

use super::volumes::UniqueName;

/// Files nodes under the disks that they list, and volumes under their disk.
struct ByDisk;

impl Index<Node> for ByDisk {
    type Value = UniqueName;

    fn values(node: &Node) -> impl Iterator<Item = UniqueName> {
        node.volumes_attached.iter().map(|volume| UniqueName(volume.name.clone()))
    }
}

impl Index<PersistentVolume> for ByDisk {
    type Value = UniqueName;

    fn values(volume: &PersistentVolume) -> impl Iterator<Item = UniqueName> {
        UniqueName::of_volume(volume).into_iter()
    }
}

/// Files an attachment under the name of its volume, or else of its disk. Only the second has a slash.
struct BySource;

impl Index<VolumeAttachment> for BySource {
    type Value = CompactString;

    fn values(attachment: &VolumeAttachment) -> impl Iterator<Item = CompactString> {
        let inline = || UniqueName::of_csi(&attachment.driver, &attachment.inline_handle).0.into();
        [if attachment.volume.is_empty() { inline() } else { attachment.volume.clone() }].into_iter()
    }
}

pub struct Exclusion {
    nodes: Indexed<Node, ByDisk>,
    volumes: Indexed<PersistentVolume, ByDisk>,
    attachments: Indexed<VolumeAttachment, BySource>,
    /// What has been granted to a node, until the caches show it.
    granted: Mutex<HashMap<UniqueName, CompactString>>,
}

impl Exclusion {
    pub fn new(
        nodes: &Informer<Node>,
        volumes: &Informer<PersistentVolume>,
        attachments: &Informer<VolumeAttachment>,
    ) -> Self {
        Self {
            nodes: nodes.index(),
            volumes: volumes.index(),
            attachments: attachments.index(),
            granted: Mutex::default(),
        }
    }

    /// Ends a node's grants for the disks that `is_settled` passes: those that the caches show, or that it no longer needs.
    pub fn settle(&self, node: &str, is_settled: impl Fn(&UniqueName) -> bool) {
        self.granted.lock().retain(|disk, holder| holder != node || !is_settled(disk));
    }

    /// Notes that a node has a disk, where the caches cannot tell since its PersistentVolume is gone.
    pub fn hold(&self, disk: &UniqueName, node: &str) {
        self.granted.lock().insert(disk.clone(), node.into());
    }

    /// Grants a disk to a node, or returns the other nodes that have it.
    pub fn request(&self, disk: &UniqueName, node: &str) -> Result<(), BTreeSet<CompactString>> {
        let mut granted = self.granted.lock();
        let sources = self
            .volumes
            .get(disk)
            .into_iter()
            .map(|volume| volume.meta().key.name.clone())
            .chain([disk.0.as_str().into()]);
        let attached = sources
            .flat_map(|source| self.attachments.get(&source))
            .map(|attachment| attachment.node.clone());
        let listing = self.nodes.get(disk).into_iter().map(|node| node.meta.key.name.clone());
        let others = BTreeSet::from_iter(
            attached.chain(listing).chain(granted.get(disk).cloned()).filter(|other| other != node),
        );
        if !others.is_empty() {
            return Err(others);
        }
        granted.insert(disk.clone(), node.into());
        Ok(())
    }
}

/// Tells `pod` who has its volume, without naming the pods of other namespaces.
pub fn refusal(volume: &str, pod: &Pod, users: &[std::sync::Arc<Pod>]) -> String {
    let (near, far): (Vec<_>, Vec<_>) =
        users.iter().partition(|user| user.meta.key.namespace == pod.meta.key.namespace);
    let mut names = Vec::from_iter(near.iter().map(|user| user.meta.key.name.as_str()));
    names.sort_unstable();
    let reason = match (names.join(", "), far.len()) {
        (names, 0) if names.is_empty() => {
            "exclusively attached to one node and can't be attached to another".to_owned()
        }
        (names, 0) => format!("used by pod(s) {names}"),
        (names, far) if names.is_empty() => format!("used by {far} pod(s) in different namespaces"),
        (names, far) => format!("used by pod(s) {names} and {far} pod(s) in different namespaces"),
    };
    format!("Multi-Attach error for volume {volume:?} Volume is already {reason}")
}
