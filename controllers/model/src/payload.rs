//! Secrets and ConfigMaps with their data. Cache these only through a scoped informer.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::Deserialize;

/// A cached Secret.
pub type Secret = Document<SecretView>;
/// A cached ConfigMap.
pub type ConfigMap = Document<ConfigMapView>;

/// The parsed part of a [`Secret`]. It is not `Debug`, so that it cannot reach a log.
#[derive(Deserialize)]
pub struct SecretView {
    #[serde(default)]
    data: BTreeMap<String, ByteString>,
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(default)]
    annotations: TokenAccount,
}

/// The service account that a token Secret is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(default)]
pub struct TokenAccount {
    /// Its name, in the Secret's namespace.
    #[serde(rename = "kubernetes.io/service-account.name")]
    pub name: String,
    /// Its UID. Empty means whichever account has the name.
    #[serde(rename = "kubernetes.io/service-account.uid")]
    pub uid: String,
}

impl SecretView {
    /// The value under `key`; empty if there is none.
    pub fn get(&self, key: &str) -> &[u8] {
        self.data.get(key).map_or(&[], |value| &value.0)
    }

    /// What the annotations say of its service account.
    pub fn account(&self) -> &TokenAccount {
        &self.metadata.annotations
    }
}

impl View for SecretView {
    const RESOURCE: Resource = Resource::of::<v1::Secret>();
}

/// The parsed part of a [`ConfigMap`].
#[derive(Deserialize)]
pub struct ConfigMapView {
    /// `data`
    #[serde(default)]
    pub data: BTreeMap<String, String>,
}

impl View for ConfigMapView {
    const RESOURCE: Resource = Resource::of::<v1::ConfigMap>();
}
