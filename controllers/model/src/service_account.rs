//! ServiceAccounts.

use compact_str::CompactString;
use k8s_openapi::api::core::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::Deserialize;

/// A cached ServiceAccount.
pub type ServiceAccount = Document<ServiceAccountView>;

impl View for ServiceAccountView {
    const RESOURCE: Resource = Resource::of::<v1::ServiceAccount>();
}

/// The parsed part of a [`ServiceAccount`].
#[derive(Deserialize)]
pub struct ServiceAccountView {
    #[serde(default)]
    secrets: Vec<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    #[serde(default)]
    name: CompactString,
}

impl ServiceAccountView {
    /// Whether `secrets` has an entry of this name.
    pub fn lists_secret(&self, name: &str) -> bool {
        self.secrets.iter().any(|secret| secret.name == name)
    }
}
