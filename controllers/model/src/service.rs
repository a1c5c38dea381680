//! Services.

use k8s_openapi::api::core::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::Deserialize;

/// A cached Service.
pub type Service = Document<ServiceView>;

impl View for ServiceView {
    const RESOURCE: Resource = Resource::of::<v1::Service>();
}

/// The parsed part of a [`Service`].
#[derive(PartialEq, Deserialize)]
#[serde(from = "Wire")]
pub struct ServiceView {
    /// Whether its type is `LoadBalancer`.
    pub is_load_balancer: bool,
    /// How many node ports it takes.
    pub node_ports: usize,
}

#[derive(Deserialize)]
struct Wire {
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    r#type: String,
    ports: Vec<Port>,
    allocate_load_balancer_node_ports: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    node_port: u16,
}

impl From<Wire> for ServiceView {
    fn from(Wire { spec }: Wire) -> Self {
        let node_ports = match (spec.r#type.as_str(), spec.allocate_load_balancer_node_ports) {
            ("LoadBalancer", Some(false)) => spec.ports.iter().filter(|port| port.node_port != 0).count(),
            ("LoadBalancer" | "NodePort", _) => spec.ports.len(),
            _ => 0,
        };
        Self { is_load_balancer: spec.r#type == "LoadBalancer", node_ports }
    }
}
