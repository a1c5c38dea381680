//! The status of a set, from what either mode has seen of its members.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::json;

use crate::instance_set::model::Texts;
use crate::instance_set::model::name::Name;
use crate::instance_set::model::spec::SetSpec;
use crate::instance_set::model::status::{
    AVAILABLE, Counters, Desired, Entry, FAILURE, PodStatus, READY, SetStatus, TemplateStatus, Verdicts,
};
use crate::instance_set::parent::Parent;
use crate::instance_set::planner::roster::Roster;

/// So many names of the longest kind fit in the message of a condition.
const MOST_LISTED: usize = 120;

/// One pod or Instance that exists.
#[derive(Default)]
pub struct Sighting {
    /// What it is labelled with.
    pub template: Option<String>,
    /// Its revision label, or the hash of an Instance.
    pub revision: String,
    /// Whether it is one of `status.replicas`.
    pub counts: bool,
    pub is_terminating: bool,
    pub is_updated: bool,
    pub has_failed: bool,
    pub pod: PodStatus,
}

/// What a set wants of one name.
pub struct Goal {
    /// For `updateRevisions`.
    pub revision: String,
    pub pod_revision: String,
}

pub struct Summary<'a> {
    pub parent: &'a Parent<'a>,
    pub spec: &'a SetSpec,
    pub roster: &'a Roster,
    pub goals: BTreeMap<&'a Name, Goal>,
    pub sightings: BTreeMap<Name, Sighting>,
}

/// The message of a condition that is about some members.
pub fn listed<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    json!(Vec::from_iter(names.into_iter().take(MOST_LISTED))).to_string()
}

impl Summary<'_> {
    pub fn status(&self, old: &SetStatus, now: Timestamp) -> SetStatus {
        let (generation, most) = (self.parent.meta.generation, self.parent.settings.max_plain_revisions);
        let (counters, is_done) = count(self.sightings.values(), self.spec.replicas());
        let mut status = SetStatus {
            observed_generation: generation,
            counters,
            assigned_ordinals: self.roster.assigned.clone(),
            templates_status: self.templates(),
            instance_status: self.entries(old),
            ..old.clone()
        };
        let wanted: Texts =
            self.goals.iter().map(|(name, goal)| (name.to_string(), goal.revision.clone())).collect();
        wanted.values().next_back().into_iter().for_each(|last| status.update_revision = last.clone());
        if is_done {
            status.current_revision = status.update_revision.clone();
        }
        status.update_revisions.set(wanted, most);
        status.current_revisions.set(
            self.sightings.iter().map(|(name, seen)| (name.to_string(), seen.revision.clone())).collect(),
            most,
        );

        let names = |is_listed: fn(&Sighting) -> bool| {
            listed(
                self.sightings
                    .iter()
                    .filter(|(_, seen)| seen.counts && is_listed(seen))
                    .map(|(name, _)| name),
            )
        };
        let mut verdicts = Verdicts { conditions: &mut status.conditions, generation, now };
        verdicts.judge(
            READY,
            (counters.ready_replicas < counters.replicas).then(|| names(|seen| !seen.pod.ready)).as_deref(),
        );
        let waiting = || names(|seen| seen.pod.ready && !seen.pod.available);
        verdicts.judge(AVAILABLE, (counters.available_replicas < counters.replicas).then(waiting).as_deref());
        verdicts.flag(FAILURE, Some(names(|seen| seen.has_failed)).filter(|names| names != "[]").as_deref());
        status
    }

    fn templates(&self) -> Vec<TemplateStatus> {
        let (mut members, mut wanted) = (BTreeMap::<&str, Vec<_>>::new(), BTreeMap::<&str, u32>::new());
        for seen in self.sightings.values().filter(|seen| seen.counts) {
            members.entry(seen.template.as_deref().unwrap_or_default()).or_default().push(seen);
        }
        self.roster.seats().for_each(|(_, blueprint)| *wanted.entry(&blueprint.name).or_default() += 1);
        let status = |(name, members): (&str, Vec<&Sighting>)| {
            let (counters, _) = count(members.into_iter(), wanted.get(name).copied().unwrap_or_default());
            TemplateStatus { name: name.to_owned(), counters }
        };
        members.into_iter().filter(|(name, _)| !name.is_empty()).map(status).collect()
    }

    fn entries(&self, old: &SetStatus) -> Vec<Entry> {
        let offline: BTreeSet<_> = self.spec.offline_instances.iter().collect();
        let earlier: BTreeMap<_, _> =
            old.instance_status.iter().map(|entry| (&entry.pod_name, &entry.template_name)).collect();
        let names: BTreeSet<_> =
            self.roster.names().chain(offline.iter().copied()).chain(self.sightings.keys()).collect();
        let entry = |name: &Name| {
            let (goal, seen) = (self.goals.get(name), self.sightings.get(name));
            let desired_state = match goal {
                Some(_) if !self.spec.stop => Desired::Active,
                None if !offline.contains(name) => Desired::Released,
                _ => Desired::Offline,
            };
            let template_name = (self.roster.get(name).map(|blueprint| blueprint.name.clone()))
                .or_else(|| earlier.get(name).copied()?.clone())
                .or_else(|| seen?.template.clone())
                .or_else(|| self.roster.guess_template(self.parent.name(), name).map(str::to_owned));
            let (goal, mut pod) =
                (goal.filter(|_| !self.spec.stop), seen.map(|seen| seen.pod.clone()).unwrap_or_default());
            pod.update_revision = goal.map(|goal| goal.pod_revision.clone()).unwrap_or_default();
            pod.up_to_date &= goal.is_some();
            Entry {
                pod_name: name.clone(),
                desired_state,
                template_name,
                failed: seen.is_some_and(|seen| seen.has_failed),
                pod,
            }
        };
        names.into_iter().map(entry).collect()
    }
}

/// Also returns whether exactly the `wanted` number exist, and all are updated.
fn count<'a>(members: impl Iterator<Item = &'a Sighting>, wanted: u32) -> (Counters, bool) {
    let mut counters = Counters::default();
    for seen in members.filter(|seen| seen.counts) {
        counters.replicas += 1;
        counters.ready_replicas += u32::from(seen.pod.ready);
        counters.available_replicas += u32::from(seen.pod.available);
        counters.updated_replicas += u32::from(!seen.is_terminating && seen.is_updated);
        counters.current_replicas += u32::from(!seen.is_terminating && !seen.is_updated);
    }
    let is_done = counters.replicas == wanted && counters.updated_replicas == wanted;
    (
        Counters { current_replicas: if is_done { wanted } else { counters.current_replicas }, ..counters },
        is_done,
    )
}
