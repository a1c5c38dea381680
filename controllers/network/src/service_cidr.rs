//! Marks ServiceCIDRs as ready, and keeps one from going while it alone covers an address that is in use.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use kcm_client::events::Severity::Warning;
use kcm_client::{Client, Patch, Request, Resource};
use kcm_common::metadata::{finalizers, if_unchanged};
use kcm_common::outcomes::unless_gone;
use kcm_informer::{Cached, Change, Document, Factory, Index, Informer, Meta, View};
use kcm_model::{Condition, Conditions};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde::Deserialize;
use serde_json::json;

/// The name of this controller's service account.
pub const COMPONENT: &str = "service-cidrs-controller";

const NAME: &str = "service-cidr-controller";
const FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";
/// Time for every API server to stop giving out its addresses.
const GRACE: SignedDuration = SignedDuration::from_secs(10);
/// So that the deletion of many Services is one sync.
const BATCH_DELAY: Duration = Duration::from_millis(500);

type ServiceCidr = Document<RangeView>;
type IpAddress = Document<AddressView>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct RangeView {
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    cidrs: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Conditions,
}

#[derive(Deserialize)]
struct AddressView {}

impl View for RangeView {
    const RESOURCE: Resource = Resource::new("networking.k8s.io/v1", "ServiceCIDR", "servicecidrs");
}

impl View for AddressView {
    const RESOURCE: Resource = Resource::new("networking.k8s.io/v1", "IPAddress", "ipaddresses");

    /// Its name is the address.
    fn is_dormant(&self, _: &Meta) -> bool {
        true
    }
}

struct Terminating;

impl Index<ServiceCidr> for Terminating {
    type Value = ();

    fn values(range: &ServiceCidr) -> impl Iterator<Item = ()> {
        range.meta().is_terminating().then_some(()).into_iter()
    }
}

struct Guard {
    ranges: Informer<ServiceCidr>,
    addresses: Informer<IpAddress>,
}

/// The controller. It does nothing on a server without these kinds.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (ranges, addresses) = (factory.if_served::<ServiceCidr>()?, factory.if_served::<IpAddress>()?);
    let terminating = ranges.index::<Terminating>();
    let waiting = move || Vec::from_iter(terminating.get(&()).iter().map(|range| range.meta().key.clone()));
    let also_waiting = waiting.clone();
    let builder = Builder::with_queue_name(NAME, "ipaddresses", client, &ranges)
        .discovers(&factory.discovery()?.follow_kinds())
        .watches(&ranges, move |_| waiting())
        .watches_after(BATCH_DELAY, &addresses, move |change| {
            if matches!(change, Change::Deleted { .. }) { also_waiting() } else { Vec::new() }
        });
    Ok(Box::new(builder.build(Guard { ranges, addresses })))
}

fn networks(range: &ServiceCidr) -> impl Iterator<Item = IpNet> {
    range.spec.cidrs.iter().filter_map(|text| text.parse().ok())
}

/// Whether some address is in `range` and in none of `all` that stays.
fn is_needed<'a>(
    range: &ServiceCidr,
    all: impl Iterator<Item = &'a ServiceCidr>,
    addresses: impl Iterator<Item = &'a Meta>,
) -> bool {
    let (own, others) = (
        Vec::from_iter(networks(range)),
        Vec::from_iter(all.filter(|other| !other.meta().is_terminating()).flat_map(networks)),
    );
    let gives_out = |network: &IpNet, address: IpAddr| {
        let is_reserved =
            address == network.network() || (address.is_ipv4() && address == network.broadcast());
        network.contains(&address) && !is_reserved
    };
    let covers = |networks: &[IpNet], address| networks.iter().any(|network| gives_out(network, address));
    let allocated = addresses.filter(|address| {
        address.labels.get("ipaddress.kubernetes.io/managed-by") == Some("ipallocator.k8s.io")
    });
    allocated
        .filter_map(|address| address.key.name.parse().ok())
        .any(|address| covers(&own, address) && !covers(&others, address))
}

