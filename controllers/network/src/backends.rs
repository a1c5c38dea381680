//! The pods behind a Service.

use std::sync::Arc;

use compact_str::{CompactString, ToCompactString};
use jiff::Timestamp;
use kcm_common::claiming::{Owners, selected};
use kcm_informer::{Cached, Change, Informer, ObjectKey};
use kcm_model::endpoints::{AddressType, Port, Target};
use kcm_model::{Pod, Selecting, Service};

use crate::{HEADLESS, Texts};

/// The pods that a Service selects, in order of name.
pub fn of(service: &Service, pods: &Informer<Pod>) -> Vec<Arc<Pod>> {
    let mut pods = selected(pods, &service.meta().key.namespace, service.selector());
    pods.retain(|pod| is_backend(pod));
    pods.sort_unstable_by(|a, b| a.meta.key.name.cmp(&b.meta.key.name));
    pods
}

fn is_backend(pod: &Pod) -> bool {
    !pod.has_finished() && (pod.ipv4.is_some() || pod.ipv6.is_some())
}

/// Wakes the Services whose endpoints a change of a pod affects.
pub fn services_of(services: &Informer<Service>) -> impl Fn(&Change<Pod>) -> Vec<ObjectKey> + use<> {
    let owners = Owners::new(services);
    let differ = |old: &Pod, new: &Pod| {
        let state =
            |pod: &Pod| (pod.ready, pod.ipv4, pod.ipv6, pod.meta.is_terminating(), pod.has_finished());
        state(old) != state(new) || old.meta.labels != new.meta.labels || old.meta.uid != new.meta.uid
    };
    move |change| {
        let (old, new) = (change.previous(), change.object());
        // Each Service is synced at the start anyway.
        if change.is_background() || old.is_some_and(|old| !differ(old, new)) {
            return Vec::new();
        }
        let old =
            old.filter(|old| is_backend(old) && (old.meta.labels != new.meta.labels || !is_backend(new)));
        // The last state of a deleted pod need not be the one that was published.
        let new = Some(new).filter(|new| is_backend(new) || matches!(change, Change::Deleted { .. }));
        old.into_iter()
            .chain(new)
            .flat_map(|pod| owners.selecting(&pod.meta))
            .map(|service| service.meta().key.clone())
            .collect()
    }
}

pub fn address(pod: &Pod, family: AddressType) -> Option<CompactString> {
    match family {
        AddressType::IPv4 => pod.ipv4.map(|address| address.to_compact_string()),
        AddressType::IPv6 => pod.ipv6.map(|address| address.to_compact_string()),
        AddressType::Other => None,
    }
}

/// The ports of the Service that the pod has.
pub fn ports(service: &Service, pod: &Pod) -> Vec<Port> {
    let port = |own: &kcm_model::ServicePort| {
        Some(Port {
            name: own.name.clone(),
            port: own.on(pod)?,
            protocol: own.protocol.clone(),
            app_protocol: own.app_protocol.clone(),
        })
    };
    let mut ports = Vec::from_iter(service.ports.iter().filter_map(port));
    ports.sort();
    ports
}

pub fn target(pod: &Pod) -> Target {
    let ObjectKey { namespace, name } = pod.meta.key.clone();
    Target { api_version: "".into(), kind: "Pod".into(), namespace, name, uid: (*pod.meta.uid).into() }
}

pub fn hostname(service: &Service, pod: &Pod) -> Option<CompactString> {
    (pod.ties().subdomain == service.meta().key.name).then(|| pod.ties().hostname.clone())
}

/// The labels that Endpoints and slices take from their Service.
pub fn labels(service: &Service) -> Texts<'_> {
    let own = service.meta().labels.iter().filter(|(key, _)| *key != HEADLESS);
    own.chain(service.is_headless.then_some((HEADLESS, ""))).collect()
}

/// Finds when the change happened that a sync publishes. Proxies measure their delay from that.
#[derive(Default)]
pub struct TriggerClock {
    /// The last change of readiness that an earlier sync saw, once there has been a sync.
    newest: Option<Option<Timestamp>>,
}

impl TriggerClock {
    pub fn read(&mut self, service: &Service, pods: &[Arc<Pod>]) -> Option<String> {
        let times = || pods.iter().filter_map(|pod| pod.ready_since.or_else(|| pod.details().unready?.since));
        let time = match self.newest {
            None => service.meta().created,
            Some(seen) => times().filter(|time| Some(*time) > seen).min(),
        };
        self.newest = Some(times().max().max(self.newest.flatten()));
        time.map(|time| time.to_string())
    }
}
