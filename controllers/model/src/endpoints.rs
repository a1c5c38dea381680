//! Endpoints and EndpointSlices. Their addresses stay JSON until a sync reads them.

use compact_str::CompactString;
use k8s_openapi::api::{core, discovery};
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::{Deserialize, Serialize};

use crate::{Annotated, or_default};

/// Cached Endpoints.
pub type Endpoints = Document<EndpointsView>;
/// A cached EndpointSlice.
pub type EndpointSlice = Document<EndpointSliceView>;

/// The parsed part of [`Endpoints`].
#[derive(Deserialize)]
pub struct EndpointsView {
    /// The annotations.
    pub metadata: Annotated,
}

/// The parsed part of an [`EndpointSlice`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointSliceView {
    /// `addressType`
    pub address_type: AddressType,
}

impl View for EndpointsView {
    const RESOURCE: Resource = Resource::of::<core::v1::Endpoints>();
}

impl View for EndpointSliceView {
    const RESOURCE: Resource = Resource::of::<discovery::v1::EndpointSlice>();
}

/// The family of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[expect(missing_docs, reason = "these are the API's names")]
pub enum AddressType {
    IPv4,
    IPv6,
    #[serde(other)]
    Other,
}

/// A port, in either kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "these are the API's fields")]
pub struct Port {
    pub name: CompactString,
    pub port: i32,
    pub protocol: CompactString,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app_protocol: Option<CompactString>,
}

/// What an address belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "these are the API's fields")]
pub struct Target {
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub api_version: CompactString,
    pub kind: CompactString,
    pub namespace: CompactString,
    pub name: CompactString,
    pub uid: CompactString,
}

/// One address of Endpoints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "these are the API's fields")]
pub struct Address {
    pub ip: CompactString,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<Target>,
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub hostname: CompactString,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<CompactString>,
}

/// Addresses that have the same ports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "these are the API's fields")]
pub struct Subset {
    pub addresses: Vec<Address>,
    pub not_ready_addresses: Vec<Address>,
    pub ports: Vec<Port>,
}

/// What [`Endpoints`] hold.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Subsets {
    /// `subsets`
    pub subsets: Vec<Subset>,
}

/// One entry of a slice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "these are the API's fields")]
pub struct Endpoint {
    pub addresses: Vec<CompactString>,
    pub conditions: Readiness,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_ref: Option<Target>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<CompactString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<CompactString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<CompactString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hints: Option<Hints>,
}

/// The conditions of an [`Endpoint`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[expect(missing_docs, reason = "these are the API's fields")]
pub struct Readiness {
    pub ready: Option<bool>,
    pub serving: Option<bool>,
    pub terminating: Option<bool>,
}

/// Whose traffic an [`Endpoint`] should get.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "these are the API's fields")]
pub struct Hints {
    pub for_zones: Vec<Named>,
    pub for_nodes: Vec<Named>,
}

/// A zone or a node.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Named {
    /// Its name.
    pub name: CompactString,
}

/// What an [`EndpointSlice`] holds.
#[derive(Default, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "these are the API's fields")]
pub struct SliceContent {
    pub metadata: Annotated,
    #[serde(deserialize_with = "or_default")]
    pub endpoints: Vec<Endpoint>,
    #[serde(deserialize_with = "or_default")]
    pub ports: Vec<Port>,
}
