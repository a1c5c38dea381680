//! InstanceSets, and a stand-in for the nodes that run their pods.

use kcm_client::{Patch, Request, Resource};
use serde_json::{Value, json};

use crate::objects::{CLAIMS, PODS, ago, name, running_status};
use crate::stand_in::StandIn;
use crate::{Api, Conduct, fleet, kubelet};

const API: &str = "workloads.kubeblocks.io/v1";
/// InstanceSets.
pub const SETS: Resource = Resource::new(API, "InstanceSet", "instancesets");
/// Instances.
pub const INSTANCES: Resource = Resource::new(API, "Instance", "instances");
/// The label that holds a pod's role.
pub const ROLE: &str = "kubeblocks.io/role";

/// What becomes of a new pod, or one with a new image.
#[derive(Clone, Copy)]
pub enum Start {
    /// It waits for the test.
    Never,
    /// It is ready at once, unless its first image has the tag `unready`. Then it gets the role for its name, if any.
    AtOnce(fn(&str) -> Option<&'static str>),
}

/// Binds pods, ends those that are deleted, and lets go of deleted claims, until dropped.
pub struct Hosts {
    _stand_ins: [StandIn; 2],
}

impl Hosts {
    /// Starts serving `namespace`.
    pub fn start(api: &Api, namespace: &str, start: Start) -> Self {
        let pods =
            StandIn::start(api, PODS.collection(namespace), move |pod| Vec::from_iter(next_step(pod, start)));
        Self { _stand_ins: [pods, StandIn::start(api, CLAIMS.collection(namespace), fleet::let_go)] }
    }
}

/// The status of a pod that runs its images, and whose agent is on this machine.
pub fn status_here(pod: &Value) -> Value {
    let mut status = running_status(&pod["spec"], &ago(0));
    (status["podIP"], status["podIPs"]) = ("127.0.0.1".into(), json!([{"ip": "127.0.0.1"}]));
    if pod["spec"]["containers"][0]["image"].as_str().is_some_and(|image| image.ends_with(":unready")) {
        status["conditions"] = json!([{"type": "Ready", "status": "False", "lastTransitionTime": ago(0)}]);
    }
    status
}

/// Whether the status has the images of the spec.
pub fn runs_its_images(pod: &Value) -> bool {
    let images = |list: &Value| {
        Vec::from_iter(list.as_array().into_iter().flatten().map(|entry| entry["image"].clone()))
    };
    images(&pod["spec"]["containers"]) == images(&pod["status"]["containerStatuses"])
}

fn next_step(pod: &Value, start: Start) -> Option<Request> {
    let metadata = &pod["metadata"];
    if metadata["deletionTimestamp"].is_string() || pod["spec"]["nodeName"].is_null() {
        return kubelet::next_step(pod, Conduct::Run);
    }
    let Start::AtOnce(role_for) = start else { return None };
    let path = PODS.object(metadata["namespace"].as_str()?, name(pod));
    let mut patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}});
    if !runs_its_images(pod) {
        patch["status"] = status_here(pod);
        return Some(Request::patch(path.join("status"), &Patch::Merge(patch)));
    }
    patch["metadata"]["labels"] =
        json!({ROLE: role_for(name(pod)).filter(|_| metadata["labels"][ROLE].is_null())?});
    Some(Request::patch(path, &Patch::Merge(patch)))
}
