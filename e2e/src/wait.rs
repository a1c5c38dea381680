//! Waiting for conditions.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it can be generous to a loaded machine.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(25);

/// Polls until `probe` succeeds. Panics with its last error after `limit`.
#[track_caller]
pub fn wait_within<T>(limit: Duration, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(state) => assert!(start.elapsed() < limit, "gave up after {limit:?}: {state}"),
        }
        std::thread::sleep(POLL.max(start.elapsed() / 20).min(10 * POLL));
    }
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, || probe().ok_or_else(|| format!("waiting for {what}")))
}

/// Polls until `probe` is true.
#[track_caller]
pub fn wait_until(what: &str, mut probe: impl FnMut() -> bool) {
    wait_for(what, || probe().then_some(()));
}

/// Polls until `probe` gives `expected`.
#[track_caller]
pub fn wait_eq<T: PartialEq<E> + Debug, E: Debug>(probe: impl FnMut() -> T, expected: E) {
    wait_eq_within(PATIENCE, probe, expected);
}

/// Like [`wait_eq`], for what takes minutes.
#[track_caller]
pub fn wait_eq_within<T: PartialEq<E> + Debug, E: Debug>(
    limit: Duration,
    mut probe: impl FnMut() -> T,
    expected: E,
) {
    wait_within(limit, || match probe() {
        actual if actual == expected => Ok(()),
        actual => Err(format!("expected {expected:?}, last saw {actual:?}")),
    });
}
