//! The reconciler of sets that run their pods themselves.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Meta, ObjectKey, Typed};
use kcm_model::ConfigMap;
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::{Map, Value, json};

use super::placement::Found;
use super::retention::spare;
use super::service::{Routing, Services};
use super::summary::{Goal, Sighting, Summary, listed};
use super::{annotated_map, read_set, template_source, wakes};
use crate::instance_set::children::{Children, Kind};
use crate::instance_set::model::name::Name;
use crate::instance_set::model::pod::Pod;
use crate::instance_set::model::spec::{Fate, Retention, SetSpec, UpdateType};
use crate::instance_set::model::status::{RESTRICTED, SetStatus, Verdicts};
use crate::instance_set::model::views::{Instance, InstanceSet, spec_of};
use crate::instance_set::model::{Flaw, Texts, keys};
use crate::instance_set::parent::{Parent, SOON, report};
use crate::instance_set::planner::order::{Rules, Scaling};
use crate::instance_set::planner::revisions::{self, Maker, Stored};
use crate::instance_set::planner::roster::Roster;
use crate::instance_set::pods::claims::Claims;
use crate::instance_set::pods::{Flock, Keeper, Origin, Round};
use crate::instance_set::{COMPONENT, Parts, Settings};

const RESTORE: &str = "Restore";

struct Direct {
    keeper: Keeper,
    services: Services,
    config_maps: Children<Meta>,
    /// For what a set has left from delegating.
    instances: Children<Instance>,
    settings: Settings,
}

/// The controller of the sets without `enableInstanceAPI`.
pub fn controller(Parts { factory, client, settings, .. }: Parts<'_>) -> Result<Box<dyn AnyController>> {
    let (own, keeper) = (factory.informer::<InstanceSet>()?, Keeper::new(factory)?);
    let (services, config_maps) =
        (Services(Children::new(factory.informer()?)), Children::managed(factory, ConfigMap::RESOURCE)?);
    let instances = Children::new(factory.informer()?);
    let builder = keeper
        .wire(Builder::new(COMPONENT, client, &own), Kind::Set)
        .only_on(|change| !change.object().is_delegating)
        .watches(&services.0.informer, wakes(&own, false))
        .watches(&instances.informer, wakes(&own, false))
        .watches(&config_maps.informer, wakes(&own, false));
    Ok(Box::new(builder.build(Direct { keeper, services, config_maps, instances, settings })))
}

impl Reconciler for Direct {
    type Object = InstanceSet;
    type State = Notices;

    fn sync(&self, set: &InstanceSet, notices: &mut Notices, writer: &mut Writer<'_>) -> Result<Next> {
        if set.is_delegating {
            return Ok(Next::Idle);
        }
        let parent = Parent { kind: Kind::Set, meta: set.meta(), settings: &self.settings };
        parent.reconcile(notices, writer, |notices, writer| {
            let spec = spec_of(set)?;
            let (policy, is_paused) = (Retention::in_any(&spec), spec["paused"] == true);
            let leftovers = Vec::from_iter(self.instances.of(&parent).into_iter().map(Found::at_home));
            let owned = match spare(&parent, policy, &self.keeper, &leftovers, writer) {
                Ok(true) => return Ok(Next::Idle),
                Ok(false)
                    if is_paused || parent.meta.is_terminating() || policy.when_deleted == Fate::Retain =>
                {
                    Ok(())
                }
                Ok(false) => Claims::new(&self.keeper, &parent).align_owners(Fate::Delete, writer),
                Err(error) => Err(error),
            };
            match (parent.meta.is_terminating(), is_paused) {
                (true, true) => owned.map(|()| Next::Idle),
                (true, false) => owned.and_then(|()| self.dismantle(&parent, policy.when_deleted, writer)),
                (false, _) => {
                    self.run(set, &parent, &spec, notices, writer).and_then(|next| owned.map(|()| next))
                }
            }
        })
    }

