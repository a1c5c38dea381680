//! Carrying on after a failure.

use kcm_runtime::Result;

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
