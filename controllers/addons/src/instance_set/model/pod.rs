//! The pods of KubeBlocks, of which more is read than the shared pod cache holds.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1;
use kcm_client::{Accept, DecodeError, Encoded, Resource};
use kcm_informer::{Cached, Labels, Meta};
use kcm_model::{Annotated, Quantity};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::images::Image;
use super::{Texts, keys};

pub const PODS: Resource = Resource::of::<v1::Pod>();
pub const AGENT: &str = "kbagent";

/// How long a container may be in trouble before its pod counts as failed.
const FAILED_AFTER: SignedDuration = SignedDuration::from_secs(10);

pub struct Pod {
    pub meta: Meta,
    pub annotations: Labels,
    pub spec: PodSpec,
    status: Status,
}

/// Of a pod or a template.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub active_deadline_seconds: Option<i64>,
    pub tolerations: Vec<Value>,
    pub node_name: String,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub resources: Resources,
    pub ports: Vec<Port>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Resources {
    pub limits: Amounts,
    pub requests: Amounts,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Amounts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub container_port: u16,
    pub protocol: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    #[serde(rename = "podIP")]
    address: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    image: String,
    #[serde(rename = "imageID")]
    image_id: String,
    state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    waiting: Detail,
    terminated: Detail,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    message: String,
    exit_code: i32,
}

impl Cached for Pod {
    const ACCEPT: Accept = Accept::Json;

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Wire {
            metadata: Annotated,
            spec: PodSpec,
            status: Status,
        }
        let Wire { metadata, spec, status } = object.json()?;
        Ok(Self { meta: Meta::decode(object)?, annotations: metadata.annotations, spec, status })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Pod {
    pub fn label(&self, key: &str) -> &str {
        self.meta.labels.get(key).unwrap_or_default()
    }

    pub fn has_phase(&self) -> bool {
        !self.status.phase.is_empty()
    }

    pub fn is_pending(&self) -> bool {
        self.status.phase == "Pending"
    }

    pub fn is_ready(&self) -> bool {
        !self.meta.is_terminating() && self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    /// `None` unless it is ready, and zero once it is available.
    pub fn available_in(&self, min_ready_seconds: u32, now: Timestamp) -> Option<Duration> {
        let since = self.condition("Ready")?.last_transition_time;
        self.is_ready().then(|| kcm_model::time_to_available(since, min_ready_seconds, now))
    }

    /// Whether the kubelet has caught up with the images in the spec.
    pub fn runs_its_images(&self) -> bool {
        self.spec.containers.iter().all(|container| {
            let mut statuses =
                self.status.container_statuses.iter().filter(|status| status.name == container.name);
            statuses.all(|status| Image::of(&container.image).is_running_as(&status.image, &status.image_id))
        })
    }

    /// `None` unless it is in trouble, and zero once it counts as failed.
    pub fn failed_in(&self, now: Timestamp) -> Option<Duration> {
        if self.meta.is_terminating() || self.status.phase == "Failed" {
            return (!self.meta.is_terminating()).then_some(Duration::ZERO);
        }
        let is_in_trouble = |status: &ContainerStatus| {
            !status.state.waiting.message.is_empty() || status.state.terminated.exit_code != 0
        };
        let groups = [
            ("Initialized", &self.status.init_container_statuses),
            ("ContainersReady", &self.status.container_statuses),
        ];
        let (condition, _) = groups.into_iter().find(|(_, statuses)| statuses.iter().any(is_in_trouble))?;
        let lasted = now.duration_since(self.condition(condition)?.last_transition_time?);
        Some(Duration::try_from(FAILED_AFTER - lasted).unwrap_or_default())
    }

    /// The hash of each config as the pod has it.
    pub fn config_hashes(&self) -> Texts {
        self.annotations
            .get(keys::CONFIG_HASHES)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    pub fn mounts(&self, claim: &str) -> bool {
        self.spec
            .volumes
            .iter()
            .flat_map(|volume| &volume.persistent_volume_claim)
            .any(|source| source.claim_name == claim)
    }

    /// `None` without an agent, and then `None` while the pod has no address.
    pub fn agent(&self) -> Option<Option<SocketAddr>> {
        let agent = self.spec.containers.iter().find(|container| container.name == AGENT)?;
        let port = agent.ports.iter().find(|port| port.name == "http")?.container_port;
        Some(self.status.address.parse::<IpAddr>().ok().map(|address| (address, port).into()))
    }

    fn condition(&self, r#type: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == r#type)
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    pub fn pod(manifest: &Value) -> Pod {
        Pod::decode(&manifest.into()).unwrap()
    }

    #[test]
    fn trouble_becomes_failure_after_ten_seconds_and_init_containers_come_first() {
        let now: Timestamp = "2027-01-01T00:01:00Z".parse().unwrap();
        let conditions = json!([
            {"type": "Initialized", "lastTransitionTime": "2027-01-01T00:00:57Z"},
            {"type": "ContainersReady", "lastTransitionTime": "2027-01-01T00:00:00Z"},
        ]);
        let (stuck, crashed) =
            (json!({"waiting": {"message": "no image"}}), json!({"terminated": {"exitCode": 1}}));
        for (phase, init, main, expected) in [
            ("Failed", json!({}), json!({}), Some(0)),
            (
                "Running",
                json!({"terminated": {"exitCode": 0}}),
                json!({"waiting": {"reason": "Creating"}}),
                None,
            ),
            ("Running", json!({}), crashed.clone(), Some(0)),
            ("Pending", stuck, crashed, Some(7)),
        ] {
            let status = json!({
                "phase": phase,
                "conditions": conditions,
                "initContainerStatuses": [{"state": init}],
                "containerStatuses": [{"state": main}],
            });
            let left = pod(&json!({"metadata": {"name": "a"}, "status": status})).failed_in(now);
            assert_eq!(left.map(|left| left.as_secs()), expected, "{status}");
        }
    }

    #[test]
    fn an_ipv6_agent_gets_brackets() {
        let spec =
            json!({"containers": [{"name": "kbagent", "ports": [{"name": "http", "containerPort": 3501}]}]});
        let pod = pod(&json!({"metadata": {"name": "a"}, "spec": spec, "status": {"podIP": "fd00::1"}}));
        assert_eq!(pod.agent().flatten().unwrap().to_string(), "[fd00::1]:3501");
    }
}
