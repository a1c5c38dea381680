//! The reconciler of sets that leave their pods to Instances, which may be in other clusters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::bail;
use jiff::Timestamp;
use kcm_client::events::Severity::Warning;
use kcm_common::notices::Notices;
use kcm_common::outcomes::all;
use kcm_informer::{Cached, Typed};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::{Value, json};

use super::instances::{Delegation, Edit, Member, Wanted};
use super::placement::{Atlas, Census, contexts_of};
use super::retention::{policy_of, spare, tell};
use super::service::{Routing, Services};
use super::summary::{Sighting, Summary, listed};
use super::{read_set, wakes};
use crate::instance_set::children::{Children, Kind};
use crate::instance_set::model::name::Name;
use crate::instance_set::model::spec::{Retention, SetSpec};
use crate::instance_set::model::status::{Entry, PodStatus, Presence, RESTRICTED, SetStatus, Verdicts};
use crate::instance_set::model::views::{Instance, InstanceSet, spec_of};
use crate::instance_set::model::{Flaw, keys};
use crate::instance_set::parent::{Parent, report};
use crate::instance_set::planner::order::{Rules, Scaling, Standing, Standings, State};
use crate::instance_set::planner::roster::Roster;
use crate::instance_set::pods::Keeper;
use crate::instance_set::{Parts, Settings, assistants};

const UNREACHABLE: &str = "ClusterUnreachable";
/// How often a set looks whether a cluster has caught up.
const CATCH_UP_POLL: Duration = Duration::from_millis(200);

struct Delegating {
    atlas: Atlas,
    services: Services,
    /// For what a set has left from direct mode.
    keeper: Keeper,
    settings: Settings,
}

/// The controller of the sets with `enableInstanceAPI`.
pub fn controller(
    Parts { factory, client, clusters, settings }: Parts<'_>,
) -> Result<Box<dyn AnyController>> {
    let (own, atlas, keeper) =
        (factory.informer::<InstanceSet>()?, Atlas::new(factory, clusters)?, Keeper::new(factory)?);
    let services = Services(Children::new(factory.informer()?));
    let mut builder = Builder::new("instance-set-controller-2", client, &own)
        .only_on(|change| change.object().is_delegating)
        .watches(&atlas.home.informer, wakes(&own, true))
        .watches(&services.0.informer, wakes(&own, true))
        .watches(&keeper.pods.informer, wakes(&own, true))
        .watches(&keeper.claims.informer, wakes(&own, true));
    for remote in atlas.remotes() {
        let sets = own.clone();
        let placed = move || {
            sets.list()
                .iter()
                .filter(|set| !contexts_of(set).is_empty())
                .map(|set| set.meta().key.clone())
                .collect()
        };
        builder = builder.watches_remote(remote, wakes(&own, true), placed);
    }
    Ok(Box::new(builder.build(Delegating { atlas, services, keeper, settings })))
}

impl Reconciler for Delegating {
    type Object = InstanceSet;
    type State = (Notices, BTreeSet<Name>);

    fn sync(
        &self,
        set: &InstanceSet,
        (notices, elsewhere): &mut Self::State,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        if !set.is_delegating {
            return Ok(Next::Idle);
        }
        let parent = Parent { kind: Kind::Set, meta: set.meta(), settings: &self.settings };
        parent.reconcile(notices, writer, |notices, writer| {
            let (spec, census) = (spec_of(set)?, self.atlas.census(set, &parent, elsewhere));
            let spared = spare(&parent, Retention::in_any(&spec), &self.keeper, &census.found, writer);
            if matches!(spared, Ok(true)) || census.is_early {
                return Ok(Next::After(CATCH_UP_POLL));
            }
            for (context, reason) in &census.lost {
                notices.tell(
                    writer,
                    Warning,
                    UNREACHABLE,
                    &format!("cluster {context} is out of reach: {reason}"),
                );
                writer.waits_for(format!("cluster {context} to be in reach"));
            }
            // A set that never had an Instance can go whatever its placement says.
            let was_empty = set.status.current_revisions == Default::default();
            if let Some(context) = census.unknown.filter(|_| !(parent.meta.is_terminating() && was_empty)) {
                bail!(Flaw(format!(
                    "the placement names {context:?}, which is not in --multi-cluster-contexts"
                )));
            }
            match (parent.meta.is_terminating(), spec["paused"] == true) {
                (true, true) => spared.map(|_| Next::Idle),
                (true, false) => spared.and_then(|_| self.dismantle(set, &parent, &spec, &census, writer)),
                (false, _) => self.run(set, &parent, &spec, &census, writer).and(spared).map(|_| Next::Idle),
            }
        })
    }
}

