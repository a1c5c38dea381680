//! Bringing one workload's VPAs in order.

use std::sync::Arc;

use anyhow::Context;
use kcm_client::events::Severity::Warning;
use kcm_client::{Error, Resource};
use kcm_common::metadata::if_unchanged;
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Meta, ObjectKey, Typed};
use kcm_runtime::{DeleteOptions, Result, Writer};
use serde_json::Value;

use super::manifest::Order;
use super::vpa::{Target, Vpa};
use super::{Butler, ceilings};

impl Butler {
    pub(super) fn serve(
        &self,
        target: &Target,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let mut served = self.by_target.get(target);
        served.retain(|vpa| vpa.is_served());
        let Some(kind) = self.workloads.kind(&target.kind) else {
            let message =
                format!("Only Deployments, StatefulSets and DaemonSets are served, not a {}", target.kind);
            served.iter().for_each(|vpa| {
                notices.warn_on(writer, &Vpa::RESOURCE, vpa.meta(), "UnknownTarget", &message)
            });
            return Ok(());
        };
        let resource = kind.resource();
        let Some((meta, workload)) = kind.get(&target.key)? else {
            // A VPA holds days of learning, so the cache's word is not enough.
            let is_gone = !served.is_empty() && writer.find::<Meta>(resource, &target.key)?.is_none();
            return if is_gone { dismiss(&served, writer) } else { Ok(()) };
        };
        if meta.is_terminating() {
            return Ok(());
        }
        if self.has_custom(resource, &meta) {
            return dismiss(&served, writer);
        }

        let name = target.vpa_name();
        let existing = self.vpas.get(&ObjectKey::new(&meta.key.namespace, &name));
        if existing.as_ref().is_some_and(|vpa| !vpa.is_served() || Target::of(vpa).as_ref() != Some(target)) {
            notices.warn_on(
                writer,
                resource,
                &meta,
                "VPANameTaken",
                &format!("The VPA {name} is not this workload's"),
            );
            return Ok(());
        }
        let (containers, mut main) = (workload.containers(), workload.choice("main-container"));
        if let Some(unknown) = main.take_if(|main| containers.len() > 1 && !containers.contains(main)) {
            notices.warn_on(
                writer,
                resource,
                &meta,
                "UnknownMainContainer",
                &format!("No container is called {unknown:?}"),
            );
        }
        let (ranking, percent) = (self.nodes.ranking(), self.settings.capacity_percent.into());
        let node = ranking.reference(workload.placement(), resource.kind == "DaemonSet");
        let ceilings =
            node.and_then(|node| ceilings::share_out(&node.allocatable, percent, containers.len(), main));
        if ceilings.is_none() {
            writer.waits_for("a node by which to set the ceiling".to_owned());
        }
        let order = Order { settings: &self.settings, resource, meta: &meta, workload: &workload, ceilings };
        write(&order, &name, existing.as_deref(), writer)
            .inspect_err(|error| warn(resource, &meta, error, writer))?;
        served.retain(|vpa| vpa.meta().key.name != name);
        dismiss(&served, writer)
    }

    /// Whether someone has written a VPA for this workload, or for one of its owners.
    fn has_custom(&self, resource: &Resource, workload: &Meta) -> bool {
        let owners = workload.owners.iter().map(|owner| (&*owner.api_version, &*owner.kind, &*owner.name));
        owners.chain([(&*resource.api_version, &*resource.kind, &*workload.key.name)]).any(
            |(api_version, kind, name)| {
                let vpas = self.by_target.get(&Target::beside(workload, kind, name));
                vpas.iter().any(|vpa| !vpa.is_served() && vpa.names_version(api_version))
            },
        )
    }
}

fn write(order: &Order<'_>, name: &str, existing: Option<&Vpa>, writer: &mut Writer<'_>) -> Result<()> {
    let before = existing.map(Vpa::parse::<Value>).transpose()?.unwrap_or_default();
    let Some(mut body) = order.changes_to(&before).with_context(|| format!("the VPA {name} is malformed"))?
    else {
        return Ok(());
    };
    let outcome = match existing.map(Vpa::meta) {
        Some(vpa) if vpa.is_terminating() => return Ok(()),
        Some(vpa) => writer.patch(&Vpa::RESOURCE, &vpa.key, &if_unchanged(vpa, body)),
        None => {
            let resource = Vpa::RESOURCE;
            (body["apiVersion"], body["kind"]) =
                (Value::from(&*resource.api_version), Value::from(&*resource.kind));
            body["metadata"]["name"] = name.into();
            writer.create(&resource, &order.meta.key.namespace, &body)
        }
    };
    match outcome {
        Err(error) if error.is_namespace_terminating() => Ok(()),
        outcome => outcome.map(drop).with_context(|| format!("cannot write the VPA {name}")),
    }
}

/// Deletes served VPAs. One that has changed meanwhile may have been taken over by a user, and is a conflict.
pub(super) fn dismiss(served: &[Arc<Vpa>], writer: &mut Writer<'_>) -> Result<()> {
    let options = DeleteOptions { only_unchanged: true, ..DeleteOptions::default() };
    for vpa in served.iter().map(|vpa| vpa.meta()).filter(|vpa| !vpa.is_terminating()) {
        writer
            .delete(&Vpa::RESOURCE, vpa, options)
            .with_context(|| format!("cannot delete the VPA {}", vpa.key.name))
            .inspect_err(|error| warn(&Vpa::RESOURCE, vpa, error, writer))?;
    }
    Ok(())
}

/// A conflict only means that the cache is behind.
fn warn(resource: &Resource, object: &Meta, error: &anyhow::Error, writer: &Writer<'_>) {
    if error.downcast_ref().is_none_or(|error: &Error| error.code() != Some(409)) {
        writer.event_on(resource, object, Warning, "FailedServeVPA", &format!("{error:#}"));
    }
}
