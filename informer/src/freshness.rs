//! Tells whether a store has caught up with a write.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kcm_client::{Error, Resource, Stop};

use crate::informer::Shared;
use crate::store::Store;
use crate::{Cached, Informer, Meta, ObjectKey, Uid, Version};

/// A store found stale is taken to be so for this long, so that many waiting keys do not flood a lagging server.
const STALE_VERDICT_LIFETIME: Duration = Duration::from_secs(1);

/// A write that the server has confirmed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// A create or update. Seen when the store reaches the reply's version.
    Stored(ObjectKey, Version),
    /// A delete, whose reply has no usable version. Seen when the object is terminating or gone.
    Deleted(ObjectKey, Uid),
    /// The removal of a last finalizer, whose reply has an old version. Seen when the object is gone.
    Finalized(ObjectKey, Uid),
}

impl Write {
    /// The write that a create, update or patch with this reply made.
    pub fn from_reply(reply: &Meta) -> Self {
        if reply.finalizers.is_empty() && reply.deletion.is_some_and(|deletion| deletion.grace_seconds == 0) {
            return Self::Finalized(reply.key.clone(), reply.uid.clone());
        }
        Self::Stored(reply.key.clone(), reply.version.clone())
    }

    /// The object written to.
    pub fn key(&self) -> &ObjectKey {
        let (Self::Stored(key, _) | Self::Deleted(key, _) | Self::Finalized(key, _)) = self;
        key
    }

    fn is_seen_in<T: Cached>(&self, store: &Store<T>) -> bool {
        let cached =
            |key, uid: &Uid| store.get(key).map(|object| object.meta()).filter(|meta| meta.uid == *uid);
        match self {
            Self::Stored(_, version) => store.version.as_ref().is_some_and(|own| !own.is_behind(version)),
            Self::Deleted(key, uid) => cached(key, uid).is_none_or(Meta::is_terminating),
            Self::Finalized(key, uid) => cached(key, uid).is_none(),
        }
    }
}

/// Called once, on an ingest thread.
type Waker = Box<dyn FnOnce() + Send>;

/// What can be asked of an informer without knowing its cached type.
pub trait Freshness: Send + Sync {
    /// The resource that is cached.
    fn resource(&self) -> &Resource;

    /// Blocks until the informer has synced and, after a takeover, caught up. Returns `false` if `stop` came first.
    fn wait_for_sync(&self, stop: &Stop) -> bool;

    /// Whether an object is cached under `key`.
    fn contains(&self, key: &ObjectKey) -> bool;

    /// Whether the store reflects `write`.
    fn has_seen(&self, write: &Write) -> bool;

    /// Calls `wake` as soon as the store reflects `write`, which may be now.
    fn when_seen(&self, write: Write, wake: Waker);

    /// Asks the server for one object's metadata. This is a consistent list, since few roles may get pods.
    fn read_fresh(&self, key: &ObjectKey) -> Result<Option<Meta>, Error>;

    /// Whether a fresh read agrees with the store about `key`. If not, a watch that has gone quiet is replaced.
    fn is_current(&self, key: &ObjectKey) -> Result<bool, Error>;
}

#[derive(Default)]
pub(crate) struct Waiters {
    by_version: BTreeMap<u128, Vec<(Instant, Waker)>>,
    /// Deletions. The list is short: an owner waits for one write at a time, and not for long.
    others: Vec<(Write, Waker)>,
    found_stale_at: Option<Instant>,
}

impl Waiters {
    /// How long the oldest create or update has been waited for.
    pub fn longest_wait(&self) -> Duration {
        self.by_version.values().flatten().map(|(since, _)| since.elapsed()).max().unwrap_or_default()
    }
}

impl<T: Cached> Shared<T> {
    pub fn wake_waiters(&self) {
        let mut waiters = self.waiters.lock();
        let store = self.store.read();
        let reached = store.version.as_ref().map_or(0, |version| version.number().unwrap_or(u128::MAX));
        let mut due: Vec<_> = waiters
            .by_version
            .extract_if(..=reached, |_, _| true)
            .flat_map(|(_, due)| due)
            .map(|(_, wake)| wake)
            .collect();
        due.extend(
            waiters.others.extract_if(.., |(write, _)| write.is_seen_in(&store)).map(|(_, wake)| wake),
        );
        drop((store, waiters));
        due.into_iter().for_each(|wake| wake());
    }
}

impl<T: Cached> Informer<T> {
    /// Like [`Freshness::read_fresh`], in any form.
    pub fn read_fresh_as<F: Cached>(&self, key: &ObjectKey) -> Result<Option<F>, Error> {
        Ok(self.0.read_named(key, F::ACCEPT)?.as_ref().map(F::decode).transpose()?)
    }
}

impl<T: Cached> Freshness for Informer<T> {
    fn resource(&self) -> &Resource {
        &self.0.resource
    }

    fn wait_for_sync(&self, stop: &Stop) -> bool {
        self.0.wait_until_usable(stop)
    }

    fn contains(&self, key: &ObjectKey) -> bool {
        self.0.store.read().get(key).is_some()
    }

    fn has_seen(&self, write: &Write) -> bool {
        self.0.retired.is_cancelled() || write.is_seen_in(&self.0.store.read())
    }

    fn when_seen(&self, write: Write, wake: Waker) {
        // Locked before the check, so that a change just after it finds this waiter.
        let mut waiters = self.0.waiters.lock();
        if self.has_seen(&write) {
            drop(waiters);
            return wake();
        }
        match write {
            Write::Stored(_, version) => waiters
                .by_version
                .entry(version.number().unwrap_or(1))
                .or_default()
                .push((Instant::now(), wake)),
            Write::Deleted(..) | Write::Finalized(..) => waiters.others.push((write, wake)),
        }
    }

    fn read_fresh(&self, key: &ObjectKey) -> Result<Option<Meta>, Error> {
        self.read_fresh_as(key)
    }

    fn is_current(&self, key: &ObjectKey) -> Result<bool, Error> {
        if self.0.waiters.lock().found_stale_at.is_some_and(|at| at.elapsed() < STALE_VERDICT_LIFETIME) {
            return Ok(false);
        }
        let agrees = self.read_fresh(key).map(|fresh| match fresh {
            Some(meta) => self.has_seen(&Write::Stored(meta.key, meta.version)),
            None => !self.contains(key),
        });
        if !matches!(agrees, Ok(true)) {
            self.0.waiters.lock().found_stale_at = Some(Instant::now());
            self.0.found_stale.notify_waiters();
        }
        agrees
    }
}
