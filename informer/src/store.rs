//! The objects of one resource and their indexes, which change together.

use std::borrow::Borrow;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::index::AnyIndex;
use crate::{Cached, ObjectKey, Version};

/// What a handler is told.
pub enum Change<T> {
    /// An object is new to this handler.
    Added {
        /// The object.
        new: Arc<T>,
        /// Whether it was already there when the informer, or this handler, started.
        initial: bool,
    },
    /// The object under a key has changed. Its UID may have too.
    Updated {
        /// The state before.
        old: Arc<T>,
        /// The state now.
        new: Arc<T>,
    },
    /// An object is gone.
    Deleted {
        /// Its last known state.
        old: Arc<T>,
        /// Whether the deletion itself was missed, so that `old` may be outdated.
        tombstone: bool,
    },
    /// The periodic reminder of an unchanged object.
    Resynced(Arc<T>),
}

impl<T> Change<T> {
    /// The newest known state of the object.
    pub fn object(&self) -> &Arc<T> {
        match self {
            Self::Added { new, .. } | Self::Updated { new, .. } => new,
            Self::Deleted { old, .. } | Self::Resynced(old) => old,
        }
    }

    /// The state that an update replaced.
    pub fn previous(&self) -> Option<&Arc<T>> {
        match self {
            Self::Updated { old, .. } => Some(old),
            _ => None,
        }
    }

    /// Both of those, the newest first.
    pub fn states(&self) -> impl Iterator<Item = &Arc<T>> {
        [self.object()].into_iter().chain(self.previous())
    }

    /// Whether this is start-up or resync work, and not news.
    pub fn is_background(&self) -> bool {
        matches!(self, Self::Added { initial: true, .. } | Self::Resynced(_))
    }
}

/// An object that hashes as its key, so that sets need no copy of the key.
struct ByKey<T>(Arc<T>);

impl<T: Cached> Borrow<ObjectKey> for ByKey<T> {
    fn borrow(&self) -> &ObjectKey {
        &self.0.meta().key
    }
}

impl<T: Cached> Hash for ByKey<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.meta().key.hash(state);
    }
}

impl<T: Cached> PartialEq for ByKey<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0.meta().key == other.0.meta().key
    }
}

impl<T: Cached> Eq for ByKey<T> {}

pub(crate) struct Store<T> {
    objects: HashSet<ByKey<T>>,
    pub indexes: Vec<Box<dyn AnyIndex<T>>>,
    /// Every change up to this version has been applied. `None` before the first snapshot.
    pub version: Option<Version>,
    /// The version of the last snapshot or event, which unlike a bookmark's every other watch reaches promptly.
    pub last_change: Version,
    /// Keys whose newest state could not be decoded.
    pub unreadable: HashSet<ObjectKey>,
}

impl<T: Cached> Store<T> {
    pub fn new() -> Self {
        Self {
            objects: HashSet::new(),
            indexes: Vec::new(),
            version: None,
            last_change: Version::default(),
            unreadable: HashSet::new(),
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<T>> {
        self.objects.get(key).map(|entry| &entry.0)
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.objects.iter().map(|entry| &entry.0)
    }

    /// `None` means that this very object was there already.
    pub fn put(&mut self, new: Arc<T>) -> Option<Change<T>> {
        let old = self.objects.replace(ByKey(new.clone())).map(|entry| entry.0);
        if old.as_ref().is_some_and(|old| Arc::ptr_eq(old, &new)) {
            return None;
        }
        self.indexes.iter_mut().for_each(|index| index.update(old.as_ref(), Some(&new)));
        Some(match old {
            Some(old) => Change::Updated { old, new },
            None => Change::Added { new, initial: self.version.is_none() },
        })
    }

    pub fn remove(&mut self, key: &ObjectKey) -> Option<Arc<T>> {
        let old = self.objects.take(key)?.0;
        self.indexes.iter_mut().for_each(|index| index.update(Some(&old), None));
        Some(old)
    }
}
