//! ResourceClaims, which ask for devices.

use compact_str::CompactString;
use k8s_openapi::api::resource::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::Deserialize;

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
}

impl ResourceClaimView {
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
