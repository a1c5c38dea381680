//! Slows the replacement of pods that keep failing on one node.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kcm_model::{Phase, Pod};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(900);
const FORGIVEN_AFTER: Duration = Duration::from_secs(1800);

/// One DaemonSet's back-off.
#[derive(Default)]
pub(super) struct Failures {
    generation: i64,
    /// By node: when a failed pod was last deleted, and how long the next must stay.
    last: HashMap<String, (Instant, Duration)>,
}

impl Failures {
    /// Takes out of `finished` the failed pods that must stay for now, and returns when the first may go.
    pub fn admit(
        &mut self,
        generation: i64,
        finished: &mut Vec<(&str, &Pod)>,
        now: Instant,
    ) -> Option<Duration> {
        let is_same_spec = std::mem::replace(&mut self.generation, generation) == generation;
        self.last.retain(|_, &mut (at, _)| is_same_spec && now - at < FORGIVEN_AFTER);
        let mut waits = Vec::new();
        finished.retain(|&(node, pod)| {
            let last = self.last.get(node).copied();
            let wait =
                last.and_then(|(at, pause)| pause.checked_sub(now - at)).filter(|wait| !wait.is_zero());
            match wait {
                _ if pod.phase != Phase::Failed => {}
                Some(wait) => waits.push(wait),
                None => drop(self.last.insert(
                    node.to_owned(),
                    (now, last.map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(pause * 2))),
                )),
            }
            pod.phase != Phase::Failed || wait.is_none()
        });
        waits.into_iter().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::pod;

    #[test]
    fn pauses_double_for_each_node_until_the_spec_changes() {
        let (mut failures, start, failed) = (Failures::default(), Instant::now(), pod("p", 'F', &[]));
        let steps = [
            (1, "a", 0),
            (1, "a", 0),
            (1, "b", 0),
            (1, "a", 1),
            (1, "a", 1),
            (1, "a", 3),
            (1, "a", 4),
            (2, "a", 4),
        ];
        let waits = steps.map(|(generation, node, second)| {
            let mut finished = vec![(node, &failed)];
            let wait = failures.admit(generation, &mut finished, start + Duration::from_secs(second));
            assert_eq!(finished.is_empty(), wait.is_some());
            wait.unwrap_or_default().as_secs()
        });
        assert_eq!(waits, [0, 1, 0, 0, 2, 0, 3, 0]);
    }
}
