//! Keeps the Endpoints of each Service that selects pods, and deletes those of a Service that is gone.

mod order;
pub(crate) mod subsets;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kcm_client::Client;
use kcm_client::events::Severity::Warning;
use kcm_common::metadata::annotations;
use kcm_informer::{Cached, Change, Factory, Freshness, Informer, Meta, ObjectKey, Typed};
use kcm_model::endpoints::{Address, Endpoints, Subset, Subsets};
use kcm_model::{Pod, Service};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::{Map, Value, json};
use subsets::Backend;

use crate::backends::{self, TriggerClock};
use crate::{LEADER, TRIGGER_TIME};

/// The name of this controller's service account.
pub const COMPONENT: &str = "endpoint-controller";

const MANAGED_BY: &str = "endpoints.kubernetes.io/managed-by";
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";

struct Publisher {
    services: Informer<Service>,
    pods: Informer<Pod>,
    endpoints: Informer<Endpoints>,
}

/// The controller. A change of a pod waits for `batch_period`, so that one write can have several.
pub fn controller(
    factory: &Factory,
    client: &Client,
    batch_period: Duration,
) -> Result<Box<dyn AnyController>> {
    let (services, pods, endpoints) = (factory.informer()?, factory.informer()?, factory.informer()?);
    // As upstream, it leaves an edit alone until the next sync, and Endpoints made ahead of their Service until a restart.
    let is_due = |change: &Change<Endpoints>| {
        let is_leftover = matches!(change, Change::Added { initial: true, .. })
            && change.object().metadata.annotations.get(LEADER).is_none();
        (is_leftover || matches!(change, Change::Deleted { .. })).then(|| change.object().meta().key.clone())
    };
    let builder = Builder::with_queue_name(COMPONENT, "endpoint", client, &services)
        .watches_after(batch_period, &pods, backends::services_of(&services))
        .watches(&endpoints, is_due);
    Ok(Box::new(builder.build(Publisher { services, pods, endpoints })))
}

fn subsets_of(service: &Service, pods: &[Arc<Pod>]) -> Vec<Subset> {
    let backend = |pod: &Arc<Pod>| {
        let address = Address {
            ip: backends::address(pod, *service.families.first()?)?,
            target_ref: Some(backends::target(pod)),
            hostname: backends::hostname(service, pod).unwrap_or_default(),
            node_name: Some(pod.node_name.clone()),
        };
        let (ports, is_ready) = (backends::ports(service, pod), pod.ready || service.publishes_unready);
        (!ports.is_empty() || service.ports.is_empty()).then_some(Backend { address, is_ready, ports })
    };
    let published = pods.iter().filter(|pod| !pod.meta.is_terminating() || service.publishes_unready);
    subsets::pack(&Vec::from_iter(published.filter_map(backend)))
}

impl Reconciler for Publisher {
    type Object = Service;
    type State = TriggerClock;

    fn sync(&self, service: &Service, clock: &mut TriggerClock, writer: &mut Writer<'_>) -> Result<Next> {
        if !service.selects_pods {
            return Ok(Next::Idle);
        }
        let (key, pods) = (&service.meta().key, backends::of(service, &self.pods));
        let (mut subsets, mut labels, time) =
            (subsets_of(service, &pods), backends::labels(service), clock.read(service, &pods));
        labels.insert(MANAGED_BY, COMPONENT);
        let mark = subsets::truncate(&mut subsets).then_some("truncated");
        let notes = [(TRIGGER_TIME, time.as_deref()), (OVER_CAPACITY, mark)];

        let Some(current) = self.endpoints.get(key) else {
            let notes = Map::from_iter(
                notes.into_iter().filter_map(|(key, value)| Some((key.to_owned(), Value::from(value?)))),
            );
            let manifest = json!({"metadata": {"name": key.name, "labels": labels, "annotations": notes}, "subsets": subsets});
            return match writer.create(&Endpoints::RESOURCE, &key.namespace, &manifest) {
                Err(error) if !error.is_namespace_terminating() => Err(report(
                    &Meta { key: key.clone(), ..Meta::default() },
                    "Create",
                    "create endpoint for service",
                    error,
                    writer,
                )),
                _ => Ok(Next::Idle),
            };
        };
        let is_marked_alike = current.metadata.annotations.get(OVER_CAPACITY) == mark;
        if is_marked_alike
            && current.meta().labels.iter().eq(labels.clone())
            && is_same(current.parse::<Subsets>()?.subsets, &subsets)
        {
            return Ok(Next::Idle);
        }
        let mut metadata = annotations(&current, &notes)?;
        metadata["labels"] = json!(labels);
        match writer.update_sections(
            &current,
            None,
            &[(&["metadata"], &metadata), (&[], &json!({"subsets": subsets}))],
        ) {
            Ok(_) => Ok(Next::Idle),
            Err(error) => Err(report(current.meta(), "Update", "update endpoint", error, writer)),
        }
    }

    fn gone(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<()> {
        // Those that we created as the Service went may not be cached yet.
        let endpoints = match self.endpoints.get(key) {
            Some(cached) => Some(cached.meta().clone()),
            None => self.endpoints.read_fresh(key)?,
        };
        if let Some(endpoints) = endpoints.filter(|endpoints| !endpoints.is_terminating())
            && self.services.read_fresh(key)?.is_none()
        {
            writer
                .delete(&Endpoints::RESOURCE, &endpoints, Default::default())
                .context("cannot delete the Endpoints")?;
        }
        Ok(())
    }
}

/// Whatever their order, which differs between releases.
fn is_same(mut current: Vec<Subset>, wanted: &[Subset]) -> bool {
    current.iter_mut().for_each(|subset| subset.ports.sort());
    let is_present = |subset: &Subset| {
        let mut ports = subset.ports.clone();
        ports.sort();
        current.iter().any(|own| {
            (&own.ports, &own.addresses, &own.not_ready_addresses)
                == (&ports, &subset.addresses, &subset.not_ready_addresses)
        })
    };
    current.len() == wanted.len() && wanted.iter().all(is_present)
}

fn report(
    endpoints: &Meta,
    verb: &str,
    deed: &str,
    error: kcm_client::Error,
    writer: &Writer<'_>,
) -> anyhow::Error {
    if error.code() != Some(409) {
        let message = format!("Failed to {deed} {}: {error}", endpoints.key);
        writer.event_on(
            &Endpoints::RESOURCE,
            endpoints,
            Warning,
            &format!("FailedTo{verb}Endpoint"),
            &message,
        );
    }
    anyhow::Error::new(error).context(format!("cannot {deed}"))
}
