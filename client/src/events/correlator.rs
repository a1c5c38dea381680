//! Aggregates similar Events, counts repeats and filters spam.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use lru::LruCache;

use super::{ObjectReference, Severity};
use crate::pacing::TokenBucket;

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// From this many different messages on, a group's Events are combined into one.
const COMBINE_FROM: usize = 10;
const GROUP_LIFETIME: Duration = Duration::from_secs(600);
const SPAM_BUDGET: TokenBucket = TokenBucket::new(Duration::from_secs(300), 25);

#[derive(Clone, Copy)]
pub(super) struct Occurrence<'a> {
    pub object: &'a ObjectReference,
    pub severity: Severity,
    pub reason: &'a str,
    pub message: &'a str,
}

/// An Event to create or, when its count is above one, to patch.
pub(super) struct Report {
    pub object: ObjectReference,
    pub severity: Severity,
    pub reason: String,
    pub message: String,
    pub combined: bool,
    pub series: Series,
    pub last: Timestamp,
}

#[derive(Clone, Copy)]
pub(super) struct Series {
    /// Unique within this correlator, since it names the Event.
    pub first: Timestamp,
    pub count: i32,
}

struct Group {
    /// Oldest first.
    messages: Vec<u64>,
    last_seen: Instant,
}

/// Keys are hashes, which keeps the caches small whatever the names and messages.
pub(super) struct Correlator {
    hasher: RandomState,
    groups: LruCache<u64, Group>,
    series: LruCache<u64, Series>,
    budgets: LruCache<u64, TokenBucket>,
    latest: Timestamp,
}

impl Correlator {
    pub fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            groups: LruCache::sparse(REMEMBERED),
            series: LruCache::sparse(REMEMBERED),
            budgets: LruCache::sparse(REMEMBERED),
            latest: Timestamp::UNIX_EPOCH,
        }
    }

    pub fn observe(&mut self, occurrence: Occurrence<'_>, now: Instant, wall: Timestamp) -> Option<Report> {
        let Occurrence { object, severity, reason, message } = occurrence;
        let ObjectReference { api_version, kind, namespace, name, uid, field_path, .. } = object;
        let subject = self.hasher.hash_one((api_version, kind, namespace, name, uid, severity));
        let group = self.hasher.hash_one((subject, reason));

        let combined = self.combines(group, self.hasher.hash_one(message), now);
        let identity = if combined { group } else { self.hasher.hash_one((group, field_path, message)) };

        self.latest = self.latest.max(wall) + Duration::from_nanos(1);
        let series = self.series.get_or_insert_mut(identity, || Series { first: self.latest, count: 0 });
        series.count = series.count.saturating_add(1);

        self.budgets.get_or_insert_mut(subject, || SPAM_BUDGET).try_take(now).then(|| Report {
            object: object.clone(),
            severity,
            reason: reason.to_owned(),
            message: if combined {
                format!("(combined from similar events): {message}")
            } else {
                message.to_owned()
            },
            combined,
            series: *series,
            last: wall,
        })
    }

    fn combines(&mut self, group: u64, message: u64, now: Instant) -> bool {
        let group = self.groups.get_or_insert_mut(group, || Group { messages: Vec::new(), last_seen: now });
        if now - std::mem::replace(&mut group.last_seen, now) > GROUP_LIFETIME {
            group.messages.clear();
        }
        if !group.messages.contains(&message) {
            group.messages.push(message);
        }
        let combined = group.messages.len() >= COMBINE_FROM;
        if combined {
            group.messages.remove(0);
        }
        combined
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Bench(Correlator, Instant);

    impl Bench {
        fn new() -> Self {
            Self(Correlator::new(), Instant::now())
        }

        fn at(&mut self, second: u64, severity: Severity, message: &str) -> Option<(String, i32)> {
            let occurrence =
                Occurrence { object: &ObjectReference::default(), severity, reason: "R", message };
            let report =
                self.0.observe(occurrence, self.1 + Duration::from_secs(second), Timestamp::UNIX_EPOCH)?;
            Some((report.message, report.series.count))
        }
    }

    #[test]
    fn thirty_messages_give_nine_events_and_a_combined_one_counting_sixteen() {
        let mut bench = Bench::new();
        let sent: Vec<_> = (1..=30).filter_map(|n| bench.at(0, Severity::Normal, &format!("m{n}"))).collect();
        assert_eq!(sent.len(), 25);
        assert_eq!(sent[8], ("m9".to_owned(), 1));
        assert_eq!(sent[9], ("(combined from similar events): m10".to_owned(), 1));
        assert_eq!(sent[24], ("(combined from similar events): m25".to_owned(), 16));

        assert_eq!(bench.at(0, Severity::Warning, "own budget"), Some(("own budget".to_owned(), 1)));
        assert_eq!(bench.at(299, Severity::Normal, "m31"), None);
        assert_eq!(
            bench.at(300, Severity::Normal, "m32").unwrap().1,
            23,
            "filtered Events are still counted"
        );
        assert_eq!(bench.at(901, Severity::Normal, "m33"), Some(("m33".to_owned(), 1)));
    }

    #[test]
    fn a_repeated_message_is_counted_and_never_combined() {
        let mut bench = Bench::new();
        let last = (0..12).filter_map(|_| bench.at(0, Severity::Normal, "same")).last();
        assert_eq!(last, Some(("same".to_owned(), 12)));
    }
}
