//! The pause before a failed pod is replaced.

use std::time::Duration;

use jiff::Timestamp;
use kcm_model::{Phase, Pod};

use super::tally::{earlier_tries, ended};
use crate::time::remaining;

const FIRST_PAUSE_SECONDS: i64 = 10;
const LONGEST_PAUSE_SECONDS: i64 = 600;

/// The failures since the last success. As upstream's, a restart forgets them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Backoff {
    failures: u32,
    last: Timestamp,
}

impl Backoff {
    /// That of one index, which its last pod carries.
    pub fn of_index(predecessor: &Pod) -> Self {
        Self { failures: earlier_tries(predecessor).saturating_add(1), last: ended(predecessor) }
    }

    /// Takes in pods that have succeeded or failed. A success wins over a failure of the same second.
    pub fn after(self, pods: &[&Pod]) -> Self {
        let (successes, failures): (Vec<&Pod>, _) =
            pods.iter().partition(|pod| pod.phase == Phase::Succeeded);
        let last_success = successes.into_iter().map(ended).max();
        let later = failures.into_iter().map(ended).filter(|&at| Some(at) > last_success);
        later.fold(last_success.map_or(self, |_| Self::default()), |Self { failures, last }, at| Self {
            failures: failures.saturating_add(1),
            last: last.max(at),
        })
    }

    pub fn remaining(self, now: Timestamp) -> Option<Duration> {
        let pause = FIRST_PAUSE_SECONDS.saturating_mul(2i64.saturating_pow(self.failures.checked_sub(1)?));
        remaining(self.last, pause.min(LONGEST_PAUSE_SECONDS), now)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::testing::pods;
    use super::*;
    use crate::testing::NOW;

    #[test]
    fn pauses_double_up_to_ten_minutes_and_end_with_a_success() {
        let mut backoff = Backoff::default();
        let pauses = ["", "F", "F T", "F F F F", "S F", "F"].map(|words| {
            backoff = backoff.after(&pods(words).iter().map(Arc::as_ref).collect::<Vec<_>>());
            backoff.remaining(NOW).unwrap_or_default().as_secs()
        });
        assert_eq!(pauses, [0, 10, 40, 600, 0, 10]);
    }
}
