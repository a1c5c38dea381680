//! How many pods their owners ask for. Built-in owners come from the caches, others from their scale subresource.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, ensure};
use kcm_informer::{Cached, Discovery, Factory, Informer, ObjectKey, OwnerReference, Uid};
use kcm_model::{Deployment, Pod, ReplicaSet, ReplicationController, StatefulSet};
use kcm_runtime::{Builder, Result, Writer};

pub(super) struct Scales {
    controllers: Informer<ReplicationController>,
    replica_sets: Informer<ReplicaSet>,
    deployments: Informer<Deployment>,
    stateful_sets: Informer<StatefulSet>,
    discovery: Discovery,
}

impl Scales {
    pub fn new(factory: &Factory) -> Result<Self> {
        Ok(Self {
            controllers: factory.informer()?,
            replica_sets: factory.informer()?,
            deployments: factory.informer()?,
            stateful_sets: factory.informer()?,
            discovery: factory.discovery()?,
        })
    }

    pub fn declare<T: Cached>(&self, builder: Builder<T>) -> Builder<T> {
        builder
            .reads(&self.controllers)
            .reads(&self.replica_sets)
            .reads(&self.deployments)
            .reads(&self.stateful_sets)
            .discovers(&self.discovery)
    }

    /// Each owner counts once, and a Deployment in place of its ReplicaSets.
    pub fn total(&self, pods: &[Arc<Pod>], writer: &Writer<'_>) -> Result<u32> {
        let (mut asked, mut sizes) = (HashSet::new(), HashMap::new());
        for pod in pods {
            let Some(owner) = pod.meta.controller().filter(|owner| asked.insert(&owner.uid)) else {
                continue;
            };
            let namespace = &pod.meta.key.namespace;
            let found = match self.cached(namespace, owner) {
                None => self.read(namespace, owner, writer)?,
                cached => cached,
            };
            sizes.extend([
                found.with_context(|| format!("found no controllers for pod {:?}", pod.meta.key.name))?
            ]);
        }
        Ok(sizes.into_values().fold(0, u32::saturating_add).min(i32::MAX as u32))
    }

    fn cached(&self, namespace: &str, owner: &OwnerReference) -> Option<(Uid, u32)> {
        if let Some(set) = find(&self.replica_sets, namespace, owner) {
            return match set.meta().controller().filter(|parent| parent.kind == "Deployment") {
                Some(parent) => find(&self.deployments, namespace, parent)
                    .map(|parent| (parent.meta().uid.clone(), parent.spec.replicas)),
                None => Some((set.meta().uid.clone(), set.replicas)),
            };
        }
        let replicas = find(&self.controllers, namespace, owner).map(|controller| controller.replicas);
        let replicas =
            replicas.or_else(|| Some(find(&self.stateful_sets, namespace, owner)?.spec.replicas))?;
        Some((owner.uid.as_str().into(), replicas))
    }

    fn read(
        &self,
        namespace: &str,
        owner: &OwnerReference,
        writer: &Writer<'_>,
    ) -> Result<Option<(Uid, u32)>> {
        let (kinds, OwnerReference { api_version, kind, .. }) = (self.discovery.kinds(), owner);
        let api = kinds.catalog.map_to_preferred(api_version, kind);
        let api = api.with_context(|| format!("no matches for kind {kind:?} in version {api_version:?}"))?;
        ensure!(api.is_scalable, "{} does not implement the scale subresource", api.name);
        match writer.scale_of(
            &api.resource,
            &ObjectKey::new(if api.namespaced { namespace } else { "" }, &owner.name),
        ) {
            Ok(scale) => Ok((scale.uid == owner.uid).then(|| (scale.uid.into(), scale.wanted))),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

fn find<T: Cached>(informer: &Informer<T>, namespace: &str, owner: &OwnerReference) -> Option<Arc<T>> {
    informer.get(&ObjectKey::new(namespace, &owner.name)).filter(|found| *found.meta().uid == *owner.uid)
}
