//! The volume's side of a binding: its phase, and what becomes of it when its claim is gone.
//!
//! Released is what has a provisioner delete the data, so that step is taken only on the server's word.

use anyhow::Context;
use kcm_client::Client;
use kcm_client::events::Severity::Warning;
use kcm_common::metadata::finalizers;
use kcm_common::notices::Notices;
use kcm_common::outcomes::STALE_PAUSE;
use kcm_informer::{Cached, Factory, Informer, ObjectKey, Typed};
use kcm_model::storage::{ClaimReference, PersistentVolume};
use kcm_model::{PersistentVolumeClaim as Claim, Plugin};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::{Value, json};

use super::matching::{ByClaimReference, Wishes};
use super::{BOUND_BY_US, MIGRATED_TO, SOURCE, edit, metrics, migration_change};
use crate::migration::{self, IN_TREE};
use crate::operations::{UNKNOWN_PLUGIN, Underway};

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// What kept a volume of a plugin in the tree until that had deleted it.
const IN_TREE_FINALIZER: &str = "kubernetes.io/pv-controller";

struct Keeper {
    claims: Informer<Claim>,
    deletions: Underway,
}

/// What has become of the claim that a volume is bound to.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Gone,
    Unbound,
    Bound,
    BoundElsewhere,
}

/// The controller of volumes.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (volumes, claims) = (factory.informer::<PersistentVolume>()?, factory.informer::<Claim>()?);
    let by_claim = volumes.index::<ByClaimReference>();
    let builder = Builder::with_queue_name(SOURCE, "volumes", client, &volumes)
        .watches(&claims, move |change| {
            by_claim.get(&change.object().meta().key).into_iter().map(|volume| volume.meta().key.clone())
        })
        .exports(metrics::of_volumes(&volumes)?)
        .exports(metrics::of_plugins(&volumes)?);
    Ok(Box::new(builder.build(Keeper { claims, deletions: Underway::new("delete") })))
}

fn fate(volume: &PersistentVolume, reference: &ClaimReference, claim: Option<&Claim>) -> Fate {
    match claim.filter(|claim| *claim.meta().uid == reference.uid) {
        None => Fate::Gone,
        Some(claim) if claim.volume_name.is_empty() => Fate::Unbound,
        Some(claim) if claim.volume_name == volume.meta().key.name => Fate::Bound,
        Some(_) => Fate::BoundElsewhere,
    }
}

impl Reconciler for Keeper {
    type Object = PersistentVolume;
    type State = Notices;

    fn sync(
        &self,
        volume: &PersistentVolume,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        notices.turn();
        let (meta, provisioner) = (volume.meta(), volume.annotations.get(PROVISIONED_BY));
        if let Some(driver) = migration_change(&volume.annotations, provisioner) {
            return edit(volume, &[(MIGRATED_TO, driver)], &json!({}), writer).map(|()| Next::Idle);
        }
        if meta.has_finalizer(IN_TREE_FINALIZER) && provisioner.and_then(migration::driver_for).is_some() {
            writer.update_sections(
                volume,
                None,
                &[(&["metadata"], &finalizers(meta, IN_TREE_FINALIZER, false))],
            )?;
            return Ok(Next::Idle);
        }
        let Some(reference) = volume.claim.as_ref().filter(|claim| !claim.uid.is_empty()) else {
            return set_phase(volume, "Available", "", writer);
        };
        let (claim, is_released) =
            (self.claims.get(&reference.key()), matches!(volume.phase.as_str(), "Released" | "Failed"));
        let cached = fate(volume, reference, claim.as_deref());
        let is_disposable = provisioner.is_some() && volume.reclaim_policy == "Delete";
        let is_unbinding = cached == Fate::BoundElsewhere && !is_disposable;
        if matches!(cached, Fate::Gone | Fate::BoundElsewhere) && (!is_released || is_unbinding) {
            let fresh =
                self.claims.read_fresh_as::<Claim>(&reference.key()).context("cannot read the claim")?;
            if fate(volume, reference, fresh.as_ref()) != cached {
                return Ok(Next::After(STALE_PAUSE));
            }
        }
        match (cached, claim) {
            (Fate::Bound, _) => set_phase(volume, "Bound", "", writer),
            (Fate::Unbound, Some(claim)) => warn_of_mode(volume, &claim, notices, writer),
            _ if is_unbinding => unbind(volume, writer),
            _ if is_released => reclaim(volume, &self.deletions, writer),
            _ => set_phase(volume, "Released", "", writer),
        }
    }

