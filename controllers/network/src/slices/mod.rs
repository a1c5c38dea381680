//! Keeps the EndpointSlices of each Service that selects pods.

mod hints;
pub(crate) mod keeper;
pub(crate) mod metrics;
pub(crate) mod packing;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use hints::Capacities;
use kcm_client::events::Severity::{Normal, Warning};
use kcm_client::{Client, Error};
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Change, Factory, Index, Informer, ObjectKey, Typed};
use kcm_model::endpoints::{Endpoint, EndpointSlice, Readiness};
use kcm_model::{Node, Pod, Service};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use keeper::{Held, Keeper, Owner};
use packing::{Wanted, identity};
use parking_lot::Mutex;

use crate::backends::{self, TriggerClock};

/// The name of this controller's service account.
pub const COMPONENT: &str = "endpointslice-controller";

const MANAGER: &str = "endpointslice-controller.k8s.io";
/// How long a change of the zones waits, so that the loss of many nodes is one sync.
const ZONES_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(100);

/// Files the Services that want hints in proportion.
struct Balanced;

impl Index<Service> for Balanced {
    type Value = ();

    fn values(service: &Service) -> impl Iterator<Item = ()> {
        service.wants_balance.then_some(()).into_iter()
    }
}

struct Publisher {
    pods: Informer<Pod>,
    nodes: Informer<Node>,
    keeper: Keeper,
    /// What the zones can take, from when that is first needed until a node changes it.
    capacities: Arc<Mutex<Option<Option<Capacities>>>>,
}

#[derive(Default)]
struct Memory {
    clock: TriggerClock,
    notices: Notices,
    wanted_balance: bool,
}

/// The controller. A slice gets up to `capacity` endpoints, and a change of a pod waits for `batch_period`.
pub fn controller(
    factory: &Factory,
    client: &Client,
    capacity: usize,
    batch_period: Duration,
) -> Result<Box<dyn AnyController>> {
    let (services, pods, nodes) = (factory.informer::<Service>()?, factory.informer()?, factory.informer()?);
    let (slices, balanced) = (factory.informer::<EndpointSlice>()?, services.index::<Balanced>());
    let capacities = Arc::<Mutex<_>>::default();
    let outdated = capacities.clone();
    let rebalanced = move |change: &Change<Node>| {
        let is_news =
            change.previous().is_none_or(|old| hints::weight(old) != hints::weight(change.object()));
        if is_news {
            *outdated.lock() = None;
        }
        let services = if is_news && !change.is_background() { balanced.get(&()) } else { Vec::new() };
        services.into_iter().map(|service| service.meta().key.clone())
    };
    let builder = Builder::with_queue_name("endpoint-slice-controller", "endpoint_slice", client, &services)
        .watches_after(batch_period, &pods, backends::services_of(&services))
        .watches(&slices, keeper::owners_of(MANAGER))
        .watches_after(ZONES_DELAY, &nodes, rebalanced)
        .exports(metrics::of_services(&services)?)
        .retries_within(LONGEST_RETRY);
    let keeper = Keeper::new(MANAGER, "endpoint_slice_controller", &slices, capacity);
    Ok(Box::new(builder.build(Publisher { pods, nodes, keeper, capacities })))
}

impl Reconciler for Publisher {
    type Object = Service;
    type State = Memory;

    fn sync(
        &self,
        service: &Service,
        Memory { clock, notices, wanted_balance }: &mut Memory,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        if !service.selects_pods {
            return Ok(Next::Idle);
        }
        notices.turn();
        let (meta, pods) = (service.meta(), backends::of(service, &self.pods));
        let (held, time) = (self.keeper.held(&meta.key)?, clock.read(service, &pods));
        let (mut wanted, complete) = self.wanted(service, &pods);
        if service.wants_balance {
            self.balance(service, &mut wanted, &held, notices, writer);
        } else if *wanted_balance {
            for family in &service.families {
                let message = format!("Topology Aware Hints has been disabled, addressType: {family:?}");
                notices.tell(writer, Warning, "TopologyAwareHintsDisabled", &message);
            }
        }
        *wanted_balance = service.wants_balance;
        let owner = Owner {
            resource: Service::RESOURCE,
            meta,
            labels: backends::labels(service),
            annotations: None,
            trigger_time: time.as_deref(),
        };
        let outcome = self.keeper.keep(owner, held, wanted, writer).and_then(|changed| {
            let labels =
                if service.wants_balance { ["Auto", ""] } else { ["Disabled", &service.distribution] };
            metrics::CHANGED.with_label_values(&labels).observe(changed.slices as f64);
            complete
        });
        let result = match &outcome {
            Ok(()) => "success",
            Err(error) if error.downcast_ref().is_some_and(Error::is_conflict) => "stale",
            Err(error) => {
                let message = format!("Error updating Endpoint Slices for Service {}: {error:#}", meta.key);
                notices.tell(writer, Warning, "FailedToUpdateEndpointSlices", &message);
                "error"
            }
        };
        metrics::SYNCS.with_label_values(&[result]).inc();
        outcome.map(|()| Next::Idle)
    }

