//! Decodes what the reflector delivers, applies it to the store and tells handlers.

use std::collections::HashSet;
use std::sync::Arc;

use kcm_client::{DecodeError, Encoded, EventType, WatchEvent};

use crate::informer::Shared;
use crate::link::Sink;
use crate::store::Store;
use crate::wire::Identity;
use crate::{Cached, Change, Meta, ObjectKey, Version};

type Handler<T> = Box<dyn Fn(&Change<T>) + Send>;

pub(crate) struct Ingest<T> {
    pub handlers: Vec<Handler<T>>,
    /// The snapshot being received.
    snapshot: Vec<Item<T>>,
    /// Whether that snapshot had an object whose very name was unreadable.
    snapshot_has_gap: bool,
    /// Whether the watch had one. Later events are then dropped, so that the store's version stays true.
    needs_snapshot: bool,
    unaccounted: Vec<ObjectKey>,
}

enum Item<T> {
    Whole(Arc<T>),
    Unreadable(Box<(Identity, Option<Meta>)>),
}

impl<T> Ingest<T> {
    pub fn new() -> Self {
        Self {
            handlers: Vec::new(),
            snapshot: Vec::new(),
            snapshot_has_gap: false,
            needs_snapshot: false,
            unaccounted: Vec::new(),
        }
    }
}

impl<T: Cached> Item<T> {
    fn key(&self) -> ObjectKey {
        match self {
            Self::Whole(object) => object.meta().key.clone(),
            Self::Unreadable(parts) => parts.0.key(),
        }
    }

    fn version(&self) -> Version {
        match self {
            Self::Whole(object) => object.meta().version.clone(),
            Self::Unreadable(parts) => parts.0.version(),
        }
    }

    fn put_into(self, store: &mut Store<T>) -> Option<Change<T>> {
        let (identity, meta) = match self {
            Self::Whole(new) => {
                store.unreadable.remove(&new.meta().key);
                return store.put(new);
            }
            Self::Unreadable(parts) => *parts,
        };
        let key = identity.key();
        store.unreadable.insert(key.clone());
        let previous = store.get(&key).filter(|old| *old.meta().uid == identity.uid).cloned();
        match meta.and_then(|meta| T::stand_in(meta, previous.as_deref())) {
            Some(stand_in) => store.put(Arc::new(stand_in)),
            None if previous.is_some() => None,
            // Whatever had this name under another UID is gone.
            None => store.remove(&key).map(|old| Change::Deleted { old, tombstone: true }),
        }
    }

    fn remove_from(self, store: &mut Store<T>) -> Option<Change<T>> {
        let key = self.key();
        store.unreadable.remove(&key);
        let old = store.remove(&key)?;
        Some(match self {
            Self::Whole(last) => Change::Deleted { old: last, tombstone: false },
            Self::Unreadable(_) => Change::Deleted { old, tombstone: true },
        })
    }
}

impl<T: Cached> Sink for Shared<T> {
    fn discard_snapshot(&self) {
        let mut ingest = self.ingest.lock();
        (ingest.snapshot, ingest.snapshot_has_gap) = Default::default();
    }

    fn extend_snapshot(&self, objects: &[Encoded]) {
        let mut ingest = self.ingest.lock();
        for object in objects {
            match self.unchanged(object).map(Item::Whole).or_else(|| self.decode(object)) {
                Some(item) => ingest.snapshot.push(item),
                None => ingest.snapshot_has_gap = true,
            }
        }
    }

    fn install_snapshot(&self, version: Version) {
        let mut ingest = self.ingest.lock();
        let items = std::mem::take(&mut ingest.snapshot);
        let mut store = self.store.write();
        let mut changes = Vec::new();
        let missing = vanished(&store, &items);
        if std::mem::take(&mut ingest.snapshot_has_gap) {
            // Any of the missing objects could be the one that was unreadable.
            ingest.unaccounted = missing;
        } else {
            store.unreadable.clear();
            for key in missing {
                changes.extend(store.remove(&key).map(|old| Change::Deleted { old, tombstone: true }));
            }
        }
        changes.extend(items.into_iter().filter_map(|item| item.put_into(&mut store)));
        store.last_change = version.clone();
        store.version = Some(version);
        drop(store);
        ingest.needs_snapshot = false;
        self.announce(&ingest, &changes);
        self.synced.send_replace(true);
    }

