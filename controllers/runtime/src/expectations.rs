//! What an object's syncs have written that the caches do not show yet.
//!
//! Confirmed writes *hold* the key until they are seen. They never lapse: an overdue one is dropped only when a
//! fresh read shows that the cache is right. Writes whose outcome is unknown are *doubts*. No read can settle
//! those, since the write may still be on its way, so the next sync repeats the very same write.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use kcm_client::Resource;
use kcm_informer::{Freshness, Meta, ObjectKey, Uid, Write};

use crate::Ending;

pub(crate) const FIRST_CHECK: Duration = Duration::from_secs(5);
const LONGEST_BETWEEN_CHECKS: Duration = Duration::from_secs(60);
/// A write that has not landed after several of the server's time limits never will.
const DOUBT_LIFETIME: Duration = Duration::from_secs(300);

pub(crate) type Cache = Arc<dyn Freshness>;

#[derive(Default)]
pub(crate) struct Expectations {
    /// Oldest first.
    unseen: Vec<Expected>,
    /// When the next fresh read is due, and the pause that led up to it.
    check: Option<(Instant, Duration)>,
    /// When a write of any kind last had an unknown outcome.
    last_doubt: Option<Instant>,
    /// Each with the slot that it was to fill.
    doubtful_creates: Vec<(Cache, ObjectKey, String)>,
    /// By UID, with the time of the last try.
    doubtful_deletes: HashMap<Uid, (Expected, Instant)>,
}

struct Expected {
    cache: Cache,
    write: Write,
    has_waker: bool,
}

impl Expectations {
    pub fn expect(&mut self, cache: &Cache, write: Write) {
        self.unseen.push(Expected::new(cache, write));
    }

    pub fn note_outcome<T>(&mut self, reply: &Result<T, kcm_client::Error>) {
        if reply.as_ref().is_err_and(kcm_client::Error::outcome_is_unknown) {
            self.last_doubt = Some(Instant::now());
        }
    }

    /// What a successor could rely on, after waiting for the caches until `deadline`.
    pub fn ending(&self, deadline: Instant) -> Ending {
        let is_seen_in_time = |expected: &Expected| {
            let (wake, woken) = mpsc::channel();
            expected.is_seen() || {
                expected
                    .cache
                    .when_seen(expected.write.clone(), Box::new(move || wake.send(()).unwrap_or_default()));
                woken.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_ok()
            }
        };
        if self.is_in_doubt() {
            Ending::InDoubt
        } else if self.unseen.iter().all(is_seen_in_time) {
            Ending::Seen
        } else {
            Ending::Answered
        }
    }

    /// Whether nothing is left that a successor would have to know.
    pub fn are_settled(&self) -> bool {
        !self.is_in_doubt() && self.unseen.iter().all(Expected::is_seen)
    }

    fn is_in_doubt(&self) -> bool {
        self.last_doubt.is_some_and(|at| at.elapsed() < DOUBT_LIFETIME)
    }

    pub fn doubt_create(&mut self, cache: &Cache, key: ObjectKey, slot: String) {
        self.doubtful_creates.push((cache.clone(), key, slot));
    }

    /// Removes and returns the key of a doubtful create for `slot` whose name starts like that of `prefix`.
    pub fn take_doubtful_create(
        &mut self,
        resource: &Resource,
        prefix: &ObjectKey,
        slot: &str,
    ) -> Option<ObjectKey> {
        let position = self.doubtful_creates.iter().position(|(cache, key, doubted)| {
            (cache.resource(), &key.namespace, doubted.as_str()) == (resource, &prefix.namespace, slot)
                && key.name.starts_with(&*prefix.name)
        })?;
        Some(self.doubtful_creates.swap_remove(position).1)
    }

    pub fn doubt_delete(&mut self, cache: &Cache, object: &Meta, now: Instant) {
        let write = Write::Deleted(object.key.clone(), object.uid.clone());
        self.doubtful_deletes.insert(object.uid.clone(), (Expected::new(cache, write), now));
    }

    pub fn may_have_deleted(&self, object: &Meta) -> bool {
        self.doubtful_deletes.contains_key(&object.uid)
    }

    /// What a held key waits for, in words.
    pub fn describe(&self) -> String {
        let describe = |newest: &Expected| {
            format!("the cache of {} to show its write to {}", newest.cache.resource(), newest.write.key())
        };
        self.unseen.last().map(describe).unwrap_or_default()
    }

    /// Whether the caches are due to change. If they miss that change, no event will wake the key.
    pub fn are_pending(&self) -> bool {
        !self.unseen.is_empty() || !self.doubtful_deletes.is_empty()
    }

    /// Returns `None` if the key may be synced. Otherwise a waker will fire when it is worth asking again, and
    /// the caller must ask after the returned delay in any case.
    pub fn hold<W: FnOnce() + Send + 'static>(
        &mut self,
        now: Instant,
        waker: impl FnOnce() -> W,
    ) -> Option<Duration> {
        while let Some(newest) = self.unseen.last_mut() {
            let (due, pause) = self.check.get_or_insert((now + FIRST_CHECK, FIRST_CHECK));
            let overdue = now >= *due;
            if newest.is_seen() || (overdue && newest.is_moot()) {
                self.unseen.pop();
                continue;
            }
            if overdue {
                *pause = (*pause * 2).min(LONGEST_BETWEEN_CHECKS);
                *due = now + *pause;
            }
            if !std::mem::replace(&mut newest.has_waker, true) {
                newest.cache.when_seen(newest.write.clone(), Box::new(waker()));
            }
            return Some(*due - now);
        }
        (self.unseen, self.check) = Default::default();
        // Before the sync reads the caches, so that it counts every object whose name is dropped here.
        self.doubtful_creates.retain(|(cache, key, _)| !cache.contains(key));
        self.doubtful_deletes.retain(|_, (delete, tried)| {
            let settled = delete.is_seen() || (now - *tried > DOUBT_LIFETIME && delete.is_moot());
            !settled
        });
        None
    }
}

