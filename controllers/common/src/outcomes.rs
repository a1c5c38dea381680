//! Carrying on after a failure.

use std::time::Duration;

use kcm_runtime::Result;

/// How soon to look again when a fresh read has disproved the cache.
pub const STALE_PAUSE: Duration = Duration::from_secs(1);

/// Runs every step, and returns the first failure.
pub fn all(steps: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    Vec::from_iter(steps).into_iter().collect()
}

/// A write to an object that is gone has nothing left to do.
pub fn unless_gone<T>(reply: Result<T, kcm_client::Error>) -> Result<()> {
    match reply {
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Ok(()),
    }
}
