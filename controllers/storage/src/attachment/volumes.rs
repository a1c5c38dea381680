//! Turns the volumes of pods into disks that have to be attached.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use compact_str::CompactString;
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Informer, Labels, ObjectKey, Typed};
use kcm_model::storage::{CsiDriver, PersistentVolume, VolumeAttachment};
use kcm_model::{Disk, PersistentVolumeClaim as Claim, Plugin, Pod, PodVolume};
use kcm_runtime::Writer;
use serde_json::{Value, json};

use super::FAILED;
use crate::migration;

const CSI: &str = "kubernetes.io/csi/";
const ISCSI: &str = "kubernetes.io/iscsi/";
const FIBRE_CHANNEL: &str = "kubernetes.io/fc/";

/// The name of a disk in a node's status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UniqueName(pub String);

impl UniqueName {
    /// `labels` are those of its PersistentVolume.
    pub fn of(disk: &Disk, labels: &Labels) -> Option<Self> {
        match disk.plugin {
            Plugin::Iscsi => Some(Self(format!("{ISCSI}{}", disk.id))),
            Plugin::FibreChannel => Some(Self(format!("{FIBRE_CHANNEL}{}", disk.id))),
            _ => migration::as_csi(disk, labels).map(|(driver, handle)| Self::of_csi(driver, &handle)),
        }
    }

    pub fn of_volume(volume: &PersistentVolume) -> Option<Self> {
        Self::of(volume.disk.as_ref()?, &volume.meta().labels)
    }

    pub fn of_csi(driver: &str, handle: &str) -> Self {
        Self(format!("{CSI}{driver}^{handle}"))
    }

    /// Whether it is of a plugin that we carry.
    pub fn is_ours(&self) -> bool {
        [CSI, ISCSI, FIBRE_CHANNEL].iter().any(|plugin| self.0.starts_with(plugin))
    }

    /// As a label of the metrics.
    pub fn plugin(&self) -> String {
        match self.csi() {
            Some((driver, _)) => format!("kubernetes.io/csi:{driver}"),
            None => Vec::from_iter(self.0.split('/').take(2)).join("/"),
        }
    }

    /// The driver and the handle. The other plugins need no more than an entry in the node's status.
    pub fn csi(&self) -> Option<(&str, &str)> {
        self.0.strip_prefix(CSI)?.split_once('^')
    }

    /// The key of its VolumeAttachment, by which a kubelet finds that.
    pub fn attachment_on(&self, node: &str) -> Option<ObjectKey> {
        let (driver, handle) = self.csi()?;
        let mut name = "csi-".to_owned();
        digest(&SHA256, [handle, driver, node].concat().as_bytes())
            .as_ref()
            .iter()
            .try_for_each(|byte| write!(name, "{byte:02x}"))
            .ok()?;
        Some(ObjectKey::new("", &name))
    }
}

/// A disk that pods on one node need.
pub struct Need {
    /// What users call it.
    pub name: CompactString,
    /// Its PersistentVolume, unless a pod names the disk itself.
    volume: Option<Arc<PersistentVolume>>,
    disk: Disk,
    pub pods: Vec<Arc<Pod>>,
}

impl Need {
    /// Whether it can be on one node only.
    pub fn is_exclusive(&self) -> bool {
        match &self.volume {
            Some(volume) => !volume.access_modes.iter().any(|mode| mode.ends_with("Many")),
            None => !migration::is_shared_inline(&self.disk),
        }
    }

    pub fn is_migrated(&self) -> bool {
        is_migrated(&self.disk)
    }

    pub fn warn(&self, reason: &str, notices: &mut Notices, writer: &Writer<'_>) {
        let message = format!("AttachVolume.Attach failed for volume {:?} : {reason}", self.name);
        self.pods.iter().for_each(|pod| notices.warn_on(writer, &Pod::RESOURCE, &pod.meta, FAILED, &message));
    }

    pub fn attachment(&self, unique: &UniqueName, node: &str) -> Option<Value> {
        let (driver, handle) = unique.csi()?;
        let source = match self.volume {
            Some(_) => json!({"persistentVolumeName": self.name}),
            None => json!({"inlineVolumeSpec": migration::inline_spec(&self.disk, driver, handle)}),
        };
        Some(
            json!({"metadata": {"name": unique.attachment_on(node)?.name}, "spec": {"attacher": driver, "nodeName": node, "source": source}}),
        )
    }
}

