//! Kubermatic's MachineDeployment and MachineSet controllers.
//!
//! Goal: a MachineDeployment has one MachineSet for each template and moves its replicas to the newest, and a MachineSet
//! has its number of Machines. Turning a Machine into a Node is left to Kubermatic's Machine controller.

mod deployment;
mod family;
mod secrecy;
mod set;
mod template;
mod views;

use std::sync::Arc;

pub use deployment::controller;
use kcm_client::events::Severity::Warning;
use kcm_client::{Error, Resource};
use kcm_common::claiming::{Children, Claims};
use kcm_common::metadata::{finalizers, if_unchanged};
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Document, Meta, Typed, View};
use kcm_model::Selecting;
use kcm_runtime::{Next, Result, Writer};
use serde_json::{Value, json};
pub use set::controller as sets_controller;
use views::{Flaw, OwnerView, Status};

/// The name of these controllers' service account.
pub const COMPONENT: &str = "machinedeployment-controller";

const FINALIZER: &str = "foregroundDeletion";
const REASON: &str = "ReconcileError";

/// What both controllers do around `work`, which only sees an owner that is sound and has its finalizer.
/// `defaults` are stored along with that.
fn reconcile<S>(
    owner: &Document<OwnerView<S>>,
    defaults: impl FnOnce(&S) -> Value,
    notices: &mut Notices,
    writer: &mut Writer<'_>,
    work: impl FnOnce(&S, &mut Writer<'_>) -> Result<Next>,
) -> Result<Next>
where
    OwnerView<S>: View,
{
    let (meta, resource) = (owner.meta(), OwnerView::<S>::RESOURCE);
    notices.turn();
    writer.conceal("providerSpec");
    let outcome = match &owner.spec {
        _ if meta.is_terminating() => return Ok(Next::Idle),
        Err(flaw @ Flaw::EmptySelector) => {
            let observed = Status { observed_generation: meta.generation, ..owner.status };
            report(owner, observed, writer).and(Err(flaw.clone().into()))
        }
        Err(flaw) => Err(flaw.clone().into()),
        Ok(spec) if meta.has_finalizer(FINALIZER) => work(spec, writer),
        Ok(spec) => {
            let changes = json!({"metadata": finalizers(meta, FINALIZER, true), "spec": defaults(spec)});
            change(&resource, meta, changes, writer).map(|()| Next::Idle)
        }
    };
    let Err(error) = outcome else { return outcome };
    if error.downcast_ref().is_some_and(Error::is_conflict) {
        return Err(error);
    }
    let message = secrecy::without_provider_spec(format!("{error:#}"), &owner.parse()?);
    notices.tell(writer, Warning, REASON, &message);
    // Only an edit mends a flaw, and that brings a sync.
    if error.is::<Flaw>() {
        writer.waits_for(message);
        return Ok(Next::Idle);
    }
    Err(anyhow::Error::msg(message))
}

/// Calls `work` with the children that `fits` passes. Not after adopting, which changes their versions and brings
/// another sync. An orphan that cannot be had is a failure, but holds nothing up.
fn with_members<V: View + Selecting, C: Typed>(
    owner: &Document<V>,
    children: &Children<C>,
    fits: impl Fn(&C) -> bool,
    writer: &mut Writer<'_>,
    work: impl FnOnce(&[Arc<C>], &mut Writer<'_>) -> Result<Next>,
) -> Result<Next> {
    let mut candidates = children.candidates(owner.meta(), owner.selector());
    candidates.retain(|child| fits(child));
    let claims = Claims::plan_by(owner.meta(), |_| true, candidates);
    if claims.adopt.is_empty() {
        return work(&claims.keep, writer);
    }
    let mut refusals = claims.adopt_custom(&V::RESOURCE, owner.meta(), &C::RESOURCE, writer)?;
    if refusals.len() == claims.adopt.len() {
        work(&claims.keep, writer)?;
    }
    refusals.pop().map_or(Ok(Next::Idle), Err)
}

/// Sends a merge patch, which is a conflict if the cache is behind. It must hold no template: that would lose its nulls.
fn change(resource: &Resource, object: &Meta, changes: Value, writer: &mut Writer<'_>) -> Result<()> {
    Ok(writer.patch(resource, &object.key, &if_unchanged(object, changes)).map(drop)?)
}

fn report<S>(owner: &Document<OwnerView<S>>, status: Status, writer: &mut Writer<'_>) -> Result<()>
where
    OwnerView<S>: View,
{
    if status == owner.status {
        return Ok(());
    }
    let (meta, resource) = (owner.meta(), OwnerView::<S>::RESOURCE);
    let mut fields = serde_json::to_value(status)?;
    // The original leaves out zeros, except a set's `replicas`.
    for (name, count) in fields.as_object_mut().into_iter().flatten() {
        if *count == 0 && !(name == "replicas" && resource.kind == "MachineSet") {
            count.take();
        }
    }
    Ok(writer.patch_status(&resource, &meta.key, if_unchanged(meta, json!({"status": fields}))).map(drop)?)
}