impl Delegating {
    fn dismantle(
        &self,
        set: &InstanceSet,
        parent: &Parent<'_>,
        spec: &Value,
        census: &Census<'_>,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        let retention = Retention::in_any(spec);
        let is_bare = self.keeper.dismantle(parent, retention.when_deleted, false, writer)?
            & self.services.dismantle(parent, writer)?;
        let is_own = |instance: &Instance| parent.owns(instance.meta()) || !contexts_of(set).is_empty();
        let doomed = Vec::from_iter(
            census.found.iter().filter(|found| is_own(&found.instance) && !parent.is_orphaning()),
        );
        if doomed.iter().any(|found| !found.instance.meta().is_terminating()) {
            parent.confirm(writer)?;
        }
        all(doomed.iter().map(|found| match policy_of(found) == retention {
            true => found
                .spot
                .write(writer, |writer| parent.delete(&Instance::RESOURCE, [found.instance.meta()], writer)),
            false => tell(parent, retention, found, writer),
        }))?;
        if is_bare && doomed.is_empty() && census.lost.is_empty() {
            census.confirm(parent, writer)?;
            return parent.release(writer);
        }
        let mut status = set.status.clone();
        flag_lost(&mut status, parent, census);
        report(set, &set.status, &status, writer).map(|()| Next::Idle)
    }

    fn run(
        &self,
        set: &InstanceSet,
        parent: &Parent<'_>,
        json: &Value,
        census: &Census<'_>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let ((spec, care), is_placed) = (read_set(set, parent, json, writer)?, !contexts_of(set).is_empty());
        if set.annotations.get(keys::NODES_ONCE).is_some() {
            bail!(Flaw(format!("the annotation {} does not work with enableInstanceAPI", keys::NODES_ONCE)));
        }
        let mut members = BTreeMap::new();
        for found in &census.found {
            if members.insert(found.name(), Member::new(found)?).is_some() {
                bail!(Flaw(format!("the Instance {} is in two clusters", found.name())));
            }
        }
        let earlier: BTreeMap<_, _> =
            set.status.instance_status.iter().map(|entry| (&entry.pod_name, entry)).collect();
        let remembered = census
            .remembered
            .iter()
            .map(|name| (name, earlier.get(name).and_then(|entry| entry.template_name.as_deref())));
        let labelled = members.iter().map(|(name, member)| (name, member.template())).chain(remembered);
        let labelled = labelled
            .map(|(name, template)| (name.clone(), template.unwrap_or_default().to_owned()))
            .collect();
        let roster = Roster::plan(parent.name(), json, &spec, &set.status.assigned_ordinals, &labelled)?;
        let rules = Rules::of(&spec, &care.roles)?;
        let references = if is_placed && !spec.paused { &spec.instance_assistant_objects[..] } else { &[] };
        let delegation = Delegation::new(parent, json, assistants::gather(parent, references, writer)?);
        let wanted =
            roster.seats().map(|(name, blueprint)| (name, delegation.wanted(name, blueprint))).collect();
        let sync = Sync {
            parent,
            spec: &spec,
            census,
            delegation: &delegation,
            wanted: &wanted,
            members: &members,
            earlier,
        };

        let mut outcome = Ok(());
        if !spec.paused {
            let routing = roster
                .blueprints
                .first()
                .filter(|_| !is_placed)
                .and_then(|default| Routing::of(&spec, &default.spec));
            let local = census.found.iter().filter(|_| !is_placed).map(|found| found.instance.meta());
            outcome = self.services.keep(set, parent, routing, writer).and(parent.adopt(
                &Instance::RESOURCE,
                local,
                writer,
            ));
            outcome = outcome.and(sync.steer(&rules, writer));
        }
        outcome.and(report(set, &set.status, &sync.describe(set, &roster), writer))
    }
}

/// One sync of a sound set.
struct Sync<'a> {
    parent: &'a Parent<'a>,
    spec: &'a SetSpec,
    census: &'a Census<'a>,
    delegation: &'a Delegation<'a>,
    wanted: &'a BTreeMap<&'a Name, Wanted<'a>>,
    members: &'a BTreeMap<Name, Member<'a>>,
    /// What the last status said.
    earlier: BTreeMap<&'a Name, &'a Entry>,
}

