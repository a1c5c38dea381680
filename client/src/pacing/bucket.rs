//! A token bucket, stored as the moment at which it will be full again.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(crate) struct TokenBucket {
    interval: Duration,
    burst: u32,
    full_at: Option<Instant>,
}

impl TokenBucket {
    pub const fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, full_at: None }
    }

    /// A full bucket with a multiple of this one's rate and burst.
    pub fn multiplied(&self, rate: u32, burst: u32) -> Self {
        Self::new(self.interval / rate.max(1), self.burst.saturating_mul(burst))
    }

    /// Takes a token, on credit if need be, and returns how long to wait for it.
    pub fn reserve(&mut self, now: Instant) -> Duration {
        let debt = self.full_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        let debt = debt.saturating_add(self.interval);
        self.full_at = now.checked_add(debt).or(self.full_at);
        debt.saturating_sub(self.interval.saturating_mul(self.burst))
    }

    /// Takes a token only if one is there.
    pub fn try_take(&mut self, now: Instant) -> bool {
        let mut after = *self;
        let available = after.reserve(now).is_zero();
        if available {
            *self = after;
        }
        available
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_the_rest_is_spaced() {
        let (mut bucket, start) =
            (TokenBucket::new(Duration::from_millis(150), 1).multiplied(3, 2), Instant::now());
        let mut wait_at = |millis| bucket.reserve(start + Duration::from_millis(millis)).as_millis();
        assert_eq!([0, 0, 0, 0, 100, 9000, 9000, 9000].map(&mut wait_at), [0, 0, 50, 100, 50, 0, 0, 50]);
    }
}
