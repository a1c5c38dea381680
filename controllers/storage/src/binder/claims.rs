//! The claim's side of a binding.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use compact_str::CompactString;
use kcm_client::Client;
use kcm_client::events::Severity::{self, Warning};
use kcm_common::outcomes::STALE_PAUSE;
use kcm_informer::{Cached, Change, Factory, Index, Indexed, Informer, ObjectKey, Typed, Version};
use kcm_model::PersistentVolumeClaim as Claim;
use kcm_model::storage::{PersistentVolume, StorageClass};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::matching::{ByClaimReference, Free, Wishes};
use super::provisioning::{PROVISIONERS, Provisioning};
use super::{BOUND_BY_US, MIGRATED_TO, SOURCE, Settings, edit, metrics, migration_change};
use crate::operations::Underway;

const COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const CAPACITY_BEFORE_RESIZE: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
/// So that many new volumes are one sync for each waiting claim.
const BATCH_DELAY: Duration = Duration::from_millis(20);

struct ByVolume;

impl Index<Claim> for ByVolume {
    type Value = CompactString;

    fn values(claim: &Claim) -> impl Iterator<Item = CompactString> {
        Some(claim.volume_name.clone()).filter(|name| !name.is_empty()).into_iter()
    }
}

struct Binder {
    claims: Informer<Claim>,
    volumes: Informer<PersistentVolume>,
    kept: Indexed<PersistentVolume, ByClaimReference>,
    free: Indexed<PersistentVolume, Free>,
    /// The claim that has chosen each volume at its cached version. Others would only meet a conflict.
    chosen: Arc<Mutex<HashMap<ObjectKey, (Version, ObjectKey)>>>,
    provisioning: Provisioning,
    period: Duration,
}