    /// The slices are left to the garbage collector.
    fn gone(&self, key: &ObjectKey, _: &mut Writer<'_>) -> Result<()> {
        self.keeper.forget(key);
        Ok(())
    }
}

impl Publisher {
    /// A pod whose node is not known is left out, and that is a failure, so that it is looked at again.
    fn wanted(&self, service: &Service, pods: &[Arc<Pod>]) -> (Wanted, Result<()>) {
        let (mut wanted, mut complete) = (Wanted::new(), Ok(()));
        for pod in pods {
            let node = self.nodes.get(&ObjectKey::new("", &pod.node_name));
            if node.is_none() && !service.publishes_unready {
                complete = Err(anyhow!(
                    "skipping Pod {} for Service {}: Node {} Not Found",
                    pod.meta.key.name,
                    service.meta().key,
                    pod.node_name
                ));
                continue;
            }
            let (serving, terminating) = (pod.ready, pod.meta.is_terminating());
            let ready = service.publishes_unready || (serving && !terminating);
            for (family, address) in
                service.families.iter().filter_map(|&family| Some((family, backends::address(pod, family)?)))
            {
                let mut endpoint = Endpoint {
                    addresses: vec![address],
                    conditions: Readiness {
                        ready: Some(ready),
                        serving: Some(serving),
                        terminating: Some(terminating),
                    },
                    target_ref: Some(backends::target(pod)),
                    hostname: backends::hostname(service, pod),
                    node_name: Some(pod.node_name.clone()).filter(|name| !name.is_empty()),
                    zone: node
                        .as_ref()
                        .and_then(|node| node.meta.labels.get(hints::ZONE))
                        .filter(|zone| !zone.is_empty())
                        .map(Into::into),
                    hints: None,
                };
                endpoint.hints = hints::nearby(&service.distribution, &endpoint)
                    .filter(|_| ready && !service.wants_balance);
                wanted.entry((family, backends::ports(service, pod))).or_default().push(endpoint);
            }
        }
        for &family in &service.families {
            if !wanted.keys().any(|(own, _)| *own == family) {
                wanted.insert((family, Vec::new()), Vec::new());
            }
        }
        (wanted, complete)
    }

    fn balance(
        &self,
        service: &Service,
        wanted: &mut Wanted,
        held: &Held,
        notices: &mut Notices,
        writer: &Writer<'_>,
    ) {
        let count = || hints::capacities(self.nodes.list().iter().map(Arc::as_ref));
        let capacities = self.capacities.lock().get_or_insert_with(count).clone();
        let endpoints = held.contents().flat_map(|content| &content.endpoints);
        let earlier: HashMap<_, _> =
            endpoints.filter_map(|endpoint| Some((identity(endpoint), endpoint.hints.as_ref()?))).collect();
        for &family in &service.families {
            let of_family =
                wanted.iter_mut().filter(|((own, _), _)| *own == family).flat_map(|(_, endpoints)| endpoints);
            let mut ready =
                Vec::from_iter(of_family.filter(|endpoint| endpoint.conditions.ready == Some(true)));
            ready
                .iter_mut()
                .for_each(|endpoint| endpoint.hints = earlier.get(&identity(endpoint)).copied().cloned());
            let was_hinted = ready.iter().any(|endpoint| endpoint.hints.is_some());
            let suffix = format!(", addressType: {family:?}");
            match hints::balance(&mut ready, capacities.as_ref()) {
                Ok(()) if was_hinted => {}
                Ok(()) => notices.tell(
                    writer,
                    Normal,
                    "TopologyAwareHintsEnabled",
                    &format!("Topology Aware Hints has been enabled{suffix}"),
                ),
                Err(reason) => {
                    notices.tell(writer, Warning, "TopologyAwareHintsDisabled", &(reason + &suffix))
                }
            }
        }
    }
}
