//! The claims of one parent.
//!
//! A claim that is to outlive its parent never has it as an owner. Otherwise a foreground deletion, or a finalizer taken off
//! by hand, would have the garbage collector delete it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::bail;
use kcm_client::Error;
use kcm_common::outcomes::all;
use kcm_informer::{Cached, Meta, Typed};
use kcm_model::{Annotated, Conditions, PersistentVolumeClaim as Claim, Quantity};
use kcm_runtime::{Result, Writer};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Keeper, Origin};
use crate::instance_set::model::name::Name;
use crate::instance_set::model::pod::Pod;
use crate::instance_set::model::spec::Fate;
use crate::instance_set::model::{items, keys, lacks_any};
use crate::instance_set::parent::{Parent, Stale};
use crate::instance_set::planner::blueprint::{Blueprint, ClaimTemplate};
use crate::instance_set::planner::roster::Roster;

pub struct Claims<'a> {
    keeper: &'a Keeper,
    parent: &'a Parent<'a>,
    /// The parent's children, by name.
    own: BTreeMap<String, (Arc<Claim>, Details)>,
    /// The pods with a claim that has less than it asks for.
    expanding: BTreeSet<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    metadata: Annotated,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    access_modes: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    capacity: Capacity,
    conditions: Conditions,
}

#[derive(Default, Deserialize)]
struct Capacity {
    storage: Option<Quantity>,
}

impl<'a> Claims<'a> {
    pub fn new(keeper: &'a Keeper, parent: &'a Parent<'a>) -> Self {
        let mut claims = Self { keeper, parent, own: BTreeMap::new(), expanding: BTreeSet::new() };
        for claim in keeper.claims.of(parent) {
            let details: Details = claim.parse().unwrap_or_default();
            if details.status.capacity.storage.is_some_and(|capacity| capacity < claim.requested) {
                claims.expanding.extend(claim.meta().labels.get(keys::POD_NAME).map(Name::from));
            }
            claims.own.insert(claim.meta().key.name.to_string(), (claim, details));
        }
        claims
    }

    fn metas(&self) -> impl Iterator<Item = &Meta> {
        self.own.values().map(|(claim, _)| claim.meta())
    }

    pub fn are_expanding(&self, pod: &Name) -> bool {
        self.expanding.contains(pod)
    }

    /// The status of the `Restore` condition of each wanted claim that is restored from somewhere.
    pub fn restores(&self, roster: &Roster) -> Vec<Option<&str>> {
        let claims = roster
            .seats()
            .flat_map(|(pod, blueprint)| blueprint.claims.iter().map(move |claim| (pod, claim)));
        let status = |(pod, claim): (&Name, &ClaimTemplate)| {
            let (_, details) = self.own.get(&claim.name_for(self.parent.name(), pod))?;
            Some(details.status.conditions.get("Restore")?.status.as_str())
        };
        claims
            .filter(|(_, claim)| claim.metadata.annotations.contains_key(keys::RESTORE_SOURCE))
            .map(status)
            .collect()
    }

    /// Gives the claims the owner that goes with what the parent's deletion should do to them.
    pub fn align_owners(&self, fate: Fate, writer: &mut Writer<'_>) -> Result<()> {
        match fate {
            Fate::Delete => self.parent.adopt(&Claim::RESOURCE, self.metas(), writer),
            Fate::Retain => self.disown(writer).map(drop),
        }
    }

    /// Returns whether any still had the parent as an owner.
    pub fn disown(&self, writer: &mut Writer<'_>) -> Result<bool> {
        let owned = Vec::from_iter(self.metas().filter(|claim| !claim.owners.is_empty()));
        all(owned.iter().map(|claim| {
            let changes = json!({"metadata": {"ownerReferences": self.parent.owners_for(claim, false)}});
            self.parent.patch(&Claim::RESOURCE, claim, changes, writer)
        }))?;
        Ok(!owned.is_empty())
    }

    /// Returns whether any of the doomed still exists.
    pub fn delete(&self, is_doomed: impl Fn(&Meta) -> bool, writer: &mut Writer<'_>) -> Result<bool> {
        let doomed = Vec::from_iter(self.metas().filter(|claim| is_doomed(claim)));
        if doomed.iter().any(|claim| !claim.is_terminating()) {
            self.parent.confirm(writer)?;
            self.parent.delete(&Claim::RESOURCE, doomed.iter().copied(), writer)?;
        }
        Ok(!doomed.is_empty())
    }

