//! Fewer wake-ups of the I/O thread while the server is slow.
//!
//! Under load, replies and watch events trickle in one by one, and waking up costs more than handling one does.
//! When replies take 100 ms anyway, the thread loses little by napping for 20 and then handling all that came.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The nap, as a share of the server's recent latency.
const NAP_SHARE: u32 = 5;
const SHORTEST_NAP: Duration = Duration::from_millis(4);
const LONGEST_NAP: Duration = Duration::from_millis(50);
/// With no reply for this long, the server is taken to be idle.
const MEMORY: Duration = Duration::from_millis(500);

/// The time of the last reply, and a moving average of latency.
#[derive(Default)]
pub(crate) struct Moderation(Mutex<Option<(Instant, Duration)>>);

impl Moderation {
    pub fn observe(&self, latency: Duration, now: Instant) {
        // Capped, so that a single slow reply does not start the naps.
        let latency = latency.min(LONGEST_NAP * NAP_SHARE);
        let average = (self.latency(now) * 15 + latency) / 16;
        *self.0.lock() = Some((now, average));
    }

    pub fn nap(&self, now: Instant) -> Option<Duration> {
        Some(self.latency(now) / NAP_SHARE).filter(|&nap| nap >= SHORTEST_NAP)
    }

    fn latency(&self, now: Instant) -> Duration {
        self.0.lock().filter(|&(at, _)| now - at < MEMORY).map_or(Duration::ZERO, |(_, latency)| latency)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_is_slow_now_causes_naps() {
        for (replies, millis, seconds_later, expected) in [
            (99, 10, 0, None),
            (1, 9000, 0, None),
            (99, 51, 0, Some(10)),
            (99, 9000, 0, Some(49)),
            (99, 9000, 1, None),
        ] {
            let (moderation, now) = (Moderation::default(), Instant::now());
            (0..replies).for_each(|_| moderation.observe(Duration::from_millis(millis), now));
            let nap = moderation.nap(now + Duration::from_secs(seconds_later));
            assert_eq!(nap.map(|nap| nap.as_millis()), expected);
        }
    }
}
