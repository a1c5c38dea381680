//! PersistentVolumes, and the kinds of `storage.k8s.io`.

use compact_str::CompactString;
use k8s_openapi::api::{core, storage};
use kcm_client::Resource;
use kcm_informer::{Document, Labels, Meta, ObjectKey, View};
use serde::Deserialize;

use crate::disk::{Disk, Plugin, Sources};
use crate::volume_claim::{CLASS, Storage};
use crate::{Annotated, Quantity};

/// A cached PersistentVolume.
pub type PersistentVolume = Document<PersistentVolumeView>;
/// A cached StorageClass.
pub type StorageClass = Document<StorageClassView>;
/// A cached VolumeAttachment.
pub type VolumeAttachment = Document<VolumeAttachmentView>;
/// A cached CSIDriver.
pub type CsiDriver = Document<CsiDriverView>;
/// A cached VolumeAttributesClass.
pub type VolumeAttributesClass = Document<VolumeAttributesClassView>;

/// The parsed part of a [`PersistentVolume`].
#[derive(Deserialize)]
#[serde(from = "Volume")]
pub struct PersistentVolumeView {
    /// `metadata.annotations`
    pub annotations: Labels,
    /// Its storage class, or empty.
    pub class: CompactString,
    /// `spec.volumeAttributesClassName`
    pub attribute_class: CompactString,
    /// `spec.capacity.storage`
    pub capacity: Quantity,
    /// `spec.accessModes`
    pub access_modes: Vec<CompactString>,
    /// `Filesystem` or `Block`.
    pub mode: CompactString,
    /// `spec.claimRef`
    pub claim: Option<ClaimReference>,
    /// `Retain`, `Delete` or `Recycle`.
    pub reclaim_policy: CompactString,
    /// Its source, if that is of a kind that is attached to nodes.
    pub disk: Option<Disk>,
    /// Whether its source is `azureFile`, which is served by a CSI driver but is no disk.
    pub is_azure_file: bool,
    /// `status.phase`
    pub phase: CompactString,
}

/// The claim that a volume is bound to, or without a UID is kept for.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ClaimReference {
    namespace: CompactString,
    name: CompactString,
    /// Empty until it is bound.
    pub uid: CompactString,
}

impl ClaimReference {
    /// The key of the claim.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }

    /// Whether it is that of `claim`, or could become so.
    pub fn admits(&self, claim: &Meta) -> bool {
        self.key() == claim.key && (self.uid.is_empty() || self.uid == *claim.uid)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Volume {
    metadata: Annotated,
    spec: VolumeSpec,
    status: VolumeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    storage_class_name: CompactString,
    volume_attributes_class_name: CompactString,
    capacity: Storage,
    access_modes: Vec<CompactString>,
    volume_mode: CompactString,
    claim_ref: Option<ClaimReference>,
    persistent_volume_reclaim_policy: CompactString,
    csi: Option<Csi>,
    azure_file: Option<serde::de::IgnoredAny>,
    #[serde(flatten)]
    sources: Sources,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: CompactString,
    volume_handle: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeStatus {
    phase: CompactString,
}

impl From<Volume> for PersistentVolumeView {
    fn from(Volume { metadata: Annotated { annotations }, spec, status }: Volume) -> Self {
        let csi =
            spec.csi.map(|Csi { driver, volume_handle }| Disk::new(Plugin::Csi { driver }, &volume_handle));
        Self {
            class: annotations.get(CLASS).map_or(spec.storage_class_name, Into::into),
            annotations,
            attribute_class: spec.volume_attributes_class_name,
            capacity: spec.capacity.storage,
            access_modes: spec.access_modes,
            mode: spec.volume_mode,
            claim: spec.claim_ref,
            reclaim_policy: spec.persistent_volume_reclaim_policy,
            disk: csi.or_else(|| spec.sources.disk()),
            is_azure_file: spec.azure_file.is_some(),
            phase: status.phase,
        }
    }
}

/// The parsed part of a [`StorageClass`].
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClassView {
    metadata: Annotated,
    /// `provisioner`
    pub provisioner: CompactString,
    volume_binding_mode: CompactString,
}

impl StorageClassView {
    /// Whether it is meant for claims that name no class.
    pub fn is_default(&self) -> bool {
        let keys = [
            "storageclass.kubernetes.io/is-default-class",
            "storageclass.beta.kubernetes.io/is-default-class",
        ];
        keys.iter().any(|key| self.metadata.annotations.get(key) == Some("true"))
    }

    /// Whether the scheduler chooses the volume.
    pub fn waits_for_consumer(&self) -> bool {
        self.volume_binding_mode == "WaitForFirstConsumer"
    }
}

/// The parsed part of a [`VolumeAttachment`].
#[derive(Deserialize)]
#[serde(from = "Attachment")]
pub struct VolumeAttachmentView {
    /// `spec.attacher`
    pub driver: CompactString,
    /// `spec.nodeName`
    pub node: CompactString,
    /// The name of its PersistentVolume, or empty.
    pub volume: CompactString,
    /// The handle of a volume that a pod names itself, or empty.
    pub inline_handle: CompactString,
    /// `status.attached`
    pub is_attached: bool,
    /// Why the last try to attach it failed, or empty.
    pub error: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attachment {
    spec: AttachmentSpec,
    status: AttachmentStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    attacher: CompactString,
    node_name: CompactString,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: CompactString,
    inline_volume_spec: VolumeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentStatus {
    attached: bool,
    attach_error: Failure,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    message: CompactString,
}

impl From<Attachment> for VolumeAttachmentView {
    fn from(Attachment { spec, status }: Attachment) -> Self {
        Self {
            driver: spec.attacher,
            node: spec.node_name,
            volume: spec.source.persistent_volume_name,
            inline_handle: spec.source.inline_volume_spec.csi.unwrap_or_default().volume_handle,
            is_attached: status.attached,
            error: status.attach_error.message,
        }
    }
}

/// The parsed part of a [`CsiDriver`].
#[derive(Deserialize)]
pub struct CsiDriverView {
    spec: DriverSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DriverSpec {
    attach_required: Option<bool>,
}

impl CsiDriverView {
    /// Whether its volumes need a VolumeAttachment.
    pub fn attaches(&self) -> bool {
        self.spec.attach_required != Some(false)
    }
}

/// Nothing of a [`VolumeAttributesClass`] is parsed.
#[derive(Deserialize)]
pub struct VolumeAttributesClassView {}

impl View for PersistentVolumeView {
    const RESOURCE: Resource = Resource::of::<core::v1::PersistentVolume>();
}

impl View for StorageClassView {
    const RESOURCE: Resource = Resource::of::<storage::v1::StorageClass>();
}

impl View for VolumeAttachmentView {
    const RESOURCE: Resource = Resource::of::<storage::v1::VolumeAttachment>();

    /// It is only ever created and deleted.
    fn is_dormant(&self, _: &Meta) -> bool {
        true
    }
}

impl View for CsiDriverView {
    const RESOURCE: Resource = Resource::of::<storage::v1::CSIDriver>();
}

impl View for VolumeAttributesClassView {
    const RESOURCE: Resource = Resource::of::<storage::v1::VolumeAttributesClass>();
}
