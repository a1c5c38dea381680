//! Times as the API has them.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// A finer time would differ from what the server stores.
pub(crate) fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// What is left of `seconds` that began at `start`, unless they are over.
pub(crate) fn remaining(start: Timestamp, seconds: i64, now: Timestamp) -> Option<Duration> {
    let left = SignedDuration::from_secs(seconds).saturating_sub(now.duration_since(start));
    Duration::try_from(left).ok().filter(|left| !left.is_zero())
}
