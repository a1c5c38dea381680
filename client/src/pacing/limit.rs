//! How many requests may be in flight: grows by one per round of replies, shrinks when the server struggles.

use std::time::{Duration, Instant};

const MOST: f64 = 64.0;
/// Slowness alone never takes the limit below this; 429s can take it to one.
const LEAST_WHEN_SLOW: f64 = 8.0;
/// Replies faster than this are no sign of trouble, however they compare with earlier ones.
const SLOW_SECONDS: f64 = 0.25;
const RECENT_WEIGHT: f64 = 0.1;
const USUAL_WEIGHT: f64 = 0.002;

pub(super) struct Limit {
    value: f64,
    /// Moving averages of latency. Only a rise counts, so that a webhook that is always slow costs no throughput.
    recent: f64,
    usual: f64,
    last_cut: Option<Instant>,
}

impl Default for Limit {
    fn default() -> Self {
        Self { value: MOST, recent: 0.0, usual: 0.0, last_cut: None }
    }
}

impl Limit {
    pub fn get(&self) -> usize {
        self.value as usize
    }

    pub fn observe(&mut self, sent: Instant, latency: Duration, throttled: bool) {
        let cut_to = if throttled {
            (self.value / 2.0).max(1.0)
        } else {
            self.recent += RECENT_WEIGHT * (latency.as_secs_f64() - self.recent);
            self.usual += USUAL_WEIGHT * (latency.as_secs_f64() - self.usual);
            if self.recent <= SLOW_SECONDS.max(2.0 * self.usual) || self.value < LEAST_WHEN_SLOW {
                self.value = (self.value + 1.0 / self.value).min(MOST);
                return;
            }
            (self.value * 0.8).max(LEAST_WHEN_SLOW)
        };
        // Requests sent before the last cut say nothing about its effect.
        if self.last_cut.is_none_or(|cut| sent >= cut) {
            self.value = cut_to;
            self.last_cut = Some(sent + latency);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays rounds of as many concurrent requests as the limit allows, and returns the limit after each phase.
    fn limits_after(phases: &[(usize, u64, bool)]) -> Vec<usize> {
        let (mut limit, mut now) = (Limit::default(), Instant::now());
        let play = |&(rounds, millis, throttled): &(usize, u64, bool)| {
            for _ in 0..rounds {
                (0..limit.get()).for_each(|_| limit.observe(now, Duration::from_millis(millis), throttled));
                now += Duration::from_millis(millis);
            }
            limit.get()
        };
        phases.iter().map(play).collect()
    }

    #[test]
    fn throttling_halves_the_limit_once_a_round_and_it_recovers() {
        assert_eq!(
            limits_after(&[(9, 10, false), (1, 10, true), (9, 10, true), (99, 10, false)]),
            [64, 32, 1, 64]
        );
    }

    #[test]
    fn rising_latency_lowers_the_limit_but_steady_latency_does_not() {
        assert_eq!(limits_after(&[(9, 10, false), (9, 200, false)]), [64, 64]);
        assert_eq!(limits_after(&[(9, 10, false), (12, 2000, false), (150, 2000, false)]), [64, 8, 64]);
    }
}
