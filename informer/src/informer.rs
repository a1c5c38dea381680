//! The handle through which controllers read one resource.

use std::ops::Deref;
use std::sync::Arc;

use kcm_client::{Client, Resource};
use parking_lot::{Mutex, RwLock};

use crate::freshness::Waiters;
use crate::ingest::Ingest;
use crate::link::Link;
use crate::store::Store;
use crate::{Cached, Change, Index, Indexed, ObjectKey, Scope};

/// A cache of one resource. Clones share it. Get one from a [`Factory`](crate::Factory).
pub struct Informer<T>(pub(crate) Arc<Shared<T>>);

/// Locks are taken in the order of these fields.
pub(crate) struct Shared<T> {
    pub ingest: Mutex<Ingest<T>>,
    pub waiters: Mutex<Waiters>,
    pub store: Arc<RwLock<Store<T>>>,
    link: Link,
}

impl<T> Deref for Shared<T> {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl<T: Cached> Informer<T> {
    pub(crate) fn new(resource: Resource, scope: Scope, client: Client) -> Self {
        Self(Arc::new(Shared {
            ingest: Mutex::new(Ingest::new()),
            waiters: Mutex::default(),
            store: Arc::new(RwLock::new(Store::new())),
            link: Link::new::<T>(resource, scope, client),
        }))
    }

    /// The resource that is cached.
    pub fn resource(&self) -> &Resource {
        &self.0.resource
    }

    /// The cached object under `key`.
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<T>> {
        self.0.store.read().get(key).cloned()
    }

    /// All cached objects, in no particular order.
    pub fn list(&self) -> Vec<Arc<T>> {
        self.0.store.read().iter().cloned().collect()
    }

    /// Whether the newest state under `key` could not be decoded, so that [`Informer::get`] is outdated.
    pub fn is_unreadable(&self, key: &ObjectKey) -> bool {
        self.0.store.read().unreadable.contains(key)
    }

    /// The index `I`, which is built now if nobody has asked for it before.
    pub fn index<I: Index<T>>(&self) -> Indexed<T, I> {
        Indexed::attach(&self.0.store)
    }

    /// Calls `handler` for every object already cached, and from then on for every change.
    pub fn add_handler(&self, handler: impl Fn(&Change<T>) + Send + 'static) {
        let mut ingest = self.0.ingest.lock();
        for new in self.list() {
            handler(&Change::Added { new, initial: true });
        }
        ingest.handlers.push(Box::new(handler));
    }

    /// Whether the first snapshot is in the store and handlers have heard of it. Never turns false again.
    pub fn has_synced(&self) -> bool {
        *self.0.synced.borrow()
    }
}

impl<T> Clone for Informer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