impl Reconciler for Guard {
    type Object = ServiceCidr;
    type State = ();

    fn sync(&self, range: &ServiceCidr, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let (meta, resource) = (range.meta(), RangeView::RESOURCE);
        let protect = |is_wanted, writer: &mut Writer<'_>| {
            let patch = if_unchanged(meta, json!({"metadata": finalizers(meta, FINALIZER, is_wanted)}));
            unless_gone(writer.patch(&resource, &meta.key, &patch)).map(|()| Next::Idle)
        };
        let deletion = match (meta.deletion, meta.has_finalizer(FINALIZER)) {
            (None, false) => return protect(true, writer),
            (None, true) => {
                let message = "The ServiceCIDR Status can not be set to Ready=True";
                return report(range, "True", "", "Kubernetes Service CIDR is ready", writer)
                    .inspect_err(|_| writer.event(Warning, "KubernetesServiceCIDRError", message));
            }
            (Some(_), false) => return Ok(Next::Idle),
            (Some(deletion), true) => deletion,
        };
        let (all, addresses) = (self.ranges.list(), self.addresses.list());
        if is_needed(range, all.iter().map(AsRef::as_ref), addresses.iter().map(|address| address.meta())) {
            let message = "There are still IPAddresses referencing the ServiceCIDR, please remove them or create a new ServiceCIDR";
            return report(range, "False", "Terminating", message, writer);
        }
        if let Ok(left) = Duration::try_from(GRACE - Timestamp::now().duration_since(deletion.at)) {
            return Ok(Next::After(left));
        }
        let all = writer.list::<ServiceCidr>(Request::get(resource.collection("")), |_| true)?;
        let addresses = writer.list::<Meta>(Request::get(AddressView::RESOURCE.collection("")), |_| true)?;
        if is_needed(range, all.iter(), addresses.iter()) {
            Ok(Next::After(BATCH_DELAY))
        } else {
            protect(false, writer)
        }
    }
}

fn report(
    range: &ServiceCidr,
    status: &str,
    reason: &str,
    message: &str,
    writer: &mut Writer<'_>,
) -> Result<Next> {
    let (current, resource) = (range.status.conditions.get("Ready"), RangeView::RESOURCE);
    if current.is_none_or(|current| {
        (&*current.status, &*current.reason, &*current.message) != (status, reason, message)
    }) {
        let (name, condition) =
            (&range.meta().key.name, Condition::new("Ready", status, reason, message, Timestamp::now()));
        let body = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}, "status": {"conditions": [condition]}});
        unless_gone(writer.patch_status(&resource, &range.meta().key, Patch::Apply(NAME, body)))
            .context("cannot update the status")?;
    }
    Ok(Next::Idle)
}

#[cfg(test)]
mod tests {
    use kcm_informer::ObjectKey;

    use super::*;

    #[test]
    fn a_smaller_range_does_not_cover_the_addresses_that_it_never_gives_out() {
        let range = |cidr| {
            ServiceCidr::decode(&(&json!({"metadata": {"name": "a"}, "spec": {"cidrs": [cidr]}})).into())
        };
        let (large, small) = (range("10.0.0.0/16").unwrap(), range("10.0.1.0/24").unwrap());
        let labels = [("ipaddress.kubernetes.io/managed-by", "ipallocator.k8s.io")];
        for (address, expected) in [
            ("10.0.1.1", false),
            ("10.0.1.0", true),
            ("10.0.1.255", true),
            ("10.0.2.1", true),
            ("10.1.0.1", false),
        ] {
            let meta = Meta {
                key: ObjectKey::new("", address),
                labels: labels.into_iter().collect(),
                ..Meta::default()
            };
            assert_eq!(is_needed(&large, [&small].into_iter(), [&meta].into_iter()), expected, "{address}");
        }
    }
}
