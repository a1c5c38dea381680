//! Indexes of pods that several controllers share.

use compact_str::CompactString;
use kcm_informer::{Index, ObjectKey};
use kcm_model::Pod;

/// Files a scheduled pod under the name of its node.
pub struct ByNode;

impl Index<Pod> for ByNode {
    type Value = CompactString;

    fn values(pod: &Pod) -> impl Iterator<Item = CompactString> {
        Some(pod.node_name.clone()).filter(|name| !name.is_empty()).into_iter()
    }
}

/// Files a pod under each of its PersistentVolumeClaims.
pub struct ByClaim;

impl Index<Pod> for ByClaim {
    type Value = ObjectKey;

    fn values(pod: &Pod) -> impl Iterator<Item = ObjectKey> {
        pod.ties()
            .volumes
            .iter()
            .filter_map(|volume| Some(ObjectKey::new(&pod.meta.key.namespace, volume.claim()?)))
    }
}