    /// Creates the missing claims of pods to be. Takes out those pods that would mount a claim which is being deleted.
    pub fn provide(
        &self,
        members: &mut Vec<(&Name, &Blueprint)>,
        origin: &Origin<'_>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let find = |pod: &Name, claim: &ClaimTemplate| self.find(&claim.name_for(origin.set_name, pod));
        members.retain(|(pod, blueprint)| {
            blueprint
                .claims
                .iter()
                .filter_map(|claim| find(pod, claim))
                .all(|claim| !claim.meta().is_terminating())
        });
        let mut missing = Vec::new();
        for (pod, blueprint) in members {
            for claim in blueprint.claims.iter().filter_map(|claim| find(pod, claim)) {
                if let Some(other) = self.other_user(claim.meta(), pod) {
                    bail!("{pod} cannot have the claim {}, which is that of {other}", claim.meta().key.name);
                }
            }
            let claims = blueprint.claims.iter().filter(|claim| find(pod, claim).is_none());
            missing.extend(claims.map(|claim| origin.claim(pod, blueprint, claim)));
        }
        self.create(&missing, writer)
    }

    /// Updates the claims of wanted members, and replaces one that a pod is waiting for.
    pub fn maintain<'m>(
        &self,
        members: impl Iterator<Item = (&'m Name, &'m Blueprint, Option<&'m Pod>)>,
        origin: &Origin<'_>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let (mut missing, mut outcome) = (Vec::new(), Ok(()));
        for (name, blueprint, pod) in members {
            for template in &blueprint.claims {
                let claim_name = template.name_for(origin.set_name, name);
                let Some((claim, details)) = self.own.get(&claim_name) else {
                    let is_awaited =
                        pod.is_some_and(|pod| !pod.meta.is_terminating() && pod.mounts(&claim_name));
                    if is_awaited && self.find(&claim_name).is_none() {
                        missing.push(origin.claim(name, blueprint, template));
                    }
                    continue;
                };
                let labels = origin.claim_labels(name, blueprint, template);
                let annotations = &template.metadata.annotations;
                let changes = if lacks_any(&claim.meta().labels, &labels)
                    || lacks_any(&details.metadata.annotations, annotations)
                {
                    Some(json!({"metadata": {"labels": labels, "annotations": annotations}}))
                } else {
                    spec_change(claim, details, template)
                };
                if let Some(changes) = changes.filter(|_| !claim.meta().is_terminating()) {
                    outcome = outcome.and(self.parent.patch(&Claim::RESOURCE, claim.meta(), changes, writer));
                }
            }
        }
        outcome.and(self.create(&missing, writer))
    }

    /// Claims with a prefix can have one name in two sets. One that another set has retained and left is free.
    fn other_user<'c>(&self, claim: &'c Meta, pod: &Name) -> Option<&'c str> {
        let other = claim.labels.get(keys::POD_NAME).filter(|other| *other != &**pod)?;
        let is_foreign = !self.own.contains_key(claim.key.name.as_str());
        let is_mounted = self
            .keeper
            .pods
            .informer
            .get(&self.parent.key(other))
            .is_some_and(|other| other.mounts(&claim.key.name));
        (is_mounted || (is_foreign && claim.controller().is_some())).then_some(other)
    }

    /// Whoever it belongs to.
    fn find(&self, name: &str) -> Option<Arc<Claim>> {
        self.keeper.claims.informer.get(&self.parent.key(name))
    }

    fn create(&self, manifests: &[Value], writer: &mut Writer<'_>) -> Result<()> {
        match self.parent.create(&Claim::RESOURCE, manifests, writer) {
            Err(error) if error.downcast_ref().is_some_and(Error::is_already_exists) => Err(Stale.into()),
            outcome => outcome,
        }
    }
}

/// One change at a time, so that one which the server refuses holds up no earlier one. Only a bound claim can grow.
fn spec_change(claim: &Claim, details: &Details, template: &ClaimTemplate) -> Option<Value> {
    if let Some(storage) =
        template.storage.filter(|&storage| storage > claim.requested && details.status.phase == "Bound")
    {
        return Some(json!({"spec": {"resources": {"requests": {"storage": storage}}}}));
    }
    let modes =
        BTreeSet::from_iter(items(&template.json["spec"]["accessModes"]).iter().filter_map(Value::as_str));
    let is_same = modes.is_empty() || modes.iter().eq(&details.spec.access_modes);
    (!is_same).then(|| json!({"spec": {"accessModes": modes}}))
}
