//! PersistentVolumeClaims.

use compact_str::CompactString;
use k8s_openapi::api::core::v1;
use kcm_client::Resource;
use kcm_informer::{Document, Labels, View};
use serde::Deserialize;

use crate::{Annotated, Quantity};

/// Outranks the field, on claims and on volumes.
pub(crate) const CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// A cached PersistentVolumeClaim.
pub type PersistentVolumeClaim = Document<PersistentVolumeClaimView>;

impl View for PersistentVolumeClaimView {
    const RESOURCE: Resource = Resource::of::<v1::PersistentVolumeClaim>();
}

/// The parsed part of a [`PersistentVolumeClaim`].
#[derive(Deserialize)]
#[serde(from = "Wire")]
pub struct PersistentVolumeClaimView {
    /// Its storage class, or empty.
    pub class: CompactString,
    /// `spec.resources.requests.storage`
    pub requested: Quantity,
    /// `status.allocatedResources.storage`, which an expansion can leave above the request.
    pub allocated: Quantity,
    /// The VolumeAttributesClasses that it asks for, has, or is moving to.
    pub attribute_classes: Vec<CompactString>,
    /// Whether it names a storage class, if only the empty one.
    pub has_class: bool,
    /// `spec.volumeName`
    pub volume_name: CompactString,
    /// `status.phase`
    pub phase: CompactString,
    /// `status.capacity.storage`
    pub capacity: Quantity,
    /// `metadata.annotations`
    pub annotations: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Annotated,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    storage_class_name: Option<CompactString>,
    volume_name: CompactString,
    volume_attributes_class_name: CompactString,
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Storage,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Storage {
    pub storage: Quantity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: CompactString,
    capacity: Storage,
    allocated_resources: Storage,
    current_volume_attributes_class_name: CompactString,
    modify_volume_status: Modification,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Modification {
    target_volume_attributes_class_name: CompactString,
}

impl From<Wire> for PersistentVolumeClaimView {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let attribute_classes = [
            spec.volume_attributes_class_name,
            status.current_volume_attributes_class_name,
            status.modify_volume_status.target_volume_attributes_class_name,
        ];
        let class = metadata.annotations.get(CLASS).map(CompactString::from).or(spec.storage_class_name);
        Self {
            has_class: class.is_some(),
            class: class.unwrap_or_default(),
            volume_name: spec.volume_name,
            phase: status.phase,
            capacity: status.capacity.storage,
            annotations: metadata.annotations,
            requested: spec.resources.requests.storage,
            allocated: status.allocated_resources.storage,
            attribute_classes: attribute_classes.into_iter().filter(|name| !name.is_empty()).collect(),
        }
    }
}
