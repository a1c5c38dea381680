//! Deduplication and order, without locks or clocks.

use std::collections::{BTreeMap, HashMap};

use crate::Key;

/// Low-priority work gets one turn after this many normal ones, so that steady churn cannot starve it.
const NORMAL_TURNS: u32 = 16;

/// How urgent a key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Start-up and resync work, which seldom finds anything to do.
    Low,
    /// A real change.
    Normal,
}

#[derive(Clone, Copy)]
enum Place {
    Waiting { priority: Priority, ticket: u64 },
    Held { again: Option<Priority> },
}

/// A key has at most one place, and is in a line exactly when that place is `Waiting`.
pub(crate) struct State<K> {
    places: HashMap<K, Place>,
    low: BTreeMap<u64, K>,
    normal: BTreeMap<u64, K>,
    next_ticket: u64,
    normal_turns: u32,
}

impl<K: Key> State<K> {
    pub fn new() -> Self {
        let (low, normal) = Default::default();
        Self { places: HashMap::new(), low, normal, next_ticket: 0, normal_turns: 0 }
    }

    /// Returns whether one more key is now waiting.
    pub fn add(&mut self, key: K, priority: Priority) -> bool {
        match self.places.get_mut(&key) {
            None => {
                self.line_up(key, priority);
                return true;
            }
            Some(Place::Held { again }) => *again = (*again).max(Some(priority)),
            Some(&mut Place::Waiting { priority: current, ticket }) if current < priority => {
                self.low.remove(&ticket);
                self.line_up(key, priority);
            }
            Some(Place::Waiting { .. }) => {}
        }
        false
    }

    pub fn take(&mut self) -> Option<K> {
        let low_turn = !self.low.is_empty() && (self.normal.is_empty() || self.normal_turns >= NORMAL_TURNS);
        let (_, key) = if low_turn { self.low.pop_first() } else { self.normal.pop_first() }?;
        self.normal_turns = if low_turn || self.low.is_empty() { 0 } else { self.normal_turns + 1 };
        self.places.insert(key.clone(), Place::Held { again: None });
        Some(key)
    }

    /// Releases a taken key. Returns whether it is waiting again.
    pub fn done(&mut self, key: &K) -> bool {
        let Some((key, Place::Held { again: Some(priority) })) = self.places.remove_entry(key) else {
            return false;
        };
        self.line_up(key, priority);
        true
    }

    pub fn waiting(&self) -> usize {
        self.low.len() + self.normal.len()
    }

    pub fn is_drained(&self) -> bool {
        self.places.is_empty()
    }

    fn line_up(&mut self, key: K, priority: Priority) {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        self.places.insert(key.clone(), Place::Waiting { priority, ticket });
        match priority {
            Priority::Low => self.low.insert(ticket, key),
            Priority::Normal => self.normal.insert(ticket, key),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Priority::{Low, Normal};
    use super::*;

    fn order(adds: &[(u8, Priority)]) -> Vec<u8> {
        let mut state = State::new();
        for &(key, priority) in adds {
            state.add(key, priority);
        }
        std::iter::from_fn(|| state.take()).collect()
    }

    #[test]
    fn real_changes_overtake_background_work() {
        assert_eq!(order(&[(1, Normal), (2, Normal), (1, Normal)]), [1, 2]);
        assert_eq!(order(&[(1, Low), (2, Low), (3, Normal)]), [3, 1, 2]);
        assert_eq!(order(&[(1, Low), (2, Low), (3, Normal), (2, Normal)]), [3, 2, 1]);
        assert_eq!(order(&[(1, Low), (2, Normal), (2, Low)]), [2, 1]);
    }

    #[test]
    fn background_work_is_not_starved() {
        let adds: Vec<_> = [(0, Low)].into_iter().chain((1..40).map(|key| (key, Normal))).collect();
        assert_eq!(order(&adds).iter().position(|&key| key == 0), Some(16));
    }

    #[test]
    fn a_held_key_returns_with_its_highest_priority() {
        let mut state = State::new();
        state.add(1, Low);
        state.add(2, Low);
        assert_eq!(state.take(), Some(1));
        state.add(1, Normal);
        state.add(1, Low);
        assert!(state.done(&1));
        assert_eq!(state.take(), Some(1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn keys_are_handed_out_once_per_change(steps in prop::collection::vec((0..4u8, 0..6u8), 0..200)) {
            let mut state = State::new();
            let (mut dirty, mut held) = (HashSet::new(), HashSet::new());
            for (action, key) in steps {
                match action {
                    0 | 1 => {
                        state.add(key, if action == 0 { Low } else { Normal });
                        dirty.insert(key);
                    }
                    2 => match state.take() {
                        Some(key) => prop_assert!(dirty.remove(&key) && held.insert(key)),
                        None => prop_assert!(dirty.is_subset(&held)),
                    },
                    _ if held.remove(&key) => prop_assert_eq!(state.done(&key), dirty.contains(&key)),
                    _ => {}
                }
                prop_assert_eq!(state.waiting(), dirty.difference(&held).count());
                prop_assert_eq!(state.is_drained(), dirty.is_empty() && held.is_empty());
            }
        }
    }
}