fn is_migrated(disk: &Disk) -> bool {
    !matches!(disk.plugin, Plugin::Csi { .. } | Plugin::Iscsi | Plugin::FibreChannel)
}

/// What the pods of one node need.
#[derive(Default)]
pub struct Needs {
    pub disks: BTreeMap<UniqueName, Need>,
    /// Volumes of a plugin that we do not carry.
    pub unsupported: Vec<(Arc<Pod>, CompactString)>,
    /// Whether a pod has a volume whose disk cannot be told, so that any disk there might be that one.
    pub is_uncertain: bool,
}

#[derive(Clone)]
pub struct Resolver {
    pub claims: Informer<Claim>,
    pub volumes: Informer<PersistentVolume>,
    pub drivers: Informer<CsiDriver>,
}

/// Its kubelet is about to unmount its volumes, or has.
pub fn is_done(pod: &Pod) -> bool {
    pod.has_finished() || (pod.meta.is_terminating() && !pod.may_run_a_container)
}

impl Resolver {
    pub fn needs(&self, pods: &[Arc<Pod>]) -> Needs {
        let mut needs = Needs::default();
        for (pod, volume) in pods
            .iter()
            .filter(|pod| !is_done(pod))
            .flat_map(|pod| pod.ties().volumes.iter().map(move |volume| (pod, volume)))
        {
            let (name, disk, volume) = match (volume, self.volume_of(pod, volume)) {
                (PodVolume::Inline(name, disk), _) => (name.clone(), Some((**disk).clone()), None),
                (_, Some(volume)) => (volume.meta().key.name.clone(), volume.disk.clone(), Some(volume)),
                (_, None) => {
                    needs.is_uncertain = true;
                    continue;
                }
            };
            let Some(disk) = disk else {
                let driver = volume.and_then(|volume| migration::driver_for(migration::plugin_of(&volume)?));
                if driver.is_some_and(|driver| self.attaches(driver)) {
                    needs.is_uncertain = true;
                    needs.unsupported.push((pod.clone(), name));
                }
                continue;
            };
            let need = Need { name, volume, disk, pods: Vec::new() };
            let labels = need.volume.as_ref().map(|volume| volume.meta().labels.clone()).unwrap_or_default();
            match UniqueName::of(&need.disk, &labels) {
                Some(unique) if unique.csi().is_some_and(|(driver, _)| !self.attaches(driver)) => {}
                Some(unique) => needs.disks.entry(unique).or_insert(need).pods.push(pod.clone()),
                None => needs.unsupported.push((pod.clone(), need.name)),
            }
        }
        needs
    }

    fn attaches(&self, driver: &str) -> bool {
        self.drivers.get(&ObjectKey::new("", driver)).is_none_or(|driver| driver.attaches())
    }

    fn volume_of(&self, pod: &Pod, volume: &PodVolume) -> Option<Arc<PersistentVolume>> {
        let claim = self.claims.get(&ObjectKey::new(&pod.meta.key.namespace, volume.claim()?))?;
        let may_use = claim.phase == "Bound"
            && (matches!(volume, PodVolume::Claim(_)) || claim.meta().is_controlled_by(&pod.meta));
        let volume = self.volumes.get(&ObjectKey::new("", &claim.volume_name)).filter(|_| may_use)?;
        volume.claim.as_ref().filter(|own| own.uid == *claim.meta().uid)?;
        Some(volume)
    }

    /// Only a migrated disk is attached without a PersistentVolume.
    pub fn is_migrated(&self, attachment: &VolumeAttachment) -> bool {
        let volume = self.volumes.get(&ObjectKey::new("", &attachment.volume));
        attachment.volume.is_empty()
            || volume.is_some_and(|volume| volume.disk.as_ref().is_some_and(is_migrated))
    }

    /// The disk of an attachment that is named as ours are.
    pub fn disk_of(&self, attachment: &VolumeAttachment) -> Option<UniqueName> {
        let unique = match attachment.volume.as_str() {
            "" => UniqueName::of_csi(&attachment.driver, &attachment.inline_handle),
            name => UniqueName::of_volume(&*self.volumes.get(&ObjectKey::new("", name))?)?,
        };
        (unique.attachment_on(&attachment.node).as_ref() == Some(&attachment.meta().key)).then_some(unique)
    }
}
