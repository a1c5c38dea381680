//! Every change that etcd has stored, cut down to what the audit reads.

use kcm_client::EventType;
use kcm_e2e::ControlPlane;
use kcm_e2e::objects::{
    self, CLAIMS, CONFIG_MAPS, NAMESPACES, NODES, PODS, RCS, SERVICES, SLICES, VOLUMES, is_live, name, text,
};
use kcm_e2e::workloads::{
    CRON_JOBS, DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, REVISIONS, STATEFUL_SETS, app, claim_templates,
    job, merged,
};
use serde_json::{Value, json};

/// The name of the objects that mark the end.
const END: &str = "end";

/// One state of one object.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub version: u64,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub owners: Vec<String>,
    pub is_gone: bool,
    pub is_terminating: bool,
    /// Whether it waits for its dependents to go first.
    pub is_in_foreground: bool,
    /// For a pod, whether it counts towards its owner's size.
    pub is_live: bool,
    /// Its replicas, or its parallelism.
    pub size: u64,
    pub generation: u64,
    pub observed_generation: u64,
    /// What no other may have at the same time: a node's range, a daemon's node, or a volume's claim.
    pub tie: String,
    /// A node that is tainted to evict, or a volume that is released.
    pub is_given_up: bool,
}

fn state(kind: &str, event: EventType, object: &Value) -> State {
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let daemons_node = "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms/0/matchFields/0/values/0";
    let tie = ["/podCIDR", "/claimRef/uid", daemons_node].into_iter().find_map(|path| spec.pointer(path));
    State {
        version: text(&metadata["resourceVersion"]).parse().expect("no version"),
        kind: kind.to_owned(),
        namespace: text(&metadata["namespace"]),
        name: name(object).to_owned(),
        uid: text(&metadata["uid"]),
        owners: each(&metadata["ownerReferences"]).iter().map(|owner| text(&owner["uid"])).collect(),
        is_gone: event == EventType::Deleted,
        is_terminating: metadata["deletionTimestamp"].is_string(),
        is_in_foreground: each(&metadata["finalizers"]).contains(&"foregroundDeletion".into()),
        is_live: is_live(object),
        size: spec["replicas"].as_u64().or(spec["parallelism"].as_u64()).unwrap_or_default(),
        generation: metadata["generation"].as_u64().unwrap_or_default(),
        observed_generation: object["status"]["observedGeneration"].as_u64().unwrap_or_default(),
        tie: tie.map(text).unwrap_or_default(),
        is_given_up: object["status"]["phase"] == "Released"
            || each(&spec["taints"]).iter().any(|taint| taint["effect"] == "NoExecute"),
    }
}

/// A valid object of each kind.
fn marker(kind: &str) -> Value {
    match kind {
        "Pod" => objects::pod(END, END),
        "ReplicationController" => objects::rc(END, 0),
        "ReplicaSet" | "Deployment" | "StatefulSet" | "DaemonSet" => app(END, "0", json!({})),
        "ControllerRevision" => json!({"data": {}}),
        "Job" => job(END, "0", json!({})),
        "CronJob" => json!({"spec": {"schedule": "@yearly", "jobTemplate": job(END, "0", json!({}))}}),
        "Service" => json!({"spec": {"clusterIP": "None"}}),
        "EndpointSlice" => json!({"addressType": "IPv4"}),
        "PersistentVolumeClaim" => claim_templates()[0].take(),
        "PersistentVolume" => {
            json!({"spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1"}, "hostPath": {"path": "/"}}})
        }
        _ => json!({}),
    }
}

/// In the order in which they happened. Nothing else may be writing.
pub fn read(plane: &ControlPlane) -> Vec<State> {
    plane.kill_api_server();
    plane.start_api_server_with(&["--watch-cache=false"]);
    let (api, mut history) = (plane.admin(), Vec::new());
    let kinds = [
        NAMESPACES,
        NODES,
        PODS,
        RCS,
        REPLICA_SETS,
        DEPLOYMENTS,
        STATEFUL_SETS,
        DAEMON_SETS,
        REVISIONS,
        JOBS,
        CRON_JOBS,
        CONFIG_MAPS,
        SERVICES,
        SLICES,
        CLAIMS,
        VOLUMES,
    ];
    for kind in kinds {
        let namespace = if [NAMESPACES, NODES, VOLUMES].contains(&kind) { "" } else { "default" };
        api.create(&kind, namespace, &merged(marker(&kind.kind), json!({"metadata": {"name": END}})));
        let events = api.watch_after(&kind, "", 1).take_while(|(_, object)| name(object) != END);
        history.extend(events.map(|(event, object)| state(&kind.kind, event, &object)));
    }
    history.sort_by_key(|state| state.version);
    history
}
