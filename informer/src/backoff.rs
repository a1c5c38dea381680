//! The reflector's pause after a failure.

use std::time::Duration;

use tokio::time::Instant;

const FIRST: Duration = Duration::from_millis(800);
const LONGEST: Duration = Duration::from_secs(30);
const RESET_AFTER: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(crate) struct Backoff {
    /// When the previous pause began, and its length before jitter.
    previous: Option<(Instant, Duration)>,
}

impl Backoff {
    /// `jitter` is drawn from [0, 1).
    pub fn next(&mut self, now: Instant, jitter: f64) -> Duration {
        let recent = self.previous.filter(|&(began, _)| now - began <= RESET_AFTER);
        let pause = recent.map_or(FIRST, |(_, pause)| (pause * 2).min(LONGEST));
        self.previous = Some((now, pause));
        pause.mul_f64(1.0 + jitter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_cap_and_restart_after_a_calm_spell() {
        let (mut backoff, start) = (Backoff::default(), Instant::now());
        let pauses = [0; 8].map(|_| backoff.next(start, 0.0).as_millis());
        assert_eq!(pauses, [800, 1600, 3200, 6400, 12_800, 25_600, 30_000, 30_000]);
        assert_eq!(backoff.next(start + Duration::from_secs(120), 0.5).as_millis(), 45_000);
        assert_eq!(backoff.next(start + Duration::from_secs(241), 0.0).as_millis(), 800);
    }
}
