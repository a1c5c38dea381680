//! Deployments, StatefulSets and DaemonSets, as one kind of thing.

use std::sync::Arc;

use kcm_client::{DecodeError, Resource};
use kcm_informer::{Cached, Change, Document, Index, Indexed, Informer, Meta, ObjectKey, Typed, View};
use kcm_model::{Annotated, DaemonSet, Deployment, Placement, StatefulSet};
use serde::Deserialize;

use super::Key;
use super::vpa::Target;

/// What the butler reads of a workload.
#[derive(Deserialize)]
pub(super) struct Workload {
    metadata: Annotated,
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    replicas: Option<u32>,
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    spec: PodSpec,
}

#[derive(Deserialize)]
struct PodSpec {
    containers: Vec<Container>,
    #[serde(flatten)]
    placement: Placement,
}

#[derive(Deserialize)]
struct Container {
    name: String,
}

impl Workload {
    /// The value of one of the butler's annotations.
    pub fn choice(&self, name: &str) -> Option<&str> {
        self.metadata.annotations.get(&format!("vpa-butler.cloud.sap/{name}"))
    }

    /// `None` for a DaemonSet.
    pub fn replicas(&self) -> Option<u32> {
        self.spec.replicas
    }

    pub fn placement(&self) -> &Placement {
        &self.spec.template.spec.placement
    }

    pub fn containers(&self) -> Vec<&str> {
        self.spec.template.spec.containers.iter().map(|container| container.name.as_str()).collect()
    }
}

/// The cache of one of those kinds.
pub(super) trait Kind: Send + Sync {
    fn resource(&self) -> &Resource;
    fn get(&self, key: &ObjectKey) -> Result<Option<(Meta, Workload)>, DecodeError>;
    fn all(&self) -> Vec<Target>;
    fn owned_by(&self, owner: &Target) -> Vec<Target>;
}

struct ByOwner;

impl<T: Cached> Index<T> for ByOwner {
    type Value = Target;

    fn values(object: &T) -> impl Iterator<Item = Target> {
        object.meta().owners.iter().map(|owner| Target::beside(object.meta(), &owner.kind, &owner.name))
    }
}

struct Cache<T> {
    informer: Informer<T>,
    by_owner: Indexed<T, ByOwner>,
}

impl<V: View> Kind for Cache<Document<V>> {
    fn resource(&self) -> &Resource {
        self.informer.resource()
    }

    fn get(&self, key: &ObjectKey) -> Result<Option<(Meta, Workload)>, DecodeError> {
        self.informer.get(key).map(|object| Ok((object.meta().clone(), object.parse()?))).transpose()
    }

    fn all(&self) -> Vec<Target> {
        self.informer.list().iter().map(target_of).collect()
    }

    fn owned_by(&self, owner: &Target) -> Vec<Target> {
        self.by_owner.get(owner).iter().map(target_of).collect()
    }
}

#[derive(Clone)]
pub(super) struct Workloads([Arc<dyn Kind>; 3]);

impl Workloads {
    pub fn new(
        deployments: &Informer<Deployment>,
        stateful_sets: &Informer<StatefulSet>,
        daemon_sets: &Informer<DaemonSet>,
    ) -> Self {
        fn kind<V: View>(informer: &Informer<Document<V>>) -> Arc<dyn Kind> {
            Arc::new(Cache { informer: informer.clone(), by_owner: informer.index() })
        }
        Self([kind(deployments), kind(stateful_sets), kind(daemon_sets)])
    }

    pub fn kind(&self, name: &str) -> Option<&dyn Kind> {
        self.0.iter().map(Arc::as_ref).find(|kind| kind.resource().kind == name)
    }

    pub fn all(&self) -> Vec<Target> {
        self.0.iter().flat_map(|kind| kind.all()).collect()
    }

    pub fn owned_by(&self, owner: &Target) -> Vec<Target> {
        self.0.iter().flat_map(|kind| kind.owned_by(owner)).collect()
    }
}

fn target_of<T: Typed>(workload: &Arc<T>) -> Target {
    Target { kind: T::RESOURCE.kind.to_string(), key: workload.meta().key.clone() }
}

pub(super) fn key_of<T: Typed>(change: &Change<T>) -> Option<Key> {
    Some(Key::Workload(target_of(change.object())))
}
