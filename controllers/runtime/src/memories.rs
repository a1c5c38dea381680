//! What is kept about each object between syncs.

use std::collections::HashMap;

use kcm_informer::{Cached, Informer, Meta, ObjectKey, Uid};
use parking_lot::Mutex;

use crate::LastWrites;
use crate::expectations::Expectations;
use crate::last_writes::Leftovers;

#[derive(Default)]
pub(crate) struct Memories<S> {
    /// A worker takes an object's entry out while it holds the key.
    by_key: Mutex<HashMap<ObjectKey, Memory<S>>>,
    /// Writes made for objects that are gone.
    pub left: Leftovers,
}

#[derive(Default)]
pub(crate) struct Memory<S> {
    pub uid: Uid,
    pub expectations: Expectations,
    pub state: S,
}

impl<S: Default> Memories<S> {
    pub fn forget(&self, deleted: &Meta) {
        let mut memories = self.by_key.lock();
        // The store runs ahead of handlers, so the entry may already be a successor's.
        if memories.get(&deleted.key).is_some_and(|memory| memory.uid == deleted.uid) {
            memories.remove(&deleted.key).into_iter().for_each(|memory| self.left.add(memory.expectations));
        }
    }

    pub fn take(&self, object: &Meta) -> Memory<S> {
        match self.by_key.lock().remove(&object.key) {
            Some(memory) if memory.uid == object.uid => return memory,
            Some(outdated) => self.left.add(outdated.expectations),
            None => {}
        }
        Memory { uid: object.uid.clone(), ..Memory::default() }
    }

    pub fn put_back<T: Cached>(&self, key: &ObjectKey, memory: Memory<S>, own: &Informer<T>) {
        let mut memories = self.by_key.lock();
        // Checked under the lock: a deletion is either visible here, or will find the entry.
        if own.get(key).is_some_and(|object| object.meta().uid == memory.uid) {
            memories.insert(key.clone(), memory);
        } else {
            self.left.add(memory.expectations);
        }
    }

    pub fn last_writes(&self) -> LastWrites {
        self.left.with(self.by_key.lock().drain().map(|(_, memory)| memory.expectations))
    }
}
