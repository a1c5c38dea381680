//! An informer's state, for health checks and metrics.

use std::time::Duration;

use crate::{Cached, Informer};

/// How one cache is doing.
#[derive(Clone, Debug)]
pub struct CacheReport {
    /// The resource, with its scope if it has one.
    pub name: String,
    /// Whether the first snapshot has arrived.
    pub synced: bool,
    /// Why the server is not being followed at present.
    pub failure: Option<String>,
    /// Objects held.
    pub objects: usize,
    /// Objects whose newest state could not be decoded.
    pub unreadable: usize,
    /// How long the oldest of our own unseen creates and updates has been waited for.
    pub lag: Duration,
}

/// An informer, an API or discovery itself, while it cannot be relied on.
#[derive(Clone, Debug)]
pub struct Unready {
    /// For example `informer pods`.
    pub what: String,
    /// Why. `None` if the first read is still under way.
    pub failure: Option<String>,
    /// Whether some controller cannot start without it.
    pub is_essential: bool,
}

pub(crate) trait Reporting {
    fn report(&self, name: String) -> CacheReport;
}

impl<T: Cached> Reporting for Informer<T> {
    fn report(&self, name: String) -> CacheReport {
        let (lag, failure) = (self.0.waiters.lock().longest_wait(), self.0.failure.lock().clone());
        let store = self.0.store.read();
        CacheReport {
            name,
            synced: self.has_synced(),
            failure,
            objects: store.len(),
            unreadable: store.unreadable.len(),
            lag,
        }
    }
}
