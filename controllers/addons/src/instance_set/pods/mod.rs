//! Runs the pods of a set in direct mode, or the one of an Instance.

mod agent;
mod change;
pub mod claims;
mod manifest;
mod update;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use agent::Agent;
use change::Need;
use claims::Claims;
use jiff::Timestamp;
use kcm_informer::{Cached, Factory, Meta};
use kcm_model::PersistentVolumeClaim;
use kcm_runtime::{Builder, DeleteOptions, Result, Writer};
pub use manifest::Origin;
pub use update::Round;

use super::children::{Children, Kind};
use super::model::keys;
use super::model::name::Name;
use super::model::pod::{PODS, Pod};
use super::model::spec::{Care, Fate, role_named};
use super::model::status::{ConfigStatus, PodStatus, Presence};
use super::parent::{Parent, SOON};
use super::planner::order::{Standing, Standings, State};
use super::planner::roster::Roster;

/// What it takes to run pods.
pub struct Keeper {
    pub pods: Children<Pod>,
    pub claims: Children<PersistentVolumeClaim>,
    agent: Agent,
}

impl Keeper {
    pub fn new(factory: &Factory) -> Result<Self> {
        Ok(Self {
            pods: Children::managed(factory, PODS)?,
            claims: Children::new(factory.informer()?),
            agent: Agent::new()?,
        })
    }

    /// Has pods and claims wake their parents of one kind.
    pub fn wire<T: Cached>(&self, builder: Builder<T>, kind: Kind) -> Builder<T> {
        builder
            .watches(&self.pods.informer, move |change| kind.parents_in(change))
            .watches(&self.claims.informer, move |change| kind.parents_in(change))
    }

    pub fn pods_of(&self, parent: &Parent<'_>) -> BTreeMap<Name, Arc<Pod>> {
        self.pods.of(parent).into_iter().map(|pod| (pod.meta.key.name.as_str().into(), pod)).collect()
    }

    /// One step in the deletion of a parent. Returns whether nothing is left to wait for.
    ///
    /// What it does not own stays: the garbage collector may just have set that free, as the user asked. Only `is_scaled_in`
    /// rules that out.
    pub fn dismantle(
        &self,
        parent: &Parent<'_>,
        fate: Fate,
        is_scaled_in: bool,
        writer: &mut Writer<'_>,
    ) -> Result<bool> {
        let claims = Claims::new(self, parent);
        let is_doomed = |child: &Meta| !parent.is_orphaning() && (is_scaled_in || parent.owns(child));
        let has_claims = match fate {
            Fate::Retain => claims.disown(writer)?,
            Fate::Delete => claims.delete(is_doomed, writer)?,
        };
        let pods = Vec::from_iter(self.pods.of(parent).into_iter().filter(|pod| is_doomed(&pod.meta)));
        parent.delete(&PODS, pods.iter().map(|pod| &pod.meta), writer)?;
        Ok(!has_claims && pods.is_empty())
    }
}

/// The pods of one parent, as one sync finds them.
pub struct Flock<'a> {
    keeper: &'a Keeper,
    origin: Origin<'a>,
    roster: &'a Roster,
    pub claims: Claims<'a>,
    pub pods: BTreeMap<Name, Arc<Pod>>,
    /// Of those that are wanted and outdated.
    needs: BTreeMap<Name, Need>,
    now: Timestamp,
}

impl<'a> Flock<'a> {
    pub fn new(
        keeper: &'a Keeper,
        origin: Origin<'a>,
        roster: &'a Roster,
        mut pods: BTreeMap<Name, Arc<Pod>>,
    ) -> Self {
        if origin.parent.kind == Kind::Instance {
            pods.retain(|name, _| roster.get(name).is_some());
        }
        let need = |(name, pod): (&Name, &Arc<Pod>)| {
            Some((name.clone(), Need::of(pod, name, roster.get(name)?, &origin)?))
        };
        let (needs, claims) = (pods.iter().filter_map(need).collect(), Claims::new(keeper, origin.parent));
        Self { keeper, origin, roster, claims, pods, needs, now: Timestamp::now() }
    }

    fn care(&self) -> &Care {
        self.origin.care
    }

    fn is_available(&self, pod: &Pod) -> bool {
        pod.available_in(self.care().min_ready_seconds, self.now) == Some(Duration::ZERO)
    }