impl Sync<'_> {
    fn standings(&self) -> Standings {
        // To start a stopped one is to create its pod.
        let has_pod = |name: &Name, member: &Member<'_>| match self.spec.stop {
            true => !member.is_at_rest(),
            false => !member.is_stopped() || member.is_terminating() || !self.wanted.contains_key(name),
        };
        let members = self.members.iter().filter(|(name, member)| has_pod(name, member));
        let mut standings: Standings =
            members.map(|(name, member)| (name.clone(), member.standing(self.wanted.get(name)))).collect();
        let names = self.wanted.keys().copied().chain(&self.census.remembered);
        for name in names.filter(|name| !self.members.contains_key(name) && self.census.doubts(name)) {
            let role = self.earlier.get(name).map(|entry| entry.pod.role.clone()).unwrap_or_default();
            standings.insert(
                name.clone(),
                Standing { state: State::Unknown, is_available: false, role, is_outdated: true },
            );
        }
        standings
    }

    fn steer(&self, rules: &Rules<'_>, writer: &mut Writer<'_>) -> Result<()> {
        let (standings, is_stopped) = (self.standings(), self.spec.stop);
        let running: BTreeSet<_> = self.wanted.keys().copied().filter(|_| !is_stopped).collect();
        let Scaling { create, remove } = rules.scale(&running, &standings);
        let created = all(create
            .into_iter()
            .filter_map(|name| self.wanted.get(name))
            .map(|wanted| self.start(wanted, writer)));

        let (remove, roll) =
            (BTreeSet::from_iter(remove), BTreeSet::from_iter(rules.round(&running, &standings)));
        let takes_away =
            !roll.is_empty() || remove.iter().any(|name| standings[*name].state != State::Leaving);
        // A member is not given up for one that cannot be made.
        let cleared =
            created.and_then(|()| if takes_away { self.census.confirm(self.parent, writer) } else { Ok(()) });
        let edits =
            self.members.iter().filter(|(_, member)| !member.is_terminating()).map(|(name, member)| {
                let is_removed = remove.contains(name) && cleared.is_ok();
                let edit = Edit {
                    roll_to: self.wanted.get(name).filter(|_| roll.contains(name) && cleared.is_ok()),
                    is_scaled_down: !is_stopped
                        && (is_removed || (member.is_scaled_down() && !self.wanted.contains_key(name))),
                    is_stopped: (is_stopped && is_removed).then_some(true),
                };
                // The Instance must know why it goes, and under which policy, before it does.
                if !self.delegation.apply(member, &edit, writer)? && is_removed && !is_stopped {
                    self.parent.confirm(writer)?;
                    let found = member.found;
                    found.spot.write(writer, |writer| {
                        self.parent.delete(&Instance::RESOURCE, [found.instance.meta()], writer)
                    })?;
                }
                Ok(())
            });
        let edited = all(edits);
        cleared.and(edited)
    }

    fn start(&self, wanted: &Wanted<'_>, writer: &mut Writer<'_>) -> Result<()> {
        if let Some(member) = self.members.get(wanted.name) {
            let edit = Edit { roll_to: Some(wanted), is_stopped: Some(false), ..Edit::default() };
            return self.delegation.apply(member, &edit, writer).map(drop);
        }
        let Some(spot) = self.census.target(wanted.name) else { return Ok(()) };
        spot.write(writer, |writer| {
            self.parent.create(&Instance::RESOURCE, &[self.delegation.manifest(wanted, spot)], writer)
        })
    }

    fn describe(&self, set: &InstanceSet, roster: &Roster) -> SetStatus {
        let members =
            self.members.iter().map(|(name, member)| (name.clone(), member.sighting(self.wanted.get(name))));
        let revisions = set.status.current_revisions.plain().unwrap_or_default();
        // It still counts, with what was last said of it, but nobody knows it to be ready.
        let remembered = self.census.remembered.iter().map(|name| {
            let entry = self.earlier.get(name).copied().cloned().unwrap_or_default();
            let counts = !self.spec.stop || entry.pod.current_state != Presence::Absent;
            let pod = PodStatus { ready: false, available: false, up_to_date: false, ..entry.pod };
            let revision = revisions.get(&**name).cloned().unwrap_or_default();
            (
                name.clone(),
                Sighting { template: entry.template_name, revision, counts, pod, ..Sighting::default() },
            )
        });
        let goals =
            self.wanted.iter().map(|(&name, wanted)| (name, wanted.goal(self.members.get(name)))).collect();
        let (sightings, now) = (members.chain(remembered).collect(), Timestamp::now());
        let mut status = Summary { parent: self.parent, spec: self.spec, roster, goals, sightings }
            .status(&set.status, now);

        let is_restricted =
            |member: &Member<'_>| member.found.instance.status.conditions.holding(RESTRICTED).is_some();
        let restricted = Vec::from_iter(
            self.members.iter().filter(|(_, member)| is_restricted(member)).map(|(name, _)| name),
        );
        let mut verdicts =
            Verdicts { conditions: &mut status.conditions, generation: self.parent.meta.generation, now };
        verdicts.flag(RESTRICTED, (!restricted.is_empty()).then(|| listed(restricted)).as_deref());
        flag_lost(&mut status, self.parent, self.census);
        status
    }
}

fn flag_lost(status: &mut SetStatus, parent: &Parent<'_>, census: &Census<'_>) {
    let names = (!census.lost.is_empty()).then(|| json!(Vec::from_iter(census.lost.keys())).to_string());
    let mut verdicts = Verdicts {
        conditions: &mut status.conditions,
        generation: parent.meta.generation,
        now: Timestamp::now(),
    };
    verdicts.flag(UNREACHABLE, names.as_deref());
}