impl Expected {
    fn new(cache: &Cache, write: Write) -> Self {
        Self { cache: cache.clone(), write, has_waker: false }
    }

    fn is_seen(&self) -> bool {
        self.cache.has_seen(&self.write)
    }

    /// Whether the cache agrees with the server about the object, although it never showed the write.
    fn is_moot(&self) -> bool {
        let resource = self.cache.resource();
        match self.cache.is_current(self.write.key()) {
            Ok(true) => return true,
            Ok(false) => tracing::warn!(%resource, "waiting for a cache that is behind the server"),
            Err(error) => {
                tracing::warn!(%resource, error = error.to_string(), "cannot check whether a cache is behind")
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use kcm_client::{Error, Stop};
    use parking_lot::Mutex;

    use super::*;

    static PODS: Resource = Resource::new("v1", "Pod", "pods");

    /// Names whose writes the cache shows, names on which the server agrees with it, and what it was asked.
    #[derive(Default)]
    struct Scripted {
        seen: Mutex<Vec<&'static str>>,
        current: Mutex<Vec<&'static str>>,
        fresh_reads: Mutex<u32>,
        wakers: Mutex<u32>,
    }

    impl Freshness for Scripted {
        fn resource(&self) -> &Resource {
            &PODS
        }
        fn wait_for_sync(&self, _: &Stop) -> bool {
            true
        }
        fn contains(&self, key: &ObjectKey) -> bool {
            self.seen.lock().contains(&key.name.as_str())
        }
        fn has_seen(&self, write: &Write) -> bool {
            self.contains(write.key())
        }
        fn when_seen(&self, _: Write, _: Box<dyn FnOnce() + Send>) {
            *self.wakers.lock() += 1;
        }
        fn read_fresh(&self, _: &ObjectKey) -> Result<Option<Meta>, Error> {
            Err(Error::Stopped)
        }
        fn is_current(&self, key: &ObjectKey) -> Result<bool, Error> {
            *self.fresh_reads.lock() += 1;
            Ok(self.current.lock().contains(&key.name.as_str()))
        }
    }

    fn expecting(names: &[&str]) -> (Arc<Scripted>, impl FnMut(u64) -> Option<u64> + use<>) {
        let (scripted, mut expectations, start) =
            (Arc::new(Scripted::default()), Expectations::default(), Instant::now());
        for name in names {
            expectations
                .expect(&(scripted.clone() as Cache), Write::Stored(ObjectKey::new("ns", name), "1".into()));
        }
        (scripted, move |second| {
            expectations.hold(start + Duration::from_secs(second), || || ()).map(|d| d.as_secs())
        })
    }

    #[test]
    fn a_key_is_held_until_each_of_its_own_writes_is_seen() {
        let (cache, mut hold_at) = expecting(&["a", "b"]);
        cache.seen.lock().extend(["a", "c"]);
        assert_eq!([0, 1].map(&mut hold_at), [Some(5), Some(4)]);
        assert_eq!((*cache.wakers.lock(), *cache.fresh_reads.lock()), (1, 0));
        cache.seen.lock().push("b");
        assert_eq!(hold_at(2), None);
    }

    #[test]
    fn time_alone_never_ends_a_hold_and_fresh_reads_grow_rare() {
        let (cache, mut hold_at) = expecting(&["a"]);
        assert_eq!(
            [0, 5, 6, 15, 35, 299, 301, 86_400].map(&mut hold_at),
            [5, 10, 9, 20, 40, 60, 58, 60].map(Some)
        );
        assert_eq!(*cache.fresh_reads.lock(), 5);
    }

    #[test]
    fn a_fresh_read_settles_only_the_write_that_it_checked() {
        let (cache, mut hold_at) = expecting(&["a", "b"]);
        cache.current.lock().push("b");
        assert_eq!([0, 5].map(&mut hold_at), [Some(5), Some(10)]);
        cache.current.lock().push("a");
        assert_eq!(hold_at(15), None);
    }

    #[test]
    fn a_doubtful_delete_is_forgotten_only_when_old_and_disproved() {
        let (scripted, mut expectations) = (Arc::new(Scripted::default()), Expectations::default());
        let (pod, start) = (Meta { key: ObjectKey::new("ns", "a"), ..Meta::default() }, Instant::now());
        expectations.doubt_delete(&(scripted.clone() as Cache), &pod, start);
        for (second, current, expected) in
            [(299, vec!["a"], true), (301, vec![], true), (302, vec!["a"], false)]
        {
            *scripted.current.lock() = current;
            assert_eq!(expectations.hold(start + Duration::from_secs(second), || || ()), None);
            assert_eq!(expectations.may_have_deleted(&pod), expected);
        }
    }

    #[test]
    fn a_doubtful_name_is_offered_again_until_it_is_seen() {
        let (scripted, mut expectations) = (Arc::new(Scripted::default()), Expectations::default());
        for name in ["web-seen", "web-lost", "db-lost"] {
            expectations.doubt_create(
                &(scripted.clone() as Cache),
                ObjectKey::new("ns", name),
                "slot".to_owned(),
            );
        }
        scripted.seen.lock().push("web-seen");
        assert_eq!(expectations.hold(Instant::now(), || || ()), None);
        let offered: Vec<_> = std::iter::from_fn(|| {
            expectations.take_doubtful_create(&PODS, &ObjectKey::new("ns", "web-"), "slot")
        })
        .collect();
        assert_eq!(offered, [ObjectKey::new("ns", "web-lost")]);
    }
}
