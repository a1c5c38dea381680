//! Delayed keys: one timer each, and the earlier deadline wins.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use crate::Key;

/// A deadline, made unique by a counter.
type Slot = (Instant, u64);

pub(crate) struct Timers<K> {
    by_key: HashMap<K, Slot>,
    by_time: BTreeMap<Slot, K>,
    count: u64,
}

impl<K: Key> Timers<K> {
    pub fn new() -> Self {
        Self { by_key: HashMap::new(), by_time: BTreeMap::new(), count: 0 }
    }

    pub fn set(&mut self, key: K, deadline: Instant) {
        if let Some(current) = self.by_key.get(&key) {
            if current.0 <= deadline {
                return;
            }
            self.by_time.remove(current);
        }
        self.count += 1;
        self.by_key.insert(key.clone(), (deadline, self.count));
        self.by_time.insert((deadline, self.count), key);
    }

    pub fn earliest(&self) -> Option<Instant> {
        self.by_time.first_key_value().map(|(slot, _)| slot.0)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        let key = self.by_time.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.by_key.remove(&key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_key_fires_once_at_its_earliest_deadline(sets in prop::collection::vec((0..8u8, 0..20u64), 0..40)) {
            let start = Instant::now();
            let mut timers = Timers::new();
            let mut expected = HashMap::new();
            for (key, second) in sets {
                timers.set(key, start + Duration::from_secs(second));
                let earliest = expected.entry(key).or_insert(second);
                *earliest = second.min(*earliest);
            }
            for second in 0..20 {
                while let Some(key) = timers.pop_due(start + Duration::from_secs(second)) {
                    prop_assert_eq!(expected.remove(&key), Some(second));
                }
            }
            prop_assert!(expected.is_empty() && timers.earliest().is_none());
        }
    }
}