    fn gone(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<()> {
        if self.settings.manages(&key.namespace) { self.services.release_after(key, writer) } else { Ok(()) }
    }
}

impl Direct {
    fn dismantle(&self, parent: &Parent<'_>, fate: Fate, writer: &mut Writer<'_>) -> Result<Next> {
        let is_bare =
            self.keeper.dismantle(parent, fate, false, writer)? & self.services.dismantle(parent, writer)?;
        let config_maps = self.config_maps.of(parent);
        let owned =
            config_maps.iter().map(Arc::as_ref).filter(|map| parent.owns(map) && !parent.is_orphaning());
        parent.delete(&ConfigMap::RESOURCE, owned, writer)?;
        if is_bare { parent.release(writer) } else { Ok(Next::Idle) }
    }

    fn run(
        &self,
        set: &InstanceSet,
        parent: &Parent<'_>,
        json: &Value,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        let ((spec, care), pods) = (read_set(set, parent, json, writer)?, self.keeper.pods_of(parent));
        let labelled = pods
            .iter()
            .map(|(name, pod)| (name.clone(), pod.label(keys::TEMPLATE_NAME).to_owned()))
            .collect();
        let mut roster = Roster::plan(parent.name(), json, &spec, &set.status.assigned_ordinals, &labelled)?;
        let (rules, nodes) = (Rules::of(&spec, &care.roles)?, annotated_map(set, keys::NODES_ONCE)?);
        let proposed_account =
            set.annotations.get(keys::PROPOSED_ACCOUNT).filter(|account| !account.is_empty());
        let aliases =
            revisions::assign(&mut roster, Maker::Set { proposed_account }, &set.annotations, &stored(set)?)?;

        let mut annotations = progress(set, &roster, &pods, &nodes, proposed_account);
        annotations.extend(aliases.map(|aliases| (keys::ALIASES.to_owned(), aliases)));
        if !annotations.is_empty() {
            return parent.edit(json!({"annotations": annotations}), writer);
        }
        let claims_fate = care.retention.when_deleted;
        let origin =
            Origin { parent, set_name: parent.name(), care: &care, claims_fate, proposed_account, nodes };
        let flock = Flock::new(&self.keeper, origin, &roster, pods);
        let (mut supported, mut scaled, mut round) = (Ok(()), Ok(None), None);
        if !spec.paused {
            let (wanted, standings) = (roster.names().filter(|_| !spec.stop).collect(), flock.standings());
            let routing = roster.blueprints.first().and_then(|default| Routing::of(&spec, &default.spec));
            supported = self
                .services
                .keep(set, parent, routing, writer)
                .and(self.sweep(set, parent, writer))
                .and(flock.maintain(writer));
            let Scaling { create, remove } = rules.scale(&wanted, &standings);
            let fate = if spec.stop { Fate::Retain } else { care.retention.when_scaled };
            // A member is not given up for one that cannot be made.
            scaled = flock
                .create(&create, writer)
                .and_then(|retry| flock.remove(&remove, fate, writer).map(|()| retry));
            round = Some(match spec.instance_update_strategy.r#type {
                UpdateType::RollingUpdate => flock.update(&rules.round(&wanted, &standings), notices, writer),
                UpdateType::OnDelete => Ok(Round::Done),
            });
        }

        let status = describe(
            set,
            parent,
            &spec,
            &roster,
            &flock,
            round.as_ref().and_then(|round| round.as_ref().ok()),
        );
        writer.retry_within(flock.next_change());
        let reported = report(set, &set.status, &status, writer);
        let next = Next::earliest([
            flock.next_change(),
            scaled?,
            (round.transpose()? == Some(Round::Postponed)).then_some(SOON),
        ]);
        supported.and(reported).map(|()| next)
    }

    /// A set has no use for a ConfigMap but that of its templates.
    fn sweep(&self, set: &InstanceSet, parent: &Parent<'_>, writer: &mut Writer<'_>) -> Result<()> {
        let (source, config_maps) = (template_source(set)?, self.config_maps.of(parent));
        let is_stray = |map: &&Meta| {
            Kind::Set.labelled_on(map) == Some(parent.name()) && source.as_deref() != Some(&map.key.name)
        };
        parent.delete(&ConfigMap::RESOURCE, config_maps.iter().map(Arc::as_ref).filter(is_stray), writer)
    }
}

