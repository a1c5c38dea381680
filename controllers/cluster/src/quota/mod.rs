//! Keeps `status.hard` and `status.used` of each ResourceQuota true.
//!
//! Admission charges a quota before the new object is stored. A recount at that moment would undo the charge. So a
//! new object causes none, and a figure is lowered only once admission has left the quota alone for a moment.

mod lull;
mod measure;
mod usage;

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kcm_client::Client;
use kcm_common::outcomes::unless_gone;
use kcm_informer::{ByNamespace, Cached, Change, Discovery, Factory, Indexed, Meta, ObjectKey, Typed};
use kcm_model::{PersistentVolumeClaim, Pod, Quantity, ResourceQuota, Service};
use kcm_runtime::{AnyController, Builder, Next, Queue, Reconciler, Result, Writer};
use lull::{LULL, Lull};
use measure::Measure;
use serde_json::{Value, json};
use usage::Sources;

/// The name of this controller's service account.
pub const COMPONENT: &str = "resourcequota-controller";

/// A cache that cannot be relied on is looked at again, at intervals that grow between these.
const SOONEST_RECHECK: Duration = Duration::from_millis(250);
const LATEST_RECHECK: Duration = Duration::from_secs(10);

type Quotas = Indexed<ResourceQuota, ByNamespace>;

struct Accountant {
    discovery: Discovery,
    sources: Sources,
    sync_period: Option<Duration>,
}

/// The controller. Every quota is recounted at least every `sync_period`.
pub fn controller(
    factory: &Factory,
    client: &Client,
    sync_period: Option<Duration>,
) -> Result<Box<dyn AnyController>> {
    let (discovery, own) = (factory.discovery()?.follow_kinds(), factory.informer::<ResourceQuota>()?);
    let (quotas, sources): (Quotas, _) = (own.index(), Sources::new(factory)?);
    let pod_differs = |old: &Pod, new: &Pod| {
        (old.has_finished(), old.meta.deletion, &old.footprint)
            != (new.has_finished(), new.meta.deletion, &new.footprint)
    };
    let service_differs = |old: &Service, new: &Service| {
        (old.is_load_balancer, old.node_ports) != (new.is_load_balancer, new.node_ports)
    };
    let claim_differs = |old: &PersistentVolumeClaim, new: &PersistentVolumeClaim| {
        (&old.class, old.requested, old.allocated, &old.attribute_classes)
            != (&new.class, new.requested, new.allocated, &new.attribute_classes)
    };
    let (listened, all) = (discovery.clone(), own.clone());
    let builder = Builder::with_queue_name(COMPONENT, "resourcequota_primary", client, &own)
        // Admission's own status writes are no reason to recount.
        .only_on(|change| change.previous().is_none() || change.object().hard != change.object().enforced)
        .discovers(&discovery)
        .watches(&factory.informer()?, on_update(&quotas, pod_differs))
        .watches(&factory.informer()?, on_update(&quotas, service_differs))
        .watches(&factory.informer()?, on_update(&quotas, claim_differs))
        .on_start(move |queue| {
            listened.add_listener(move |added| {
                for kind in added.iter().filter(|kind| kind.api.namespaced) {
                    kind.cache.add_meta_handler(on_deletion(
                        quotas.clone(),
                        kind.api.name.clone(),
                        queue.clone(),
                    ));
                }
                let is_affected =
                    |quota: &Arc<ResourceQuota>| added.iter().any(|kind| measures(quota, &kind.api.name));
                all.list()
                    .into_iter()
                    .filter(is_affected)
                    .for_each(|quota| queue.add(quota.meta().key.clone()));
            });
        });
    Ok(Box::new(builder.build(Accountant { discovery, sources, sync_period })))
}

fn measures(quota: &ResourceQuota, resource: &str) -> bool {
    quota.hard.keys().filter_map(|name| Measure::of(name)).any(|measure| measure.resource() == resource)
}

