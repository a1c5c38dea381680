//! Copies the Endpoints of a Service without a selector, which someone else writes, into EndpointSlices.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use kcm_client::Client;
use kcm_client::events::Severity::Warning;
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Change, Factory, Informer, ObjectKey, Typed};
use kcm_model::Service;
use kcm_model::endpoints::{AddressType, Endpoint, EndpointSlice, Endpoints, Readiness, Subset, Subsets};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use prometheus::Histogram;

use crate::endpoints::subsets::repack;
use crate::slices::keeper::{self, Keeper, Owner};
use crate::slices::metrics::doubling;
use crate::slices::packing::Wanted;
use crate::{LEADER, TRIGGER_TIME};

/// The name of this controller's service account.
pub const COMPONENT: &str = "endpointslicemirroring-controller";

const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";
const SKIP: &str = "endpointslice.kubernetes.io/skip-mirror";
/// The most that the server takes in one slice.
const CAPACITY: usize = 1000;

static DURATION: LazyLock<Histogram> = LazyLock::new(|| {
    doubling("endpoint_slice_mirroring_controller_endpoints_sync_duration", "One sync.", 0.001)
});
static SKIPPED: LazyLock<Histogram> = LazyLock::new(|| {
    doubling(
        "endpoint_slice_mirroring_controller_addresses_skipped_per_sync",
        "Addresses left out by one sync.",
        2.0,
    )
});
static UPDATED: LazyLock<Histogram> = LazyLock::new(|| {
    doubling(
        "endpoint_slice_mirroring_controller_endpoints_updated_per_sync",
        "Endpoints changed by one sync.",
        2.0,
    )
});

struct Mirror {
    services: Informer<Service>,
    keeper: Keeper,
    most_per_subset: usize,
}

/// The controller. A change of Endpoints waits for `batch_period`.
pub fn controller(
    factory: &Factory,
    client: &Client,
    most_per_subset: usize,
    batch_period: Duration,
) -> Result<Box<dyn AnyController>> {
    let (endpoints, services) = (factory.informer::<Endpoints>()?, factory.informer::<Service>()?);
    let (slices, known) = (factory.informer::<EndpointSlice>()?, services.clone());
    let may_be_mirrored = move |change: &Change<Endpoints>| {
        Some(change.object().meta().key.clone())
            .filter(|key| known.get(key).is_none_or(|service| !service.has_selector))
    };
    let lacked_selector = |change: &Change<Service>| {
        change.states().any(|service| !service.has_selector).then(|| change.object().meta().key.clone())
    };
    let builder = Builder::with_queue_name(
        "endpoint-slice-mirroring-controller",
        "endpoint_slice_mirroring",
        client,
        &endpoints,
    )
    .only_on(|_| false)
    .watches_after(batch_period, &endpoints, may_be_mirrored)
    .watches(&services, lacked_selector)
    .watches(&slices, keeper::owners_of(MANAGER));
    let keeper = Keeper::new(MANAGER, "endpoint_slice_mirroring_controller", &slices, CAPACITY);
    Ok(Box::new(builder.build(Mirror { services, keeper, most_per_subset })))
}

/// The server also takes an IPv4 address with leading zeros.
fn parse_ip(text: &str) -> Option<IpAddr> {
    let octets = || {
        <[u8; 4]>::try_from(text.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?).ok()
    };
    text.parse().ok().or_else(|| octets().map(IpAddr::from)).map(|ip| ip.to_canonical())
}

impl Reconciler for Mirror {
    type Object = Endpoints;
    type State = Notices;

    fn sync(&self, endpoints: &Endpoints, notices: &mut Notices, writer: &mut Writer<'_>) -> Result<Next> {
        let (meta, annotations) = (endpoints.meta(), &endpoints.metadata.annotations);
        let is_exempt = meta.labels.get(SKIP) == Some("true") || annotations.get(LEADER).is_some();
        if is_exempt || self.services.get(&meta.key).is_none_or(|service| service.has_selector) {
            return self.keeper.clear(&meta.key, writer).map(|()| Next::Idle);
        }
        notices.turn();
        let _timer = DURATION.start_timer();
        let (mut wanted, mut skipped) = (Wanted::new(), 0);
        for Subset { addresses, not_ready_addresses, mut ports } in
            repack(endpoints.parse::<Subsets>()?.subsets)
        {
            ports.sort();
            skipped += (addresses.len() + not_ready_addresses.len()).saturating_sub(self.most_per_subset);
            let all = addresses
                .into_iter()
                .map(|own| (own, true))
                .chain(not_ready_addresses.into_iter().map(|own| (own, false)));
            for (address, ready) in all.take(self.most_per_subset) {
                let Some(ip) = parse_ip(&address.ip) else { continue };
                let family = if ip.is_ipv4() { AddressType::IPv4 } else { AddressType::IPv6 };
                wanted.entry((family, ports.clone())).or_default().push(Endpoint {
                    addresses: vec![ip.to_string().into()],
                    conditions: Readiness { ready: Some(ready), ..Readiness::default() },
                    target_ref: address.target_ref,
                    hostname: Some(address.hostname).filter(|name| !name.is_empty()),
                    node_name: address.node_name,
                    ..Endpoint::default()
                });
            }
        }
        SKIPPED.observe(skipped as f64);
        if skipped > 0 {
            let most = self.most_per_subset;
            let message = format!(
                "A max of {most} addresses can be mirrored to EndpointSlices per Endpoints subset. {skipped} addresses were skipped"
            );
            notices.tell(writer, Warning, "TooManyAddressesToMirror", &message);
        }
        let annotations = Some(annotations.iter().filter(|(key, _)| *key != TRIGGER_TIME).collect());
        let owner = Owner {
            resource: Endpoints::RESOURCE,
            meta,
            labels: meta.labels.iter().collect(),
            annotations,
            trigger_time: None,
        };
        let changes = self.keeper.keep(owner, self.keeper.held(&meta.key)?, wanted, writer)?;
        UPDATED.observe(changes.updated_endpoints as f64);
        Ok(Next::Idle)
    }

    fn gone(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<()> {
        self.keeper.clear(key, writer)
    }
}
