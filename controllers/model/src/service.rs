//! Services.

use compact_str::CompactString;
use k8s_openapi::api::core::v1;
use kcm_client::Resource;
use kcm_informer::{Document, Labels, View};
use serde::Deserialize;

use crate::endpoints::AddressType;
use crate::{Annotated, Pod, Selecting, Selector};

/// A cached Service.
pub type Service = Document<ServiceView>;

impl View for ServiceView {
    const RESOURCE: Resource = Resource::of::<v1::Service>();
}

/// The parsed part of a [`Service`].
#[derive(Deserialize)]
#[serde(from = "Wire")]
pub struct ServiceView {
    /// Whether its type is `LoadBalancer`.
    pub is_load_balancer: bool,
    /// How many node ports it takes.
    pub node_ports: usize,
    /// Whether it has a selector and is no alias, so that its endpoints are made from pods.
    pub selects_pods: bool,
    /// Whether it has a selector.
    pub has_selector: bool,
    selector: Selector,
    /// `spec.ports`
    pub ports: Vec<ServicePort>,
    /// `spec.ipFamilies`, which is empty only for an alias.
    pub families: Vec<AddressType>,
    /// Whether it has no cluster IP.
    pub is_headless: bool,
    /// `spec.publishNotReadyAddresses`
    pub publishes_unready: bool,
    /// `spec.trafficDistribution`
    pub distribution: CompactString,
    /// Whether an annotation asks for hints in proportion to the size of each zone.
    pub wants_balance: bool,
}

/// One port of a Service.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    /// Empty for a single port.
    pub name: CompactString,
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: CompactString,
    /// `appProtocol`
    pub app_protocol: Option<CompactString>,
    target_port: Option<Target>,
    node_port: u16,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Target {
    Number(i32),
    Name(CompactString),
}

impl ServicePort {
    /// The port of a pod that this one leads to.
    pub fn on(&self, pod: &Pod) -> Option<i32> {
        match self.target_port.as_ref()? {
            Target::Number(number) => Some(*number),
            Target::Name(name) => pod.traits.port(name, &self.protocol),
        }
    }
}

impl Selecting for ServiceView {
    fn selector(&self) -> &Selector {
        &self.selector
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Annotated,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    r#type: String,
    ports: Vec<ServicePort>,
    allocate_load_balancer_node_ports: Option<bool>,
    selector: Labels,
    ip_families: Vec<AddressType>,
    #[serde(rename = "clusterIP")]
    cluster_ip: CompactString,
    publish_not_ready_addresses: bool,
    traffic_distribution: CompactString,
}

impl From<Wire> for ServiceView {
    fn from(Wire { metadata, spec }: Wire) -> Self {
        let node_ports = match (spec.r#type.as_str(), spec.allocate_load_balancer_node_ports) {
            ("LoadBalancer", Some(false)) => spec.ports.iter().filter(|port| port.node_port != 0).count(),
            ("LoadBalancer" | "NodePort", _) => spec.ports.len(),
            _ => 0,
        };
        let modes = ["service.kubernetes.io/topology-aware-hints", "service.kubernetes.io/topology-mode"];
        let mode = modes.into_iter().find_map(|key| metadata.annotations.get(key));
        let selects_pods = !spec.selector.is_empty() && spec.r#type != "ExternalName";
        Self {
            is_load_balancer: spec.r#type == "LoadBalancer",
            node_ports,
            selects_pods,
            has_selector: !spec.selector.is_empty(),
            selector: if selects_pods { spec.selector.into() } else { Selector::nothing() },
            ports: spec.ports,
            families: spec.ip_families,
            is_headless: matches!(spec.cluster_ip.as_str(), "" | "None"),
            publishes_unready: spec.publish_not_ready_addresses,
            distribution: spec.traffic_distribution,
            wants_balance: matches!(mode, Some("Auto" | "auto")),
        }
    }
}
