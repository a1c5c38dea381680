//! What is kept about each object between syncs.

use std::collections::HashMap;

use kcm_informer::{Cached, Informer, Meta, ObjectKey, Uid};
use parking_lot::Mutex;

use crate::LastWrites;
use crate::expectations::Expectations;

#[derive(Default)]
pub(crate) struct Memories<S> {
    /// A worker takes an object's entry out while it holds the key.
    by_key: Mutex<HashMap<ObjectKey, Memory<S>>>,
    /// Writes made for objects that are gone. They hold no key, but a successor must still see them.
    left: Mutex<Vec<Expectations>>,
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
            memories.remove(&deleted.key).into_iter().for_each(|memory| self.leave(memory.expectations));
        }
    }

    pub fn take(&self, object: &Meta) -> Memory<S> {
        match self.by_key.lock().remove(&object.key) {
            Some(memory) if memory.uid == object.uid => return memory,
            Some(outdated) => self.leave(outdated.expectations),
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
            self.leave(memory.expectations);
        }
    }

    pub fn leave(&self, expectations: Expectations) {
        if expectations.are_settled() {
            return;
        }
        let mut left = self.left.lock();
        // Only when the list would have to grow, which keeps the cost of one call constant.
        if left.len() == left.capacity() {
            left.retain(|earlier| !earlier.are_settled());
            let kept = left.len();
            left.reserve(kept);
        }
        left.push(expectations);
    }

    pub fn last_writes(&self) -> LastWrites {
        let mut all = std::mem::take(&mut *self.left.lock());
        all.extend(self.by_key.lock().drain().map(|(_, memory)| memory.expectations));
        LastWrites(all)
    }
}
