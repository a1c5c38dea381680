//! What a stopped controller leaves to its successor.

use std::time::{Duration, Instant};

use crate::expectations::Expectations;

/// What a stopped controller wrote last.
#[derive(Default)]
pub struct LastWrites(pub(crate) Vec<Expectations>);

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