/// Templates in a ConfigMap change without the generation, so what is stored says nothing about them.
fn stored(set: &InstanceSet) -> Result<Stored, Flaw> {
    let status = &set.status;
    if status.observed_generation != set.meta().generation || template_source(set)?.is_some() {
        return Ok(Stored::default());
    }
    let both = status.update_revisions.plain().zip(status.deferred_updated_revisions.plain());
    let (wanted, deferred) =
        both.ok_or_else(|| Flaw("the compressed revisions in the status cannot be read".to_owned()))?;
    Ok(Stored { wanted, deferred })
}

/// The changes to those of a set's annotations that track its pods.
fn progress(
    set: &InstanceSet,
    roster: &Roster,
    pods: &BTreeMap<Name, Arc<Pod>>,
    nodes: &Texts,
    proposed_account: Option<&str>,
) -> Map<String, Value> {
    let (mut changes, mut awaited) = (Map::new(), nodes.clone());
    // One that is leaving is about to need its entry.
    let has_arrived = |pod: &Pod, node: &str| pod.spec.node_name == node && !pod.meta.is_terminating();
    awaited.retain(|name, node| !pods.get(&name.as_str().into()).is_some_and(|pod| has_arrived(pod, node)));
    if awaited != *nodes {
        changes.insert(
            keys::NODES_ONCE.to_owned(),
            json!((!awaited.is_empty()).then(|| json!(awaited).to_string())),
        );
    }
    let has_account = |(name, pod): (&Name, &Arc<Pod>)| {
        roster
            .get(name)
            .is_some_and(|blueprint| blueprint.revision.of_new_pods() == pod.label(keys::REVISION))
    };
    if let Some(account) = proposed_account.filter(|_| set.annotations.get(keys::ACCOUNT_IN_USE).is_none())
        && !pods.is_empty()
        && pods.iter().all(has_account)
    {
        changes.insert(keys::ACCOUNT_IN_USE.to_owned(), account.into());
    }
    changes
}

fn describe(
    set: &InstanceSet,
    parent: &Parent<'_>,
    spec: &SetSpec,
    roster: &Roster,
    flock: &Flock<'_>,
    round: Option<&Round>,
) -> SetStatus {
    let sighting = |(name, pod): (&Name, &Arc<Pod>)| {
        let (status, has_failed) = flock.observe(name);
        let sighting = Sighting {
            template: pod.meta.labels.get(keys::TEMPLATE_NAME).map(str::to_owned),
            revision: status.current_revision.clone(),
            counts: pod.has_phase(),
            is_terminating: pod.meta.is_terminating(),
            is_updated: status.up_to_date,
            has_failed,
            pod: status,
        };
        (name.clone(), sighting)
    };
    let goal = |revision: &String| Goal { revision: revision.clone(), pod_revision: revision.clone() };
    let goals = roster.seats().map(|(name, blueprint)| (name, goal(&blueprint.revision.wanted))).collect();
    let (sightings, now) = (flock.pods.iter().map(sighting).collect(), Timestamp::now());
    let mut status = Summary { parent, spec, roster, goals, sightings }.status(&set.status, now);
    let deferred = roster
        .seats()
        .filter_map(|(name, blueprint)| Some((name.to_string(), blueprint.revision.deferred.clone()?)));
    status.deferred_updated_revisions.set(deferred.collect(), parent.settings.max_plain_revisions);

    let is_restoring = status.conditions.get(RESTORE).is_none_or(|restore| restore.status == "Unknown");
    let mut verdicts =
        Verdicts { conditions: &mut status.conditions, generation: parent.meta.generation, now };
    match round {
        Some(Round::Restricted(name)) => verdicts.flag(RESTRICTED, Some(&listed([name]))),
        Some(_) => verdicts.flag(RESTRICTED, None),
        None => {}
    }
    match flock.claims.restores(roster) {
        restores if restores.is_empty() || !is_restoring => {}
        restores if restores.contains(&Some("False")) => verdicts.set(RESTORE, "False", "RestoreFailed", ""),
        restores if restores.iter().all(|status| *status == Some("True")) => {
            verdicts.set(RESTORE, "True", "RestoreCompleted", "")
        }
        _ => verdicts.set(RESTORE, "Unknown", "RestoreRunning", ""),
    }
    status
}
