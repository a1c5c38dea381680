//! Resources and sample objects.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::rbac::v1 as rbac;
use kcm_client::{Patch, Request, Resource};
use serde_json::{Value, json};

/// Pods.
pub const PODS: Resource = Resource::of::<core::Pod>();
/// ReplicationControllers.
pub const RCS: Resource = Resource::of::<core::ReplicationController>();
/// Events.
pub const EVENTS: Resource = Resource::of::<core::Event>();
/// Namespaces.
pub const NAMESPACES: Resource = Resource::of::<core::Namespace>();
/// ConfigMaps.
pub const CONFIG_MAPS: Resource = Resource::of::<core::ConfigMap>();
/// Services.
pub const SERVICES: Resource = Resource::of::<core::Service>();
/// Endpoints.
pub const ENDPOINTS: Resource = Resource::of::<core::Endpoints>();
/// EndpointSlices.
pub const SLICES: Resource = Resource::of::<k8s_openapi::api::discovery::v1::EndpointSlice>();
/// PersistentVolumes.
pub const VOLUMES: Resource = Resource::of::<core::PersistentVolume>();
/// StorageClasses.
pub const STORAGE_CLASSES: Resource = Resource::of::<k8s_openapi::api::storage::v1::StorageClass>();
/// VolumeAttachments.
pub const ATTACHMENTS: Resource = Resource::of::<k8s_openapi::api::storage::v1::VolumeAttachment>();
/// ServiceCIDRs.
pub const SERVICE_RANGES: Resource = Resource::of::<k8s_openapi::api::networking::v1::ServiceCIDR>();
/// ResourceClaims.
pub const DEVICE_CLAIMS: Resource = Resource::of::<k8s_openapi::api::resource::v1::ResourceClaim>();
/// ResourceClaimTemplates.
pub const DEVICE_TEMPLATES: Resource =
    Resource::of::<k8s_openapi::api::resource::v1::ResourceClaimTemplate>();
/// VolumeAttributesClasses.
pub const ATTRIBUTE_CLASSES: Resource =
    Resource::of::<k8s_openapi::api::storage::v1::VolumeAttributesClass>();
/// CertificateSigningRequests.
pub const SIGNING_REQUESTS: Resource =
    Resource::of::<k8s_openapi::api::certificates::v1::CertificateSigningRequest>();
/// ValidatingAdmissionPolicies.
pub const ADMISSION_POLICIES: Resource =
    Resource::of::<k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicy>();
/// Secrets.
pub const SECRETS: Resource = Resource::of::<core::Secret>();
/// ServiceAccounts.
pub const SERVICE_ACCOUNTS: Resource = Resource::of::<core::ServiceAccount>();
/// Nodes.
pub const NODES: Resource = Resource::of::<core::Node>();
/// PersistentVolumeClaims.
pub const CLAIMS: Resource = Resource::of::<core::PersistentVolumeClaim>();
/// ResourceQuotas.
pub const QUOTAS: Resource = Resource::of::<core::ResourceQuota>();
/// CustomResourceDefinitions.
pub const DEFINITIONS: Resource =
    Resource::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
/// Leases.
pub const LEASES: Resource = Resource::of::<k8s_openapi::api::coordination::v1::Lease>();
/// ClusterRoles.
pub const CLUSTER_ROLES: Resource = Resource::of::<rbac::ClusterRole>();
/// ClusterRoleBindings.
pub const CLUSTER_ROLE_BINDINGS: Resource = Resource::of::<rbac::ClusterRoleBinding>();

/// An object's name.
pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("an object without a name")
}

/// Whether a pod is neither deleted nor finished.
pub fn is_live(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && pod["status"]["phase"] != "Succeeded"
        && pod["status"]["phase"] != "Failed"
}

/// Whether it is live and ready.
pub fn is_ready(pod: &Value) -> bool {
    is_live(pod) && condition_of(pod, "Ready")["status"] == "True"
}

/// An object's condition of one type, or null.
pub fn condition_of(object: &Value, r#type: &str) -> Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == r#type).cloned().unwrap_or_default()
}

/// A string without its quotes; anything else as JSON.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The time `seconds` ago, as the API spells it.
pub fn ago(seconds: i64) -> String {
    format!("{:.0}", Timestamp::now() - jiff::SignedDuration::from_secs(seconds))
}

