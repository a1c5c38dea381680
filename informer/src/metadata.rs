//! Any store seen as metadata, for controllers that deal with every kind alike.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use crate::{ByNamespace, Cached, Change, Freshness, Index, Informer, Meta, ObjectKey};

/// The metadata of a cached object, in whatever form it is cached. It points into the store.
#[derive(Clone)]
pub struct MetaRef(Arc<dyn HasMeta>);

trait HasMeta: Send + Sync {
    fn metadata(&self) -> &Meta;
}

impl<T: Cached> HasMeta for T {
    fn metadata(&self) -> &Meta {
        self.meta()
    }
}

impl<T: Cached> From<Arc<T>> for MetaRef {
    fn from(object: Arc<T>) -> Self {
        Self(object)
    }
}

impl Deref for MetaRef {
    type Target = Meta;

    fn deref(&self) -> &Meta {
        self.0.metadata()
    }
}

/// A [`Change`] as metadata. Both states are of one UID: a recreated object is a deletion, then an addition.
#[derive(Clone, Copy)]
pub struct MetaChange<'a> {
    /// `None` for an object that is new to the handler, and in a resync.
    pub old: Option<&'a Meta>,
    /// `None` for a deletion.
    pub new: Option<&'a Meta>,
}

/// What can be read from a store without knowing its cached type.
pub trait MetaCache: Freshness {
    /// The object under `key`.
    fn meta(&self, key: &ObjectKey) -> Option<MetaRef>;

    /// The objects that `filter` passes, which must read no store.
    fn metas(&self, filter: &dyn Fn(&Meta) -> bool) -> Vec<MetaRef>;

    /// The number of objects in a namespace.
    fn count_in(&self, namespace: &str) -> usize;

    /// Builds the index that [`MetaCache::dependents`] uses, so that its first call is quick.
    fn index_owners(&self);

    /// Up to `limit` objects that name `uid` as an owner and that `filter` passes. `filter` must read no store.
    fn dependents(&self, uid: &str, filter: &dyn Fn(&Meta) -> bool, limit: usize) -> Vec<MetaRef>;

    /// Whether the store is whole and follows the server, as far as is known.
    fn is_following(&self) -> bool;

    /// Whether the newest state of some object in a namespace could not be decoded.
    fn has_unreadable_in(&self, namespace: &str) -> bool;

    /// Calls `handler` for every change from now on. It does not hear of what is already cached.
    fn add_meta_handler(&self, handler: Box<dyn Fn(MetaChange<'_>) + Send>);
}

/// By a hash of each owner's UID, which spares the index a copy of it.
struct ByOwner;

impl<T: Cached> Index<T> for ByOwner {
    type Value = u64;

    fn values(object: &T) -> impl Iterator<Item = u64> {
        object.meta().owners.iter().map(|owner| hash(&owner.uid))
    }
}

fn hash(uid: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    uid.hash(&mut hasher);
    hasher.finish()
}

impl<T: Cached> MetaCache for Informer<T> {
    fn meta(&self, key: &ObjectKey) -> Option<MetaRef> {
        self.get(key).map(MetaRef::from)
    }

    fn metas(&self, filter: &dyn Fn(&Meta) -> bool) -> Vec<MetaRef> {
        self.0
            .store
            .read()
            .iter()
            .filter(|object| filter(object.meta()))
            .cloned()
            .map(MetaRef::from)
            .collect()
    }

    fn count_in(&self, namespace: &str) -> usize {
        self.index::<ByNamespace>().view().count(&namespace.into())
    }

    fn index_owners(&self) {
        self.index::<ByOwner>();
    }

    fn dependents(&self, uid: &str, filter: &dyn Fn(&Meta) -> bool, limit: usize) -> Vec<MetaRef> {
        let is_wanted = |meta: &Meta| meta.owners.iter().any(|owner| owner.uid == uid) && filter(meta);
        let index = self.index::<ByOwner>();
        let filed = index.view();
        filed
            .get(&hash(uid))
            .filter(|object| is_wanted(object.meta()))
            .take(limit)
            .cloned()
            .map(MetaRef::from)
            .collect()
    }

    fn is_following(&self) -> bool {
        self.has_synced() && !self.0.takeover.is_in_progress() && self.0.failure.lock().is_none()
    }

    fn has_unreadable_in(&self, namespace: &str) -> bool {
        self.0.store.read().unreadable.iter().any(|key| key.namespace == namespace)
    }

    fn add_meta_handler(&self, handler: Box<dyn Fn(MetaChange<'_>) + Send>) {
        self.0.ingest.lock().handlers.push(Box::new(move |change| {
            let (previous, newest) = (change.previous().map(|old| old.meta()), Some(change.object().meta()));
            match change {
                Change::Deleted { .. } => handler(MetaChange { old: newest, new: None }),
                Change::Updated { old, new } if old.meta().uid != new.meta().uid => {
                    handler(MetaChange { old: previous, new: None });
                    handler(MetaChange { old: None, new: newest });
                }
                _ => handler(MetaChange { old: previous, new: newest }),
            }
        }));
    }
}