    fn apply_events(&self, events: &[WatchEvent]) {
        let mut ingest = self.ingest.lock();
        let mut changes = Vec::new();
        for WatchEvent { event_type, object } in events {
            if ingest.needs_snapshot {
                break;
            }
            if *event_type == EventType::Bookmark {
                if let Ok(bookmark) = Identity::decode(object) {
                    self.store.write().version = Some(bookmark.version());
                }
            } else if let Some(item) = self.decode(object) {
                let mut store = self.store.write();
                store.last_change = item.version();
                store.version = Some(item.version());
                let deleted = *event_type == EventType::Deleted;
                changes.extend(if deleted {
                    item.remove_from(&mut store)
                } else {
                    item.put_into(&mut store)
                });
            } else {
                ingest.needs_snapshot = true;
                self.lost_track.notify_one();
            }
        }
        self.announce(&ingest, &changes);
    }

    fn confirm_deleted(&self, key: &ObjectKey) {
        let ingest = self.ingest.lock();
        let mut store = self.store.write();
        store.unreadable.remove(key);
        let change = store.remove(key).map(|old| Change::Deleted { old, tombstone: true });
        drop(store);
        self.announce(&ingest, change.as_slice());
    }

    fn resync(&self) {
        let ingest = self.ingest.lock();
        let changes: Vec<_> = self.store.read().iter().cloned().map(Change::Resynced).collect();
        self.announce(&ingest, &changes);
    }

    fn take_unaccounted(&self) -> Vec<ObjectKey> {
        std::mem::take(&mut self.ingest.lock().unaccounted)
    }

    fn version(&self) -> Version {
        self.store.read().version.clone().unwrap_or_default()
    }
}

impl<T: Cached> Shared<T> {
    fn announce(&self, ingest: &Ingest<T>, changes: &[Change<T>]) {
        for change in changes {
            ingest.handlers.iter().for_each(|handler| handler(change));
        }
        self.wake_waiters();
    }

    /// The stored object, if it is the very state that `object` holds. Reusing it keeps a relist from doubling memory.
    fn unchanged(&self, object: &Encoded) -> Option<Arc<T>> {
        self.store.read().version.as_ref()?;
        let identity = Identity::decode(object).ok()?;
        let (store, key) = (self.store.read(), identity.key());
        store
            .get(&key)
            .filter(|old| identity.describes(old.meta()) && !store.unreadable.contains(&key))
            .cloned()
    }

    /// `None` means that not even the object's name could be read.
    fn decode(&self, object: &Encoded) -> Option<Item<T>> {
        let error = match T::decode(object) {
            Ok(decoded) if !decoded.meta().key.name.is_empty() => {
                return Some(Item::Whole(Arc::new(decoded)));
            }
            Ok(_) => DecodeError::new("the object has no name"),
            Err(error) => error,
        };
        let identity = Identity::decode(object).ok().filter(|identity| !identity.name.is_empty());
        let key = identity.as_ref().map(|identity| identity.key().to_string());
        tracing::error!(resource = %self.resource, object = key, error = error.to_string(), "cannot decode an object");
        Some(Item::Unreadable(Box::new((identity?, Meta::decode(object).ok()))))
    }
}

fn vanished<T: Cached>(store: &Store<T>, snapshot: &[Item<T>]) -> Vec<ObjectKey> {
    let kept: HashSet<_> =
        snapshot.iter().filter_map(|item| store.get(&item.key())).map(Arc::as_ptr).collect();
    store.iter().filter(|old| !kept.contains(&Arc::as_ptr(old))).map(|old| old.meta().key.clone()).collect()
}