/// A ReplicationController that selects `app=<name>` and labels its pods `app=<name>,tier=fe`.
pub fn rc(name: &str, replicas: usize) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ReplicationController",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"app": name},
            "template": {"metadata": {"labels": {"app": name, "tier": "fe"}}, "spec": small_spec()},
        },
    })
}

/// A pod with no owner, labelled only `app=<app>`.
pub fn pod(name: &str, app: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"app": app}}, "spec": small_spec()})
}

fn small_spec() -> Value {
    json!({"containers": [{"name": "app", "image": "example.com/app:1"}]})
}

/// `metadata.ownerReferences` of a pod that `rc` controls.
pub fn controlled_by(rc: &Value) -> Value {
    let mut reference = reference(&RCS, rc);
    reference["controller"] = true.into();
    json!([reference])
}

/// An owner reference that blocks the foreground deletion of `owner`.
pub fn reference(resource: &Resource, owner: &Value) -> Value {
    json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "name": name(owner),
        "uid": owner["metadata"]["uid"],
        "blockOwnerDeletion": true,
    })
}

/// A reference to an owner that never was.
pub fn dangling(resource: &Resource) -> Value {
    reference(resource, &json!({"metadata": {"name": "absent", "uid": uuid::Uuid::new_v4().to_string()}}))
}

/// An object with nothing but a name and owners.
pub fn owned(resource: &Resource, name: &str, owners: &[&Value]) -> Value {
    json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name, "ownerReferences": owners}})
}

/// The custom resource `Widget` in a group.
pub fn widgets(group: &str) -> Resource {
    Resource { api_version: format!("{group}/v1").into(), ..Resource::new("", "Widget", "widgets") }
}

/// The definition of a namespaced custom resource at `v1`, whose objects may hold anything.
pub fn definition(resource: &Resource) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "metadata": {"name": resource.to_string()},
        "spec": {
            "group": resource.group(),
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "plural": resource.plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// Sets fields of a pod's status, as its kubelet would.
pub fn report_status(namespace: &str, pod: &str, status: Value) -> Request {
    Request::patch(PODS.object(namespace, pod).join("status"), &Patch::Merge(json!({"status": status})))
}

/// The full status of a pod with this spec that has been ready since `since`.
pub fn running_status(spec: &Value, since: &str) -> Value {
    let digest = || [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat();
    let container = |container: &Value| {
        json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": format!("example.com/image@sha256:{}", digest()),
            "containerID": format!("containerd://{}", digest()),
            "ready": true,
            "started": true,
            "restartCount": 0,
            "state": {"running": {"startedAt": since}},
            "resources": container["resources"],
            "allocatedResources": container["resources"]["requests"],
            "user": {"linux": {"uid": 1000, "gid": 1000, "supplementalGroups": [1000]}},
        })
    };
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|condition| json!({"type": condition, "status": "True", "lastTransitionTime": since}));
    let [a, b, ..] = uuid::Uuid::new_v4().into_bytes();
    let (host_ip, pod_ip) = (format!("192.0.2.{a}"), format!("10.244.{a}.{b}"));
    json!({
        "phase": "Running",
        "startTime": since,
        "conditions": conditions,
        "containerStatuses": spec["containers"].as_array().into_iter().flatten().map(container).collect::<Value>(),
        "hostIP": host_ip,
        "hostIPs": [{"ip": host_ip}],
        "podIP": pod_ip,
        "podIPs": [{"ip": pod_ip}],
    })
}

/// The status of a pod whose containers have all just ended with this code.
pub fn ended_status(spec: &Value, exit_code: i32) -> Value {
    let container = |container: &Value| {
        let state = json!({"terminated": {"exitCode": exit_code, "finishedAt": ago(0)}});
        json!({"name": container["name"], "image": container["image"], "imageID": "", "ready": false, "restartCount": 0, "state": state})
    };
    json!({
        "phase": if exit_code == 0 { "Succeeded" } else { "Failed" },
        "conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": ago(0)}],
        "containerStatuses": spec["containers"].as_array().into_iter().flatten().map(container).collect::<Value>(),
    })
}
