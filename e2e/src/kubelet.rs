//! A stand-in for the kubelets, and if need be the scheduler. It reports on pods and runs nothing.

use kcm_client::{Patch, Request};
use serde_json::{Value, json};

use crate::Api;
use crate::objects::{PODS, ago, ended_status, name, running_status};
use crate::stand_in::StandIn;

/// While a pod has this annotation, it does not finish terminating.
pub const LINGER: &str = "example.com/linger";

/// What becomes of a new pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conduct {
    /// It is running and ready at once.
    Run,
    /// It fails, as on a node without room for it.
    Reject,
    /// A real scheduler binds it, and the tag of its image says what it does: `unready…`, `rejected`, `exit-<code>`,
    /// or else run. When it is deleted it fails before it goes.
    ByImage,
}

/// Serves the pods of one namespace until dropped.
pub struct Kubelet {
    _pods: StandIn,
}

impl Kubelet {
    /// Starts serving `namespace`, or every namespace if it is empty.
    pub fn start(api: &Api, namespace: &str, conduct: Conduct) -> Self {
        Self {
            _pods: StandIn::start(api, PODS.collection(namespace), move |pod| {
                Vec::from_iter(next_step(pod, conduct))
            }),
        }
    }
}

pub(crate) fn next_step(pod: &Value, conduct: Conduct) -> Option<Request> {
    let (metadata, spec, phase) = (&pod["metadata"], &pod["spec"], pod["status"]["phase"].as_str()?);
    let path = PODS.object(metadata["namespace"].as_str()?, name(pod));
    let report = |status: Value| {
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
        Request::patch(path.clone().join("status"), &Patch::Merge(patch))
    };
    if let Some(grace) = metadata["deletionGracePeriodSeconds"].as_i64() {
        let removal = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        return match phase {
            _ if metadata["annotations"][LINGER].is_string() => None,
            "Pending" | "Running" if conduct == Conduct::ByImage => Some(report(ended_status(spec, 137))),
            _ => (grace > 0).then(|| Request::delete_with(path.clone(), &removal)),
        };
    }
    if spec["nodeName"].is_null() {
        let binding =
            json!({"metadata": {"name": name(pod)}, "target": {"kind": "Node", "name": "stand-in"}});
        return (conduct != Conduct::ByImage)
            .then(|| Request::create(path.clone().join("binding"), &binding));
    }
    let tag = match conduct {
        Conduct::Run => "",
        Conduct::Reject => "rejected",
        Conduct::ByImage => spec["containers"][0]["image"].as_str()?.rsplit(':').next()?,
    };
    (phase == "Pending").then(|| report(first_status(spec, tag)))
}

fn first_status(spec: &Value, tag: &str) -> Value {
    if let Some(code) = tag.strip_prefix("exit-").and_then(|code| code.parse().ok()) {
        return ended_status(spec, code);
    }
    let mut status = running_status(spec, &ago(0));
    if tag.starts_with("unready") {
        status["conditions"] = json!([{"type": "Ready", "status": "False", "lastTransitionTime": ago(0)}]);
    }
    if tag == "rejected" {
        json!({"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: no room"})
    } else {
        status
    }
}
