//! ResourceClaims, which ask for devices.

use compact_str::CompactString;
use k8s_openapi::api::resource::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::Annotated;

/// The most devices that one claim can be given.
const MOST_DEVICES: usize = 32;

/// A cached ResourceClaim.
pub type ResourceClaim = Document<ResourceClaimView>;

impl View for ResourceClaimView {
    const RESOURCE: Resource = Resource::of::<v1::ResourceClaim>();
}

/// The parsed part of a [`ResourceClaim`].
#[derive(Deserialize)]
pub struct ResourceClaimView {
    #[serde(default)]
    spec: Spec,
    /// The annotations.
    pub metadata: Annotated,
    /// `status`
    #[serde(default)]
    pub status: ResourceClaimStatus,
}

/// Who has a [`ResourceClaim`].
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceClaimStatus {
    /// Set once it has devices.
    pub allocation: Option<IgnoredAny>,
    /// `reservedFor`
    pub reserved_for: Vec<Consumer>,
}

/// What a [`ResourceClaim`] is reserved for.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "these are the API's fields")]
pub struct Consumer {
    pub api_group: CompactString,
    pub resource: CompactString,
    pub name: CompactString,
    pub uid: CompactString,
}

/// A cached ResourceClaimTemplate.
pub type ResourceClaimTemplate = Document<ResourceClaimTemplateView>;

/// Nothing of a [`ResourceClaimTemplate`] is parsed.
#[derive(Deserialize)]
pub struct ResourceClaimTemplateView {}

impl View for ResourceClaimTemplateView {
    const RESOURCE: Resource = Resource::of::<v1::ResourceClaimTemplate>();
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    devices: Devices,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Devices {
    requests: Option<Vec<Request>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    exactly: Option<Choice>,
    first_available: Vec<Choice>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Choice {
    device_class_name: CompactString,
    allocation_mode: CompactString,
    count: usize,
    admin_access: bool,
}

impl ResourceClaimView {
    /// Whether it asks for a device regardless of who else has it.
    pub fn has_admin_access(&self) -> bool {
        self.spec
            .devices
            .requests
            .iter()
            .flatten()
            .flat_map(|request| &request.exactly)
            .any(|own| own.admin_access)
    }

    /// The most devices of a class that the claim could come to hold.
    pub fn most_devices(&self, class: &str) -> usize {
        let devices = |choice: &Choice| match choice.allocation_mode.as_str() {
            "ExactCount" => choice.count,
            "All" => MOST_DEVICES,
            _ => 0,
        };
        let worst = |request: &Request| {
            let choices = request.exactly.iter().chain(&request.first_available);
            choices.filter(|choice| choice.device_class_name == class).map(devices).max()
        };
        self.spec.devices.requests.iter().flatten().filter_map(worst).fold(0, usize::saturating_add)
    }
}
