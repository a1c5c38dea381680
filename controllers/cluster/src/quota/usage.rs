//! Adds up what the objects of a namespace use.

use std::sync::Arc;
use std::time::Duration;

use compact_str::CompactString;
use jiff::{SignedDuration, Timestamp};
use kcm_informer::{ByNamespace, Cached, Factory, FormConflict, Indexed, Informer, Kind};
use kcm_model::{PersistentVolumeClaim, Pod, Quantity, Requirement, ResourceClaim, Service};

use super::measure::Measure;

/// The caches whose objects are measured by more than their number.
pub(super) struct Sources {
    pods: Indexed<Pod, ByNamespace>,
    services: Indexed<Service, ByNamespace>,
    volume_claims: Indexed<PersistentVolumeClaim, ByNamespace>,
    device_claims: Informer<ResourceClaim>,
}

/// The objects of one namespace that fall in a quota's scopes.
pub(super) struct Usage<'a> {
    namespace: &'a CompactString,
    /// With any scope, only pods and volume claims can count.
    is_scoped: bool,
    stored_pods: usize,
    live_pods: Vec<Arc<Pod>>,
    services: Vec<Arc<Service>>,
    volume_claims: Vec<Arc<PersistentVolumeClaim>>,
    device_claims: Vec<Arc<ResourceClaim>>,
}

impl Sources {
    pub fn new(factory: &Factory) -> Result<Self, FormConflict> {
        fn indexed<T: Cached>(informer: Informer<T>) -> Indexed<T, ByNamespace> {
            informer.index()
        }
        Ok(Self {
            pods: indexed(factory.informer()?),
            services: indexed(factory.informer()?),
            volume_claims: indexed(factory.informer()?),
            device_claims: factory.if_served()?,
        })
    }

    /// `kind` is the one that `measure` names. ResourceClaims may be served only at a version that we cannot read.
    pub fn can_measure(&self, measure: Measure<'_>, kind: &Kind) -> bool {
        kind.cache.is_following()
            && (!matches!(measure, Measure::Devices(_)) || self.device_claims.has_synced())
    }

    pub fn usage<'a>(
        &self,
        namespace: &'a CompactString,
        scopes: &[Requirement],
        now: Timestamp,
    ) -> Usage<'a> {
        let (mut pods, mut volume_claims) = (self.pods.get(namespace), self.volume_claims.get(namespace));
        pods.retain(|pod| scopes.iter().all(|scope| pod_is_in(scope, pod)));
        volume_claims.retain(|claim| scopes.iter().all(|scope| claim_is_in(scope, claim)));
        let stored_pods = pods.len();
        pods.retain(|pod| !pod.has_finished() && release_time(pod).is_none_or(|release| now <= release));
        Usage {
            namespace,
            is_scoped: !scopes.is_empty(),
            stored_pods,
            live_pods: pods,
            services: self.services.get(namespace),
            volume_claims,
            device_claims: self.device_claims.index::<ByNamespace>().get(namespace),
        }
    }
}

impl Usage<'_> {
    /// `kind` is the one that `measure` names.
    pub fn of(&self, measure: Measure<'_>, kind: &Kind) -> Quantity {
        let footprints = self.live_pods.iter().map(|pod| &pod.footprint);
        let claims = |class: Option<&str>| {
            let class = class.map(CompactString::from);
            self.volume_claims
                .iter()
                .filter(move |claim| class.as_ref().is_none_or(|class| claim.class == *class))
        };
        match measure {
            Measure::StoredPods => self.stored_pods.into(),
            Measure::LivePods => self.live_pods.len().into(),
            Measure::Requests(name) => footprints.map(|pod| pod.requests.get(name)).sum(),
            Measure::Limits(name) => footprints.map(|pod| pod.limits.get(name)).sum(),
            Measure::Claims(class) => claims(class).count().into(),
            Measure::Storage(class) => {
                claims(class).map(|claim| claim.allocated.max(claim.requested).rounded_up()).sum()
            }
            _ if self.is_scoped => Quantity::default(),
            Measure::Count(_) => kind.cache.count_in(self.namespace).into(),
            Measure::LoadBalancers => {
                self.services.iter().filter(|service| service.is_load_balancer).count().into()
            }
            Measure::NodePorts => {
                self.services.iter().map(|service| Quantity::from(service.node_ports)).sum()
            }
            Measure::Devices(class) => {
                self.device_claims.iter().map(|claim| Quantity::from(claim.most_devices(class))).sum()
            }
        }
    }

    /// How long until the first terminating pod stops counting.
    pub fn next_release(&self, now: Timestamp) -> Option<Duration> {
        let first = self.live_pods.iter().filter_map(|pod| release_time(pod)).min()?;
        Some(first.duration_since(now).unsigned_abs() + Duration::from_millis(1))
    }
}

/// A pod that is still there one more grace period after it should have ended is taken to be on a lost node.
fn release_time(pod: &Pod) -> Option<Timestamp> {
    let deletion = pod.meta.deletion?;
    deletion.at.saturating_add(SignedDuration::from_secs(deletion.grace_seconds)).ok()
}

fn pod_is_in(scope: &Requirement, Pod { footprint, .. }: &Pod) -> bool {
    match scope.key.as_str() {
        "Terminating" => footprint.has_deadline,
        "NotTerminating" => !footprint.has_deadline,
        "BestEffort" => footprint.is_best_effort,
        "NotBestEffort" => !footprint.is_best_effort,
        "CrossNamespacePodAffinity" => footprint.has_cross_namespace_affinity,
        "PriorityClass" => {
            scope.allows(Some(footprint.priority_class.as_str()).filter(|class| !class.is_empty()))
        }
        _ => false,
    }
}

fn claim_is_in(scope: &Requirement, claim: &PersistentVolumeClaim) -> bool {
    scope.key == "VolumeAttributesClass"
        && match &*claim.attribute_classes {
            [] => scope.allows(None),
            classes => classes.iter().any(|class| scope.allows(Some(class))),
        }
}