/// Why a claim is not bound yet.
pub struct Wait(pub Severity, pub &'static str, pub String);

/// The last such reason that was recorded, and when.
#[derive(Default)]
pub struct Told(Option<(String, Instant)>);

/// The controller of claims.
pub fn controller(factory: &Factory, client: &Client, settings: Settings) -> Result<Box<dyn AnyController>> {
    let (claims, volumes, classes) = (
        factory.informer::<Claim>()?,
        factory.informer::<PersistentVolume>()?,
        factory.informer::<StorageClass>()?,
    );
    let (pods, chosen) = (factory.informer()?, Arc::<Mutex<HashMap<_, (Version, ObjectKey)>>>::default());
    let keys = |claims: Vec<Arc<Claim>>| Vec::from_iter(claims.iter().map(|claim| claim.meta().key.clone()));
    let (by_volume, waiting, choices) = (claims.index::<ByVolume>(), claims.index::<Free>(), chosen.clone());
    let also_waiting = waiting.clone();
    let builder = Builder::with_queue_name(SOURCE, "claims", client, &claims)
        .watches(&volumes, move |change| {
            let (volume, mut choices) = (change.object().meta(), choices.lock());
            if choices.get(&volume.key).is_some_and(|(version, _)| {
                *version != volume.version || matches!(change, Change::Deleted { .. })
            }) {
                choices.remove(&volume.key);
            }
            drop(choices);
            keys(by_volume.get(&volume.key.name))
                .into_iter()
                .chain(Vec::from_iter(ByClaimReference::values(change.object())))
        })
        .watches_after(BATCH_DELAY, &volumes, move |change| {
            let class = Free::values(&**change.object()).next().filter(|_| !change.is_background());
            class.map(|class| keys(waiting.get(&class))).unwrap_or_default()
        })
        .watches(&classes, move |change| {
            let names = [change.object().meta().key.name.clone(), "".into()];
            Vec::from_iter(names.iter().flat_map(|name| keys(also_waiting.get(name))))
        })
        .reads(&pods)
        .retries_within(settings.period)
        .exports(metrics::of_claims(&claims)?);
    let provisioning = Provisioning {
        classes,
        pods: pods.index(),
        is_enabled: settings.provisions,
        underway: Underway::new("provision"),
    };
    Ok(Box::new(builder.build(Binder {
        claims,
        kept: volumes.index(),
        free: volumes.index(),
        volumes,
        chosen,
        provisioning,
        period: settings.period,
    })))
}

impl Reconciler for Binder {
    type Object = Claim;
    type State = Told;

    fn sync(&self, claim: &Claim, told: &mut Told, writer: &mut Writer<'_>) -> Result<Next> {
        let provisioner = PROVISIONERS.iter().find_map(|key| claim.annotations.get(key));
        if let Some(driver) = migration_change(&claim.annotations, provisioner) {
            return edit(claim, &[(MIGRATED_TO, driver)], &json!({}), writer).map(|()| Next::Idle);
        }
        if claim.annotations.get(COMPLETED).is_some() {
            self.provisioning.underway.finish(&claim.meta().key);
            return self.sync_bound(claim, writer);
        }
        let wait = if claim.volume_name.is_empty() {
            self.find_volume(claim, writer)?
        } else {
            self.take_named_volume(claim, writer)?
        };
        let Some(Wait(severity, reason, message)) = wait else { return Ok(Next::Idle) };
        if claim.phase != "Pending" {
            set_phase(claim, "Pending", writer)?;
        }
        // Events expire, and this one is what a user looks for.
        if !reason.is_empty()
            && told.0.as_ref().is_none_or(|(last, at)| *last != message || at.elapsed() >= self.period)
        {
            writer.event(severity, reason, &message);
            told.0 = Some((message.clone(), Instant::now()));
        }
        writer.waits_for(message);
        Ok(Next::After(self.period))
    }

    fn gone(&self, key: &ObjectKey, _: &mut Writer<'_>) -> Result<()> {
        self.provisioning.underway.forget(key);
        Ok(())
    }
}

impl Binder {
    fn find_volume(&self, claim: &Claim, writer: &mut Writer<'_>) -> Result<Option<Wait>> {
        let (meta, wishes) = (claim.meta(), Wishes::of(claim)?);
        let mut kept = self.kept.get(&meta.key);
        kept.retain(|volume| volume.claim.as_ref().is_some_and(|own| own.admits(meta)));
        // One that has the claim's UID was bound by us or by the scheduler, and must come before one that is only kept for it.
        let is_only_kept =
            |volume: &PersistentVolume| volume.claim.as_ref().is_some_and(|own| own.uid.is_empty());
        let best = kept
            .iter()
            .filter_map(|volume| Some((is_only_kept(volume), wishes.rank(claim, volume)?, volume)));
        let best = best
            .min_by_key(|&(is_only_kept, rank, _)| (is_only_kept, rank))
            .map(|(.., volume)| volume.clone());
        match best.or_else(|| self.choose(claim, &wishes)) {
            Some(volume) => self
                .bind(claim, &volume, writer)
                .inspect_err(|_| self.provisioning.underway.fail(&meta.key))
                .map(|()| None),
            None => self.provisioning.ask(claim, writer),
        }
    }

    fn choose(&self, claim: &Claim, wishes: &Wishes) -> Option<Arc<PersistentVolume>> {
        if self.provisioning.waits_for_consumer(claim) {
            return None;
        }
        let (free, mut chosen) = (self.free.get(&claim.class), self.chosen.lock());
        let chooser = |volume: &PersistentVolume| {
            let is_waiting = |key| self.claims.get(key).is_some_and(|claim| claim.volume_name.is_empty());
            let choice = chosen.get(&volume.meta().key);
            choice.filter(|(version, key)| *version == volume.meta().version && is_waiting(key))
        };
        // A write whose reply was lost may yet land, so the claim keeps to its choice.
        let ranked = free.iter().filter_map(|volume| match chooser(volume) {
            Some((_, key)) if *key != claim.meta().key => None,
            choice => Some(((choice.is_none(), wishes.rank(claim, volume)?), volume)),
        });
        let volume = ranked.min_by_key(|&(rank, _)| rank)?.1.clone();
        chosen.insert(volume.meta().key.clone(), (volume.meta().version.clone(), claim.meta().key.clone()));
        Some(volume)
    }

    fn take_named_volume(&self, claim: &Claim, writer: &mut Writer<'_>) -> Result<Option<Wait>> {
        let name = &claim.volume_name;
        let Some(volume) = self.volumes.get(&ObjectKey::new("", name)) else {
            return Ok(Some(Wait(Warning, "", format!("the volume {name}"))));
        };
        let wait = match &volume.claim {
            None => Wishes::of(claim)?.objection(claim, &volume).map(|why| {
                Wait(Warning, "VolumeMismatch", format!("Cannot bind to requested volume {name:?}: {why}"))
            }),
            Some(own) if own.admits(claim.meta()) => None,
            Some(_) => Some(Wait(
                Warning,
                "FailedBinding",
                format!("volume {name:?} already bound to a different claim."),
            )),
        };
        if wait.is_none() {
            self.bind(claim, &volume, writer)?;
        }
        Ok(wait)
    }

    fn sync_bound(&self, claim: &Claim, writer: &mut Writer<'_>) -> Result<Next> {
        let (key, uid) = (ObjectKey::new("", &claim.volume_name), &*claim.meta().uid);
        let is_ours = |volume: &PersistentVolume| volume.claim.as_ref().is_none_or(|own| own.uid == uid);
        let (reason, message) = match self.volumes.get(&key) {
            Some(volume) if is_ours(&volume) => {
                return self.bind(claim, &volume, writer).map(|()| Next::Idle);
            }
            _ if claim.phase == "Lost" => return Ok(Next::Idle),
            _ if key.name.is_empty() => (
                "ClaimLost",
                "Bound claim has lost reference to PersistentVolume. Data on the volume is lost!",
            ),
            _ => match writer.find::<PersistentVolume>(&PersistentVolume::RESOURCE, &key)? {
                Some(volume) if is_ours(&volume) => return Ok(Next::After(STALE_PAUSE)),
                Some(_) => (
                    "ClaimMisbound",
                    "Two claims are bound to the same volume, this one is bound incorrectly",
                ),
                None => {
                    ("ClaimLost", "Bound claim has lost its PersistentVolume. Data on the volume is lost!")
                }
            },
        };
        set_phase(claim, "Lost", writer)?;
        writer.event(Warning, reason, message);
        Ok(Next::Idle)
    }

    /// Takes the next steps. The volume's phase is left to its own controller.
    fn bind(&self, claim: &Claim, volume: &PersistentVolume, writer: &mut Writer<'_>) -> Result<()> {
        let (meta, name) = (claim.meta(), &volume.meta().key.name);
        let is_named = volume.claim.as_ref().is_some_and(|own| own.uid == *meta.uid);
        if !is_named {
            let reference = json!({
                "apiVersion": "v1",
                "kind": Claim::RESOURCE.kind,
                "namespace": meta.key.namespace,
                "name": meta.key.name,
                "uid": meta.uid,
                "resourceVersion": meta.version.as_str(),
            });
            let mark = volume.claim.is_none().then_some((BOUND_BY_US, Some("yes")));
            let outcome = edit(volume, mark.as_slice(), &json!({"claimRef": reference}), writer);
            if outcome
                .as_ref()
                .is_err_and(|error| !error.downcast_ref().is_some_and(kcm_client::Error::outcome_is_unknown))
            {
                self.chosen.lock().remove(&volume.meta().key);
            }
            outcome.with_context(|| format!("cannot bind the volume {name}"))?;
        }
        if claim.annotations.get(COMPLETED).is_none() {
            let marks = [COMPLETED].into_iter().chain((claim.volume_name != *name).then_some(BOUND_BY_US));
            return edit(
                claim,
                &Vec::from_iter(marks.map(|key| (key, Some("yes")))),
                &json!({"volumeName": name}),
                writer,
            );
        }
        if is_named && volume.phase == "Bound" { report_bound(claim, volume, writer) } else { Ok(()) }
    }
}

fn set_phase(claim: &Claim, phase: &str, writer: &mut Writer<'_>) -> Result<()> {
    let status = json!({"phase": phase, "accessModes": null, "capacity": null, "currentVolumeAttributesClassName": null});
    writer.replace_status(claim, &status).map(drop).context("cannot update the status")
}

/// After the binding, capacity and attribute class are for a resizer to report.
fn report_bound(claim: &Claim, volume: &PersistentVolume, writer: &mut Writer<'_>) -> Result<()> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Reported {
        status: Option<Box<Reported>>,
        access_modes: Vec<CompactString>,
    }
    let modes = claim.parse::<Reported>()?.status.unwrap_or_default().access_modes;
    if claim.phase == "Bound" && modes == volume.access_modes {
        return Ok(());
    }
    let mut status = json!({"phase": "Bound", "accessModes": volume.access_modes});
    if claim.phase != "Bound" {
        let earlier = volume.annotations.get(CAPACITY_BEFORE_RESIZE).and_then(|text| text.parse().ok());
        status["capacity"] = json!({"storage": earlier.unwrap_or(volume.capacity)});
    }
    if claim.phase == "Pending" && !volume.attribute_class.is_empty() {
        status["currentVolumeAttributesClassName"] = volume.attribute_class.as_str().into();
    }
    writer.replace_status(claim, &status).map(drop).context("cannot update the status")
}
