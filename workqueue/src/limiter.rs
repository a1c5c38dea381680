//! How long a failed key waits before its next try.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::Key;

/// Chooses retry delays.
pub trait RateLimiter<K>: Send {
    /// Counts one failure of `key` and returns how long it should wait.
    fn delay(&mut self, key: &K, now: Instant) -> Duration;

    /// Clears the failures of `key`.
    fn forget(&mut self, key: &K);
}

/// The limiter of Kubernetes controllers: 5 ms to 1000 s per key, and 10 retries a second (burst 100) in all.
pub fn default_limiter<K: Key>() -> impl RateLimiter<K> {
    MaxOf(
        Exponential::new(Duration::from_millis(5), Duration::from_secs(1000)),
        Bucket::new(Duration::from_millis(100), 100),
    )
}

/// Doubles the delay with each failure of the same key.
pub struct Exponential<K> {
    first: Duration,
    cap: Duration,
    failures: HashMap<K, u32>,
}

impl<K> Exponential<K> {
    /// A key's first failure waits `first`, and none waits longer than `cap`.
    pub fn new(first: Duration, cap: Duration) -> Self {
        Self { first, cap, failures: HashMap::new() }
    }
}

impl<K: Key> RateLimiter<K> for Exponential<K> {
    fn delay(&mut self, key: &K, _now: Instant) -> Duration {
        let failures = self.failures.entry(key.clone()).or_default();
        let factor = 2u32.saturating_pow(*failures);
        *failures = failures.saturating_add(1);
        self.first.saturating_mul(factor).min(self.cap)
    }

    fn forget(&mut self, key: &K) {
        self.failures.remove(key);
    }
}

/// One token bucket for all keys. Every failure reserves a token, so the balance can go negative.
pub struct Bucket {
    interval: Duration,
    burst: u32,
    full_at: Option<Instant>,
}

impl Bucket {
    /// Holds `burst` tokens and gains one every `interval`.
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, full_at: None }
    }
}

impl<K> RateLimiter<K> for Bucket {
    fn delay(&mut self, _key: &K, now: Instant) -> Duration {
        let full_at = self.full_at.map_or(now, |at| at.max(now)) + self.interval;
        self.full_at = Some(full_at);
        (full_at - now).saturating_sub(self.interval.saturating_mul(self.burst))
    }

    fn forget(&mut self, _key: &K) {}
}

/// The longer delay of two limiters.
pub struct MaxOf<A, B>(pub A, pub B);

impl<K, A: RateLimiter<K>, B: RateLimiter<K>> RateLimiter<K> for MaxOf<A, B> {
    fn delay(&mut self, key: &K, now: Instant) -> Duration {
        self.0.delay(key, now).max(self.1.delay(key, now))
    }

    fn forget(&mut self, key: &K) {
        self.0.forget(key);
        self.1.forget(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_waits_twice_as_long_each_time_until_forgotten() {
        let (mut limiter, now) = (default_limiter(), Instant::now());
        let delays: Vec<_> = (0..90).map(|_| limiter.delay(&"a", now).as_millis()).collect();
        assert_eq!(delays[..4], [5, 10, 20, 40]);
        assert_eq!(delays[17], 655_360);
        assert!(delays[18..].iter().all(|&delay| delay == 1_000_000));
        assert_eq!(limiter.delay(&"b", now).as_millis(), 5);
        limiter.forget(&"a");
        assert_eq!(limiter.delay(&"a", now).as_millis(), 5);
    }

    #[test]
    fn many_keys_share_one_bucket_that_refills_to_its_burst() {
        let (mut limiter, start) = (default_limiter(), Instant::now());
        for (round, now) in [start, start + Duration::from_secs(3600)].into_iter().enumerate() {
            let delays: Vec<_> = (0..103).map(|key| limiter.delay(&(round, key), now).as_millis()).collect();
            assert_eq!(delays[98..], [5, 5, 100, 200, 300]);
        }
    }
}
