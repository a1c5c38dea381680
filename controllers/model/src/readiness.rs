//! From being ready to being available.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// What is left of `min_ready_seconds` for something that is ready. Without a time it never gets closer.
pub fn time_to_available(since: Option<Timestamp>, min_ready_seconds: u32, now: Timestamp) -> Duration {
    let required = SignedDuration::from_secs(min_ready_seconds.into());
    let ready_for = since.filter(|_| !required.is_zero()).map(|since| now.duration_since(since));
    Duration::try_from(required - ready_for.unwrap_or_default()).unwrap_or_default()
}
