//! What a stopped controller leaves to its successor.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::expectations::Expectations;

/// What a stopped controller wrote last.
#[derive(Default)]
pub struct LastWrites(Vec<Expectations>);

/// How far those writes have come, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// The caches show them all.
    Seen,
    /// The server has answered them all.
    Answered,
    /// One of them may yet land.
    InDoubt,
}

impl LastWrites {
    /// Gives the writes at most `limit` to reach the caches.
    pub fn settle(self, limit: Duration) -> Ending {
        let deadline = Instant::now() + limit;
        self.0.iter().map(|object| object.ending(deadline)).max().unwrap_or(Ending::Seen)
    }
}

/// Writes that hold no key, but that a successor must still see.
#[derive(Default)]
pub(crate) struct Leftovers(Mutex<Vec<Expectations>>);

impl Leftovers {
    pub fn add(&self, expectations: Expectations) {
        if expectations.are_settled() {
            return;
        }
        let mut left = self.0.lock();
        // Only when the list would have to grow, which keeps the cost of one call constant.
        if left.len() == left.capacity() {
            left.retain(|earlier| !earlier.are_settled());
            let kept = left.len();
            left.reserve(kept);
        }
        left.push(expectations);
    }

    /// These, and those that keys still hold.
    pub fn with(&self, held: impl Iterator<Item = Expectations>) -> LastWrites {
        let mut all = std::mem::take(&mut *self.0.lock());
        all.extend(held);
        LastWrites(all)
    }
}
