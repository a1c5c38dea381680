//! The informers of one factory, and starting and retiring them.

use std::any::{Any, type_name};
use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use kcm_client::{Client, Resource, Stop};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::forms::Unlabelled;
use crate::ingest_threads::IngestThreads;
use crate::link::Sink;
use crate::reflector::Reflector;
use crate::report::Reporting;
use crate::{Cached, Informer, MetaCache, Scope, Version};

/// How long a retired informer's watch stays open. The last deletions of a kind can arrive after its end is known.
const LINGER: Duration = Duration::from_secs(10);
const DISCOVERED_SNAPSHOTS_AT_ONCE: usize = 3;

/// Why an informer exists, which decides when it runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// A controller needs it. It runs from the start.
    Declared,
    /// A controller has chosen its form. It runs once discovery has found the resource.
    Optional,
    /// It runs for as long as discovery finds the resource.
    Discovered,
}

/// A resource was asked for in two forms, which would take two watches.
#[derive(Debug, thiserror::Error)]
#[error("{resource} are already cached as {form}")]
pub struct FormConflict {
    resource: Resource,
    form: &'static str,
}

pub(crate) struct Registry {
    pub client: Client,
    pub min_resync: Mutex<Duration>,
    threads: IngestThreads,
    snapshot_turns: Arc<Semaphore>,
    /// By the resource's name, with its scope if it has one.
    entries: Mutex<HashMap<String, Entry>>,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub informer: Arc<dyn AnyInformer>,
    pub origin: Origin,
    form: &'static str,
    pub is_started: bool,
}

pub(crate) trait AnyInformer: Any + MetaCache + Reporting {
    fn sink(&self) -> Arc<dyn Sink>;

    /// What a successor must have seen. `None` while the store is not known to be current.
    fn last_change(&self) -> Option<Version>;
}

impl<T: Cached> AnyInformer for Informer<T> {
    fn sink(&self) -> Arc<dyn Sink> {
        self.0.clone()
    }

    fn last_change(&self) -> Option<Version> {
        (self.has_synced() && !self.0.takeover.is_in_progress())
            .then(|| self.0.store.read().last_change.clone())
    }
}

impl Entry {
    fn new<T: Cached>(resource: Resource, scope: Scope, origin: Origin, client: &Client) -> Self {
        let informer = Arc::new(Informer::<T>::new(resource, scope, client.clone()));
        Self { informer, origin, form: type_name::<T>(), is_started: false }
    }

    fn start(&mut self, registry: &Registry, stop: &Stop) {
        if std::mem::replace(&mut self.is_started, true) {
            return;
        }
        let (sink, lane, min_resync) =
            (self.informer.sink(), registry.threads.lane(), *registry.min_resync.lock());
        let turns = (self.origin == Origin::Discovered).then(|| registry.snapshot_turns.clone());
        let (stop, period) = (stop.clone(), min_resync.saturating_add(min_resync.mul_f64(fastrand::f64())));
        registry.client.runtime().spawn(async move {
            let resync = async {
                while !period.is_zero() {
                    sleep(period).await;
                    let sink = sink.clone();
                    lane.submit(move || sink.resync()).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                () = Reflector::new(sink.clone(), lane.clone(), turns).run() => {}
                () = resync => {}
                () = async { sink.retired.cancelled().await; sleep(LINGER).await } => {}
                () = stop.cancelled() => {}
            }
        });
    }

    fn retire(self) {
        self.informer.sink().retired.cancel();
    }
}

impl Registry {
    pub fn new(client: Client, min_resync: Duration) -> io::Result<Self> {
        Ok(Self {
            client,
            min_resync: min_resync.into(),
            threads: IngestThreads::start()?,
            snapshot_turns: Semaphore::new(DISCOVERED_SNAPSHOTS_AT_ONCE).into(),
            entries: Mutex::default(),
        })
    }

    pub fn informer<T: Cached>(
        &self,
        resource: Resource,
        scope: Scope,
        origin: Origin,
    ) -> Result<Informer<T>, FormConflict> {
        let mut entries = self.entries.lock();
        let entry = entries
            .entry(format!("{resource}{scope}"))
            .or_insert_with(|| Entry::new::<T>(resource.clone(), scope, origin, &self.client));
        let informer = (&*entry.informer as &dyn Any).downcast_ref::<Informer<T>>();
        let informer = informer.filter(|informer| *informer.resource() == resource).cloned();
        let informer = informer.ok_or(FormConflict { resource, form: entry.form })?;
        entry.origin = entry.origin.min(origin);
        Ok(informer)
    }

    pub fn start_declared(&self, stop: &Stop) {
        let mut entries = self.entries.lock();
        entries
            .values_mut()
            .filter(|entry| entry.origin == Origin::Declared)
            .for_each(|entry| entry.start(self, stop));
    }

    /// The running informer of a resource, in the form and at the version that a controller has asked for, if any has.
    pub fn follow(&self, resource: &Resource, stop: &Stop) -> Arc<dyn MetaCache> {
        let mut entries = self.entries.lock();
        let discovered =
            || Entry::new::<Unlabelled>(resource.clone(), Scope::default(), Origin::Discovered, &self.client);
        let entry = entries.entry(resource.to_string()).or_insert_with(discovered);
        let is_replaceable =
            entry.origin == Origin::Discovered || (entry.origin == Origin::Optional && !entry.is_started);
        if is_replaceable && entry.informer.resource() != resource {
            std::mem::replace(entry, discovered()).retire();
        }
        entry.start(self, stop);
        entry.informer.clone()
    }

    /// Ends the informers that discovery has started and `keep` does not pass.
    pub fn retire_unless(&self, keep: impl Fn(&str) -> bool) {
        let mut entries = self.entries.lock();
        let unwanted = entries.extract_if(|name, entry| entry.origin == Origin::Discovered && !keep(name));
        unwanted.for_each(|(_, entry)| entry.retire());
    }

    /// The informers that run or are about to, declared ones first and then by name.
    pub fn active(&self) -> Vec<(String, Entry)> {
        let entries = self.entries.lock();
        let active = entries.iter().filter(|(_, entry)| entry.is_started || entry.origin == Origin::Declared);
        let mut active: Vec<_> = active.map(|(name, entry)| (name.clone(), entry.clone())).collect();
        active.sort_by(|(a, first), (b, second)| (first.origin, a).cmp(&(second.origin, b)));
        active
    }
}
