//! Somewhere for pods to run: the real scheduler, and nodes with stand-in kubelets. Claims get no volumes.

use std::process::Command;

use kcm_client::{Patch, Request};
use serde_json::{Value, json};

use crate::objects::{CLAIMS, NODES, name};
use crate::stand_in::StandIn;
use crate::{Api, Conduct, ControlPlane, Kubelet, Process, User, binary};

const VOLUME_PLUGINS: [&str; 4] = ["VolumeBinding", "VolumeZone", "VolumeRestrictions", "NodeVolumeLimits"];

/// Runs until dropped. Pods behave as [`Conduct::ByImage`] says.
pub struct Fleet {
    _scheduler: Process,
    _kubelet: Kubelet,
    _claims: StandIn,
}

impl Fleet {
    /// Starts with the nodes `node-0` and so on.
    pub fn start(plane: &ControlPlane, nodes: usize) -> Self {
        let api = plane.admin();
        (0..nodes).for_each(|number| Self::add_node(&api, &format!("node-{number}"), json!({}), json!([])));
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": plane.kubeconfig(User::Scheduler), "qps": 10_000, "burst": 10_000},
            "leaderElection": {"leaderElect": false},
            "profiles": [{"plugins": {"multiPoint": {"disabled": VOLUME_PLUGINS.map(|name| json!({"name": name}))}}}],
        });
        let mut scheduler = Command::new(binary("kube-scheduler"));
        scheduler
            .arg("--secure-port=0")
            .arg("--config")
            .arg(plane.write("scheduler.json", &config.to_string()));
        Self {
            _scheduler: Process::start(&mut scheduler),
            _kubelet: Kubelet::start(&api, "", Conduct::ByImage),
            _claims: StandIn::start(&api, CLAIMS.collection(""), let_go),
        }
    }

    /// Adds a ready node with room for any number of pods.
    pub fn add_node(api: &Api, name: &str, mut labels: Value, taints: Value) {
        (labels["kubernetes.io/hostname"], labels["kubernetes.io/os"]) = (name.into(), "linux".into());
        let room = json!({"cpu": "10k", "memory": "10Ti", "ephemeral-storage": "10Ti", "pods": "10k"});
        let status = json!({"capacity": room, "conditions": [{"type": "Ready", "status": "True"}]});
        api.create(&NODES, "", &json!({"metadata": {"name": name, "labels": labels}, "status": status}));
        // The server adds a taint, which no controller here takes away.
        api.patch(&NODES, "", name, json!({"spec": {"taints": taints}}));
    }
}

/// Takes the server's protection off a deleted claim.
pub(crate) fn let_go(claim: &Value) -> Vec<Request> {
    let metadata = &claim["metadata"];
    let path = CLAIMS.object(metadata["namespace"].as_str().unwrap_or_default(), name(claim));
    let patch = Patch::Merge(
        json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": null}}),
    );
    Vec::from_iter(metadata["deletionTimestamp"].is_string().then(|| Request::patch(path, &patch)))
}