    pub fn standings(&self) -> Standings {
        let standing = |(name, pod): (&Name, &Arc<Pod>)| {
            let is_available = self.is_available(pod);
            let state = match () {
                () if pod.meta.is_terminating() => State::Leaving,
                () if pod.is_pending() => State::Pending,
                () if !pod.is_ready() => State::Down,
                () if is_available && pod.runs_its_images() => State::Serving,
                () => State::Settling,
            };
            let (role, is_outdated) = (pod.label(keys::ROLE).to_owned(), self.needs.contains_key(name));
            (name.clone(), Standing { state, is_available, role, is_outdated })
        };
        self.pods.iter().map(standing).collect()
    }

    /// What a status says of a pod, less its wanted revision, and whether it has failed.
    pub fn observe(&self, name: &Name) -> (PodStatus, bool) {
        let Some(pod) = self.pods.get(name) else { return Default::default() };
        let current_revision = pod.label(keys::REVISION).to_owned();
        if pod.meta.is_terminating() {
            return (
                PodStatus { current_state: Presence::Terminating, current_revision, ..PodStatus::default() },
                false,
            );
        }
        let ready = pod.is_ready() && pod.runs_its_images();
        let role = role_named(&self.care().roles, pod.label(keys::ROLE)).filter(|_| pod.is_ready());
        let status = PodStatus {
            current_state: Presence::Present,
            current_revision,
            update_revision: String::new(),
            up_to_date: self.roster.get(name).is_some() && !self.needs.contains_key(name),
            ready,
            available: ready && self.is_available(pod),
            role: role.map(|role| role.name.clone()).unwrap_or_default(),
            configs: pod
                .config_hashes()
                .into_iter()
                .map(|(name, config_hash)| ConfigStatus { name, config_hash })
                .collect(),
            volume_expansion: self.claims.are_expanding(name),
        };
        (status, pod.failed_in(self.now) == Some(Duration::ZERO))
    }

    /// How long until time alone changes what is said of a pod.
    pub fn next_change(&self) -> Option<Duration> {
        let waits = |pod: &Arc<Pod>| {
            [pod.available_in(self.care().min_ready_seconds, self.now), pod.failed_in(self.now)]
        };
        self.pods.values().flat_map(waits).flatten().filter(|wait| !wait.is_zero()).min()
    }

    /// Adopts the pods, and brings the claims of the wanted ones up to their templates.
    pub fn maintain(&self, writer: &mut Writer<'_>) -> Result<()> {
        let adopted = self.origin.parent.adopt(&PODS, self.pods.values().map(|pod| &pod.meta), writer);
        let members = self
            .roster
            .seats()
            .map(|(name, blueprint)| (name, blueprint, self.pods.get(name).map(Arc::as_ref)));
        adopted.and(self.claims.maintain(members, &self.origin, writer))
    }

    /// Creates pods, each after its claims. Returns when to try again, if an earlier claim is still in the way of one.
    pub fn create(&self, names: &[&Name], writer: &mut Writer<'_>) -> Result<Option<Duration>> {
        let mut members =
            Vec::from_iter(names.iter().filter_map(|&name| Some((name, self.roster.get(name)?))));
        self.claims.provide(&mut members, &self.origin, writer)?;
        let pods = Vec::from_iter(members.iter().map(|(name, blueprint)| self.origin.pod(name, blueprint)));
        self.origin.parent.create(&PODS, &pods, writer)?;
        Ok((members.len() < names.len()).then_some(SOON))
    }

    /// Deletes pods. Their claims go first, since only a pod that is still there says that they should.
    pub fn remove(&self, names: &[&Name], fate: Fate, writer: &mut Writer<'_>) -> Result<()> {
        if fate == Fate::Delete {
            let pods = BTreeSet::from_iter(names.iter().map(|name| &***name));
            let is_doomed =
                |claim: &Meta| claim.labels.get(keys::POD_NAME).is_some_and(|pod| pods.contains(pod));
            self.claims.delete(is_doomed, writer)?;
        }
        let pods = names.iter().filter_map(|name| Some(&self.pods.get(name)?.meta));
        self.origin.parent.delete_with(&PODS, pods, DeleteOptions::default(), writer)
    }
}
