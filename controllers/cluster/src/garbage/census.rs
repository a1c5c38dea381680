//! Finds the dependents that the caches do not show yet, by listing every kind afresh.
//!
//! One census serves every owner of its namespace whose orphaning was seen before it began.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use anyhow::anyhow;
use compact_str::CompactString;
use kcm_informer::{Cached, Discovery, Kinds, Meta, SharedRead, Uid};
use kcm_runtime::{Result, Writer};
use parking_lot::Mutex;

use super::graph::Node;
use super::keys::Key;
use crate::listing::list_metadata;

pub(super) struct Census {
    /// The caches that the lists were compared with.
    pub kinds: Arc<Kinds>,
    /// The objects with owners that those caches showed at another version, or not at all.
    pub uncached: Vec<Node>,
}

type Latest = SharedRead<Result<Arc<Census>, String>>;

#[derive(Default)]
pub(super) struct Censuses(Mutex<State>);

#[derive(Default)]
struct State {
    /// The empty namespace stands for the whole cluster.
    by_namespace: HashMap<CompactString, Weak<Latest>>,
    enrolled: HashMap<Key, Enrolment>,
}

#[derive(Clone)]
struct Enrolment {
    uid: Uid,
    since: Instant,
    latest: Arc<Latest>,
}

impl State {
    fn enrol(&mut self, key: Key, owner: &Meta) -> Enrolment {
        let slot = self.by_namespace.entry(owner.key.namespace.clone()).or_default();
        let latest = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&latest);
        let enrolment = Enrolment { uid: owner.uid.clone(), since: Instant::now(), latest };
        self.enrolled.insert(key, enrolment.clone());
        enrolment
    }
}

impl Censuses {
    /// Notes that `owner` is being orphaned, so that any census from now on will do for it.
    pub fn enrol(&self, key: Key, owner: &Meta) {
        self.0.lock().enrol(key, owner);
    }

    pub fn withdraw(&self, key: &Key, namespace: &str) {
        let mut state = self.0.lock();
        if state.enrolled.remove(key).is_some_and(|enrolment| Arc::strong_count(&enrolment.latest) == 1) {
            state.by_namespace.remove(namespace);
        }
    }

    /// `None` while another worker is taking one.
    pub fn take(
        &self,
        owner: &Node,
        discovery: &Discovery,
        writer: &Writer<'_>,
    ) -> Result<Option<Arc<Census>>> {
        let (key, mut state) = (owner.key(), self.0.lock());
        let known = state.enrolled.get(&key).filter(|enrolment| enrolment.uid == owner.meta.uid).cloned();
        let Enrolment { since, latest, .. } = known.unwrap_or_else(|| state.enrol(key.clone(), &owner.meta));
        drop(state);
        latest.try_get(since, || count(discovery, &owner.meta.key.namespace, writer)).transpose().map_err(
            |reason| {
                // The retry must not be given the same failure.
                self.enrol(key, &owner.meta);
                anyhow!("cannot look for dependents: {reason}")
            },
        )
    }
}

fn count(discovery: &Discovery, namespace: &str, writer: &Writer<'_>) -> Result<Arc<Census>, String> {
    let kinds = discovery.fresh_kinds().map_err(|error| error.to_string())?;
    if let Some(api) = kinds.blind_spots().next() {
        return Err(format!("{api} cannot be discovered"));
    }
    let listed: Vec<_> = kinds.iter().filter(|kind| kind.api.namespaced || namespace.is_empty()).collect();
    let requests = listed.iter().map(|kind| list_metadata(&kind.api, namespace));
    let outcomes = writer.survey(requests, |position, uncached: &mut Vec<Node>, object| {
        let (kind, fresh) = (listed[position], Meta::decode(object)?);
        let is_cached = |cached: &Meta| cached.uid == fresh.uid && cached.version == fresh.version;
        if !fresh.owners.is_empty() && !kind.cache.meta(&fresh.key).is_some_and(|cached| is_cached(&cached)) {
            uncached.push(Node { kind: kind.clone(), meta: Arc::new(fresh).into() });
        }
        Ok(())
    });
    let mut uncached = Vec::new();
    for (kind, outcome) in listed.iter().zip(outcomes) {
        uncached.extend(outcome.map_err(|error| format!("{}: {error}", kind.api.name))?);
    }
    Ok(Census { uncached, kinds }.into())
}