fn affected_by(quotas: &Quotas, resource: &str, object: &Meta) -> Vec<ObjectKey> {
    let in_namespace = quotas.get(&object.key.namespace);
    in_namespace
        .iter()
        .filter(|quota| measures(quota, resource))
        .map(|quota| quota.meta().key.clone())
        .collect()
}

fn on_update<T: Typed>(
    quotas: &Quotas,
    differs: fn(&T, &T) -> bool,
) -> impl Fn(&Change<T>) -> Vec<ObjectKey> + use<T> {
    let quotas = quotas.clone();
    move |change| match change {
        Change::Updated { old, new } if differs(old, new) => {
            affected_by(&quotas, &T::RESOURCE.plural, new.meta())
        }
        _ => Vec::new(),
    }
}

fn on_deletion(
    quotas: Quotas,
    resource: Arc<str>,
    queue: Arc<Queue<ObjectKey>>,
) -> Box<dyn Fn(kcm_informer::MetaChange<'_>) + Send> {
    Box::new(move |change| {
        if let (Some(deleted), None) = (change.old, change.new) {
            affected_by(&quotas, &resource, deleted).into_iter().for_each(|key| queue.add(key));
        }
    })
}

impl Reconciler for Accountant {
    type Object = ResourceQuota;
    type State = Option<Lull>;

    fn sync(&self, quota: &ResourceQuota, lull: &mut Option<Lull>, writer: &mut Writer<'_>) -> Result<Next> {
        let (kinds, now) = (self.discovery.kinds(), Timestamp::now());
        let measured = quota.hard.keys().filter_map(|name| {
            let measure = Measure::of(name)?;
            Some((name, measure, kinds.get(measure.resource()).filter(|kind| kind.api.namespaced)?))
        });
        // Asked before the caches are read, so that one which fills in between is not taken for empty.
        let (readable, unread): (Vec<_>, Vec<_>) =
            measured.partition(|&(_, measure, kind)| self.sources.can_measure(measure, kind));
        let usage = self.sources.usage(&quota.meta().key.namespace, &quota.scopes, now);

        // What cannot be measured keeps its last figure, unless its kind has gone.
        let mut used = quota.used.clone();
        used.retain(|name, _| quota.hard.contains_key(name));
        let has_gone = |name: &str| {
            let is_served =
                |resource: &str| kinds.catalog.resources().iter().any(|api| *api.name == *resource);
            kinds.undiscovered.is_empty()
                && Measure::of(name).is_some_and(|measure| !is_served(measure.resource()))
        };
        let of_gone_kinds = used.iter().filter(|(name, old)| !old.is_zero() && has_gone(name));
        let mut lowered: Vec<_> =
            of_gone_kinds.map(|(name, _)| (name.clone(), Quantity::default())).collect();
        for (name, measure, kind) in readable {
            let figure = usage.of(measure, kind);
            if used.get(name).is_none_or(|&old| figure >= old) {
                used.insert(name.clone(), figure);
            } else if !kind.cache.has_unreadable_in(&quota.meta().key.namespace) {
                lowered.push((name.clone(), figure));
            }
        }
        *lull = (!lowered.is_empty())
            .then(|| Lull::continued(lull.take(), &quota.meta().version, Instant::now()));
        let deferral = lull.as_ref().and_then(|lull| writer.time_left(lull.since, LULL));
        if deferral.is_none() {
            used.extend(lowered);
        }
        if used != quota.used || quota.hard != quota.enforced {
            let hard = quota.parse::<Value>()?["spec"]["hard"].take();
            // A conflict is not written over: it may be admission charging for an object that we have not counted.
            unless_gone(writer.update_through(
                quota,
                "status",
                "status",
                &json!({"hard": hard, "used": used}),
            ))?;
        }
        lull.take_if(|_| deferral.is_none());
        let recheck = unread.first().map(|(_, _, kind)| {
            writer.waits_for(format!("the cache of {}", kind.api.name));
            (kind.since.elapsed() / 4).clamp(SOONEST_RECHECK, LATEST_RECHECK)
        });
        Ok(Next::earliest([deferral, recheck, usage.next_release(now), self.sync_period]))
    }
}
