//! Waiting for admission to leave a quota alone.

use std::time::{Duration, Instant};

use kcm_informer::Version;

/// Time for an object that has been charged to be stored and cached.
pub(super) const LULL: Duration = Duration::from_millis(250);
/// A quota that is charged without pause is recounted all the same. One that is full is not being charged.
const LONGEST_DEFERRAL: Duration = Duration::from_secs(10);

pub(super) struct Lull {
    /// Since when the quota has been seen at `version`.
    pub since: Instant,
    version: Version,
    deferred_since: Instant,
}

impl Lull {
    pub fn continued(previous: Option<Self>, version: &Version, now: Instant) -> Self {
        let deferred_since = previous.as_ref().map_or(now, |previous| previous.deferred_since);
        let unbroken = previous
            .filter(|previous| previous.version == *version || now - deferred_since > LONGEST_DEFERRAL);
        unbroken.unwrap_or_else(|| Self { since: now, version: version.clone(), deferred_since })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_starts_the_wait_again_but_not_for_ever() {
        let (start, mut lull) = (Instant::now(), None);
        for (second, version, since) in [(0, "1", 0), (1, "1", 0), (2, "2", 2), (10, "3", 10), (11, "4", 10)]
        {
            let next = Lull::continued(lull.take(), &version.into(), start + Duration::from_secs(second));
            assert_eq!((lull.insert(next).since - start).as_secs(), since);
        }
    }
}
