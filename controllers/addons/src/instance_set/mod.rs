//! KubeBlocks' InstanceSet and Instance controllers.
//!
//! Goal: each name that a set wants has a pod of the right template and its claims, made directly or by an Instance,
//! which may be in another cluster. No claim is deleted unless the retention policy says so.
//!
//! `model/` reads objects, `planner/` decides names, revisions and order for both modes, `pods/` runs the pods of a
//! set or an Instance, and `sets/` and `instance.rs` are the reconcilers.

mod assistants;
mod children;
mod instance;
mod model;
mod parent;
mod planner;
mod pods;
mod roles;
mod sets;

pub use instance::controller as instance_controller;
use kcm_client::Client;
use kcm_informer::Factory;
use kcm_runtime::Clusters;
pub use roles::controller as roles_controller;
pub use sets::delegating::controller as delegating_controller;
pub use sets::direct::controller as direct_controller;

/// The name of these controllers' service account.
pub const COMPONENT: &str = "instance-set-controller";

/// What each of the controllers is built from.
pub struct Parts<'a> {
    /// The informers of the manager's own cluster.
    pub factory: &'a Factory,
    /// Writes to that cluster.
    pub client: &'a Client,
    /// Where Instances can be placed.
    pub clusters: &'a Clusters,
    /// What the operator has chosen.
    pub settings: Settings,
}

/// What the operator has chosen.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The namespaces to work in. Empty means all.
    pub namespaces: Vec<String>,
    /// What a change of CPU or memory does to a pod.
    pub resizing: Resizing,
    /// A larger map of revisions is compressed.
    pub max_plain_revisions: usize,
    /// For example `cluster.local`.
    pub cluster_domain: String,
    /// The image of KubeBlocks' own containers.
    pub tools_image: String,
}

/// What a change of CPU or memory does to a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resizing {
    /// It is replaced.
    Recreate,
    /// It is resized as it runs.
    InPlace,
    /// Nothing.
    Ignore,
}

impl Settings {
    fn manages(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|managed| managed == namespace)
    }
}
