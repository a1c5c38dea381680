//! A stand-in for a CSI driver with its provisioner and its attacher.

use kcm_client::{Patch, Request};
use serde_json::{Value, json};

use crate::Api;
use crate::objects::{ATTACHMENTS, CLAIMS, VOLUMES, name, text};
use crate::stand_in::StandIn;

/// Serves the whole cluster until dropped.
pub struct CsiDriver {
    _parts: [StandIn; 3],
}

impl CsiDriver {
    /// What a StorageClass calls it.
    pub const NAME: &str = "csi.example.com";

    /// Starts serving.
    pub fn start(api: &Api) -> Self {
        let parts = [(CLAIMS, provision as fn(&Value) -> _), (VOLUMES, delete), (ATTACHMENTS, attach)];
        Self {
            _parts: parts.map(|(resource, react)| {
                StandIn::start(api, resource.collection(""), move |object| Vec::from_iter(react(object)))
            }),
        }
    }
}

fn provision(claim: &Value) -> Option<Request> {
    let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
    let is_asked = metadata["annotations"]["volume.kubernetes.io/storage-provisioner"] == CsiDriver::NAME;
    let name = format!("pvc-{}", text(&metadata["uid"]));
    let volume = json!({
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": CsiDriver::NAME}},
        "spec": {
            "claimRef": {"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
            "storageClassName": spec["storageClassName"],
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": {"driver": CsiDriver::NAME, "volumeHandle": name},
        },
    });
    (is_asked && spec["volumeName"].is_null()).then(|| Request::create(VOLUMES.collection(""), &volume))
}

fn delete(volume: &Value) -> Option<Request> {
    let is_due = volume["status"]["phase"] == "Released" && volume["metadata"]["deletionTimestamp"].is_null();
    is_due.then(|| Request::delete_with(VOLUMES.object("", name(volume)), &json!({})))
}

fn attach(attachment: &Value) -> Option<Request> {
    let patch = Patch::Merge(json!({"status": {"attached": true}}));
    let path = ATTACHMENTS.object("", name(attachment)).join("status");
    (attachment["status"]["attached"] != true).then(|| Request::patch(path, &patch))
}
