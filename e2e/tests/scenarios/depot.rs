//! A namespace for a scenario about volumes. What has no namespace is named after it.

use std::ops::Deref;
use std::sync::Weak;

use kcm_client::Resource;
use kcm_e2e::objects::{ATTACHMENTS, CLAIMS, NODES, PODS, STORAGE_CLASSES, VOLUMES, name, text};
use kcm_e2e::workloads::merged;
use kcm_e2e::{wait_eq, wait_for};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::estate::{Estate, HOLD, Plot, share};

pub const FLAGS: [&str; 2] = [
    "--controllers=persistentvolume-binder,attachdetach,persistentvolume-expander,ephemeral-volume,pvc-protection,pv-protection,\
     volumeattributesclass-protection-controller,resourceclaim-controller",
    "--pvclaimbinder-sync-period=1s",
];
pub const DRIVER: &str = kcm_e2e::CsiDriver::NAME;

pub struct Depot(pub Plot);

impl Deref for Depot {
    type Target = Plot;

    fn deref(&self) -> &Plot {
        &self.0
    }
}

impl Depot {
    pub fn shared() -> Self {
        static SHARED: Mutex<Weak<Estate>> = Mutex::new(Weak::new());
        Self(share(&SHARED, || Self::own().estate.clone()).plot())
    }

    /// In a cluster of its own.
    pub fn own() -> Self {
        let depot = Self(Estate::prepare().plot());
        depot.estate.start_manager(&FLAGS);
        depot
    }

    pub fn named(&self, name: &str) -> String {
        format!("{}-{name}", self.name)
    }

    /// Creates an object without a namespace.
    pub fn add_global(&self, resource: &Resource, name: &str, more: Value) -> Value {
        self.estate.api.create(resource, "", &merged(json!({"metadata": {"name": self.named(name)}}), more))
    }

    pub fn global(&self, resource: &Resource, name: &str) -> Value {
        self.estate.api.find(resource, "", &self.named(name)).unwrap_or_default()
    }

    pub fn add_class(&self, name: &str, more: Value) {
        self.add_global(&STORAGE_CLASSES, name, merged(json!({"provisioner": DRIVER}), more));
    }

    /// Unless `more` says otherwise, claims and volumes are of the class `main` and have 1Gi for one node.
    pub fn add_volume(&self, name: &str, more: Value) {
        let csi = json!({"driver": DRIVER, "volumeHandle": self.named(name)});
        let spec = json!({"storageClassName": self.named("main"), "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": csi});
        self.add_global(&VOLUMES, name, merged(json!({"spec": spec}), more));
    }

    pub fn claim_spec(&self) -> Value {
        json!({"storageClassName": self.named("main"), "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
    }

    pub fn add_claim(&self, name: &str, more: Value) -> Value {
        self.create(&CLAIMS, &merged(json!({"metadata": {"name": name}, "spec": self.claim_spec()}), more))
    }

    /// A claim and a volume of one name, bound. `volume` has more of the volume's spec.
    pub fn add_bound(&self, name: &str, volume: Value) {
        self.add_volume(
            name,
            json!({"spec": merged(json!({"claimRef": {"namespace": self.name, "name": name}}), volume)}),
        );
        self.add_claim(name, json!({}));
        self.await_claim(name, &format!("Bound {name}"));
    }

    /// Its phase and its volume.
    pub fn claim_state(&self, name: &str) -> String {
        let claim = self.find(&CLAIMS, name).unwrap_or_default();
        let volume = claim["spec"]["volumeName"].as_str().unwrap_or_default().replace(&self.named(""), "");
        format!("{} {volume}", text(&claim["status"]["phase"])).trim_end().to_owned()
    }

    #[track_caller]
    pub fn await_claim(&self, name: &str, expected: &str) {
        wait_eq(|| self.claim_state(name), expected);
    }

    #[track_caller]
    pub fn await_volume(&self, name: &str, phase: &str) {
        wait_eq(|| self.global(&VOLUMES, name)["status"]["phase"].take(), phase);
    }

    /// A ready node whose kubelet leaves attaching to the manager, and knows of migration.
    pub fn add_host(&self, name: &str) {
        let metadata =
            json!({"annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}});
        self.add_global(
            &NODES,
            name,
            json!({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
        );
        let plugins = ["aws-ebs", "azure-disk", "cinder", "gce-pd", "portworx-volume", "vsphere-volume"]
            .map(|name| format!("kubernetes.io/{name}"));
        let metadata =
            json!({"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": plugins.join(",")}});
        self.add_global(
            &Resource::new("storage.k8s.io/v1", "CSINode", "csinodes"),
            name,
            json!({"metadata": metadata, "spec": {"drivers": []}}),
        );
    }

    pub fn add_pod(&self, name: &str, node: Option<&str>, spec: Value) -> Value {
        let base = json!({"nodeName": node.map(|node| self.named(node)), "containers": [{"name": "a", "image": "a"}]});
        self.create(&PODS, &json!({"metadata": {"name": name}, "spec": merged(base, spec)}))
    }

    pub fn add_user(&self, name: &str, node: &str, claim: &str) {
        self.add_pod(
            name,
            Some(node),
            json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}),
        );
    }

    pub fn remove_pod(&self, name: &str) {
        self.estate.api.delete(&PODS, &self.name, name);
    }

    pub fn attachments(&self, node: &str) -> Vec<Value> {
        self.estate
            .api
            .list(&ATTACHMENTS, "")
            .into_iter()
            .filter(|attachment| attachment["spec"]["nodeName"] == self.named(node))
            .collect()
    }

    /// Plays the driver for the one attachment of a node, and returns that.
    #[track_caller]
    pub fn attach(&self, node: &str) -> Value {
        let attachment = wait_for("an attachment", || self.attachments(node).pop());
        self.estate.api.patch(
            &ATTACHMENTS,
            "",
            name(&attachment),
            json!({"metadata": {"finalizers": [HOLD]}}),
        );
        self.estate.set_status(
            &ATTACHMENTS,
            "",
            name(&attachment),
            json!({"attached": true, "attachError": null}),
        );
        attachment
    }

    /// Waits until it is to be detached, and then lets it go.
    #[track_caller]
    pub fn detach(&self, node: &str) {
        let attachment = wait_for("a deletion", || {
            self.attachments(node).pop().filter(|own| own["metadata"]["deletionTimestamp"].is_string())
        });
        assert_eq!(self.listed(node), [""; 0]);
        self.estate.api.patch(&ATTACHMENTS, "", name(&attachment), json!({"metadata": {"finalizers": null}}));
    }

    /// `status.volumesAttached`, sorted.
    pub fn listed(&self, node: &str) -> Vec<String> {
        let listed = self.global(&NODES, node)["status"]["volumesAttached"].take();
        let mut names =
            Vec::from_iter(listed.as_array().into_iter().flatten().map(|volume| text(&volume["name"])));
        names.sort();
        names
    }

    /// The name of one of our volumes in a node's status.
    pub fn disk(&self, volume: &str) -> String {
        format!("kubernetes.io/csi/{DRIVER}^{}", self.named(volume))
    }

    pub fn set_mounted(&self, node: &str, volumes: &[&str]) {
        self.estate.set_status(
            &NODES,
            "",
            &self.named(node),
            json!({"volumesInUse": Vec::from_iter(volumes.iter().map(|volume| self.disk(volume)))}),
        );
    }
}
