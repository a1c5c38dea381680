//! Fewer wake-ups of the I/O thread while the server is slow or the cluster is busy.
//!
//! Under load, replies and watch events trickle in one by one, and waking up costs more than handling one does.
//! When replies take 100 ms anyway, the thread loses little by napping for 25 and then handling all that came.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The most that a nap takes of the server's recent latency. It takes half of that at least, even with no request in
/// flight, since others answer our writes with theirs.
const NAP_SHARE: u32 = 4;
/// With few requests in flight, the server would run out of work during a long nap.
const NAP_PER_REQUEST: Duration = Duration::from_micros(350);
const SHORTEST_NAP: Duration = Duration::from_millis(4);
const LONGEST_NAP: Duration = Duration::from_millis(100);
const LARGEST_RISE: Duration = Duration::from_millis(250);
/// With no reply for this long, the server is taken to be idle.
const MEMORY: Duration = Duration::from_millis(500);

/// So many changes by others within [`FLOOD_WINDOW`] are a flood, which lasts for two more.
const FLOOD: usize = 20;
const FLOOD_WINDOW: Duration = Duration::from_millis(100);
const FLOOD_NAP: Duration = Duration::from_millis(40);
/// How many changes each request is taken to explain. Naps would slow a sync that writes in several rounds.
const ECHOES: usize = 4;

#[derive(Default)]
pub(crate) struct Moderation {
    traffic: Mutex<Traffic>,
    /// Shared with each request that awaits its reply.
    in_flight: Arc<()>,
    /// Shared with everyone who is in a hurry.
    haste: Arc<()>,
}

#[derive(Default)]
struct Traffic {
    /// The time of the last reply, and a moving average of latency.
    replies: Option<(Instant, Duration)>,
    window_ends: Option<Instant>,
    changes: usize,
    echoes: usize,
    flood_ends: Option<Instant>,
}

impl Traffic {
    fn as_of(&mut self, now: Instant) -> &mut Self {
        if self.window_ends < Some(now) {
            // Only a whole window is judged, since the changes from our requests can come before their replies.
            let is_flood = self.changes >= FLOOD + self.echoes;
            self.flood_ends = self.window_ends.filter(|_| is_flood).map(|end| end + 2 * FLOOD_WINDOW);
            (self.window_ends, self.changes, self.echoes) = (Some(now + FLOOD_WINDOW), 0, 0);
        }
        self
    }

    fn latency(&self, now: Instant) -> Duration {
        self.replies.filter(|&(at, _)| now - at < MEMORY).map_or(Duration::ZERO, |(_, latency)| latency)
    }
}

impl Moderation {
    /// Counts a request as in flight until the result is dropped.
    pub fn await_reply(&self) -> impl Send + use<> {
        self.in_flight.clone()
    }

    /// Suspends the naps until the result is dropped.
    pub fn hurry(&self) -> impl Send + Sync + use<> {
        self.haste.clone()
    }

    pub fn observe(&self, latency: Duration, now: Instant) {
        let mut traffic = self.traffic.lock();
        // Capped, so that a single slow reply does not start the naps.
        let before = traffic.latency(now);
        let latency = latency.min(before + LARGEST_RISE).min(LONGEST_NAP * NAP_SHARE);
        traffic.replies = Some((now, (before * 15 + latency) / 16));
        traffic.as_of(now).echoes += ECHOES;
    }

    pub fn count_changes(&self, count: usize, now: Instant) {
        self.traffic.lock().as_of(now).changes += count;
    }

    pub fn nap(&self, now: Instant) -> Option<Duration> {
        let [in_flight, hurried] =
            [&self.in_flight, &self.haste].map(|own| Arc::strong_count(own) as u32 - 1);
        let traffic = self.traffic.lock();
        let longest = traffic.latency(now) / NAP_SHARE;
        let for_replies = (NAP_PER_REQUEST * in_flight).clamp(longest / 2, longest);
        let for_flood = if traffic.flood_ends > Some(now) { FLOOD_NAP } else { Duration::ZERO };
        Some(for_replies.max(for_flood)).filter(|&nap| nap >= SHORTEST_NAP && hurried == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_causes_naps_only_while_it_is_slow() {
        for (replies, millis, in_flight, seconds_later, expected) in [
            (99, 10, 500, 0, None),
            (1, 9000, 500, 0, None),
            (299, 81, 500, 0, Some(20)),
            (299, 9000, 500, 0, Some(99)),
            (299, 121, 64, 0, Some(22)),
            (299, 121, 0, 0, Some(15)),
            (99, 9000, 500, 1, None),
        ] {
            let (moderation, now) = (Moderation::default(), Instant::now());
            let _requests = Vec::from_iter((0..in_flight).map(|_| moderation.await_reply()));
            (0..replies).for_each(|_| moderation.observe(Duration::from_millis(millis), now));
            let nap = || moderation.nap(now + Duration::from_secs(seconds_later)).map(|nap| nap.as_millis());
            let haste = moderation.hurry();
            assert_eq!(nap(), None);
            drop(haste);
            assert_eq!(nap(), expected);
        }
    }

    #[test]
    fn changes_cause_naps_only_while_they_flood() {
        for (millis_apart, are_ours, millis_later, expected) in
            [(6, false, 0, None), (4, false, 0, Some(FLOOD_NAP)), (4, true, 0, None), (4, false, 300, None)]
        {
            let (moderation, start) = (Moderation::default(), Instant::now());
            let time = |change: u64| start + Duration::from_millis(change * millis_apart);
            for change in 0..=500 {
                if are_ours {
                    moderation.observe(Duration::ZERO, time(change));
                }
                moderation.count_changes(1, time(change));
            }
            assert_eq!(moderation.nap(time(500) + Duration::from_millis(millis_later)), expected);
        }
    }

    #[test]
    fn changes_that_come_before_our_replies_are_no_flood() {
        let (moderation, now) = (Moderation::default(), Instant::now());
        moderation.count_changes(40, now);
        (0..20).for_each(|_| moderation.observe(Duration::ZERO, now));
        moderation.count_changes(1, now + Duration::from_millis(101));
        assert_eq!(moderation.nap(now + Duration::from_millis(101)), None);
    }
}