    fn gone(&self, key: &ObjectKey, _: &mut Writer<'_>) -> Result<()> {
        self.deletions.finish(key);
        Ok(())
    }
}

fn set_phase(volume: &PersistentVolume, phase: &str, message: &str, writer: &mut Writer<'_>) -> Result<Next> {
    if volume.phase != phase {
        let status = json!({"phase": phase, "message": message});
        writer.replace_status(volume, &status).context("cannot update the status")?;
    }
    Ok(Next::Idle)
}

fn warn_of_mode(
    volume: &PersistentVolume,
    claim: &Claim,
    notices: &mut Notices,
    writer: &Writer<'_>,
) -> Result<Next> {
    if Wishes::of(claim)?.mode_differs(volume) {
        let (own, other) = (&volume.meta().key.name, &claim.meta().key.name);
        let message = format!(
            "Cannot bind PersistentVolume to requested PersistentVolumeClaim {other:?} due to incompatible volumeMode."
        );
        notices.tell(writer, Warning, "VolumeMismatch", &message);
        let message = format!(
            "Cannot bind PersistentVolume {own:?} to requested PersistentVolumeClaim due to incompatible volumeMode."
        );
        notices.warn_on(writer, &Claim::RESOURCE, claim.meta(), "VolumeMismatch", &message);
    }
    Ok(Next::Idle)
}

/// A volume that a user had kept for the claim stays kept for one of that name.
fn unbind(volume: &PersistentVolume, writer: &mut Writer<'_>) -> Result<Next> {
    let mut reference = Value::Null;
    if volume.annotations.get(BOUND_BY_US).is_none() {
        reference = volume.parse::<Value>()?["spec"]["claimRef"].clone();
        reference.as_object_mut().map(|fields| fields.remove("uid"));
    }
    edit(volume, &[(BOUND_BY_US, None)], &json!({"claimRef": reference}), writer).map(|()| Next::Idle)
}

/// Deleting is for whoever provisioned the volume. Without anyone, it fails.
fn reclaim(volume: &PersistentVolume, deletions: &Underway, writer: &mut Writer<'_>) -> Result<Next> {
    let provisioner = volume.annotations.get(PROVISIONED_BY);
    let has_driver = migration::plugin_of(volume).is_some()
        || volume.disk.as_ref().is_some_and(|disk| matches!(disk.plugin, Plugin::Csi { .. }));
    if volume.reclaim_policy == "Delete" && volume.annotations.get(MIGRATED_TO).is_none() {
        deletions.begin(
            &volume.meta().key,
            provisioner.filter(|name| !name.starts_with(IN_TREE)).unwrap_or(UNKNOWN_PLUGIN),
        );
    }
    let (reason, message) = match volume.reclaim_policy.as_str() {
        _ if volume.phase == "Failed" || volume.annotations.get(MIGRATED_TO).is_some() => {
            return Ok(Next::Idle);
        }
        "Recycle" => ("VolumeFailedRecycle", "No recycler plugin found for the volume!".to_owned()),
        "Delete"
            if provisioner.map_or(!has_driver, |name| name.starts_with(IN_TREE))
                && !volume.meta().is_terminating() =>
        {
            deletions.fail(&volume.meta().key);
            let name = &volume.meta().key.name;
            (
                "VolumeFailedDelete",
                format!(
                    "error getting deleter volume plugin for volume {name:?}: no deletable volume plugin matched"
                ),
            )
        }
        _ => return Ok(Next::Idle),
    };
    set_phase(volume, "Failed", &message, writer).inspect(|_| writer.event(Warning, reason, &message))
}
