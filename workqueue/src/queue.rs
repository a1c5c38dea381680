//! The blocking queue. It has no thread of its own: whoever waits for a key also watches the timers.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::PoisonError;
#[cfg(not(test))]
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

// Unit tests run this file under the model checker; tests on real threads are in `tests/`.
#[cfg(test)]
use loom::sync::{Condvar, Mutex, MutexGuard};

use crate::state::State;
use crate::timers::Timers;
use crate::{Key, Priority, RateLimiter, default_limiter};

/// A queue of keys, shared by producers and workers.
pub struct Queue<K> {
    inner: Mutex<Inner<K>>,
    work: Condvar,
    drained: Condvar,
}

struct Inner<K> {
    state: State<K>,
    timers: Timers<K>,
    limiter: Box<dyn RateLimiter<K>>,
    shutting_down: bool,
    /// With the time since which each key has been waiting.
    observer: Option<(Box<dyn Observer>, HashMap<K, Instant>)>,
}

/// Hears what a queue does, for metrics. Called under the queue's lock.
pub trait Observer: Send {
    /// One more key is waiting.
    fn added(&self);
    /// A key was handed out after waiting this long.
    fn taken(&self, waited: Duration);
    /// A key was given a delay.
    fn delayed(&self);
}

impl<K: Key> Inner<K> {
    /// Returns whether one more key is now waiting.
    fn add(&mut self, key: K, priority: Priority) -> bool {
        let is_new = self.state.add(key.clone(), priority);
        if is_new {
            self.note_waiting(key);
        }
        is_new
    }

    fn note_waiting(&mut self, key: K) {
        if let Some((observer, since)) = &mut self.observer {
            since.insert(key, Instant::now());
            observer.added();
        }
    }

    fn take(&mut self) -> Option<K> {
        let key = self.state.take()?;
        if let Some((observer, since)) = &mut self.observer {
            observer.taken(since.remove(&key).map_or(Duration::ZERO, |since| since.elapsed()));
        }
        Some(key)
    }
}

/// Why [`Queue::get_timeout`] returned no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoKey {
    /// None became ready in time.
    TimedOut,
    /// The queue is shut down and empty.
    ShutDown,
}

/// A key that one worker holds. Dropping it releases the key, also during a panic.
pub struct Held<'q, K: Key> {
    queue: &'q Queue<K>,
    key: K,
}

impl<K: Key> Queue<K> {
    /// A queue with [`default_limiter`].
    pub fn new() -> Self {
        Self::with_limiter(default_limiter())
    }

    /// A queue whose [`Queue::add_rate_limited`] asks `limiter`.
    pub fn with_limiter(limiter: impl RateLimiter<K> + 'static) -> Self {
        let limiter = Box::new(limiter);
        let inner = Inner {
            state: State::new(),
            timers: Timers::new(),
            limiter,
            shutting_down: false,
            observer: None,
        };
        Self { inner: Mutex::new(inner), work: Condvar::new(), drained: Condvar::new() }
    }

    /// Reports to `observer`.
    #[must_use]
    pub fn observed_by(self, observer: impl Observer + 'static) -> Self {
        self.lock().observer = Some((Box::new(observer), HashMap::new()));
        self
    }

    /// Marks `key` as needing work. A timer for it stays set.
    pub fn add(&self, key: K) {
        self.add_with(key, Priority::Normal);
    }

    /// Like [`Queue::add`]. A key added at both priorities has the higher.
    pub fn add_with(&self, key: K, priority: Priority) {
        let mut inner = self.lock();
        let is_new = !inner.shutting_down && inner.add(key, priority);
        drop(inner);
        if is_new {
            self.work.notify_one();
        }
    }

    /// Adds `key` after `delay`, unless it already has an earlier timer.
    pub fn add_after(&self, key: K, delay: Duration) {
        if delay.is_zero() {
            return self.add(key);
        }
        // A deadline that the clock cannot express never comes.
        let Some(deadline) = Instant::now().checked_add(delay) else { return };
        let mut inner = self.lock();
        if inner.shutting_down {
            return;
        }
        inner.observer.iter().for_each(|(observer, _)| observer.delayed());
        inner.timers.set(key, deadline);
        if inner.timers.earliest() == Some(deadline) {
            // All of them: the one woken might take another key and leave nobody watching this timer.
            self.work.notify_all();
        }
    }

    /// Counts a failure of `key` and adds it after the limiter's delay.
    pub fn add_rate_limited(&self, key: K) {
        let delay = self.lock().limiter.delay(&key, Instant::now());
        self.add_after(key, delay);
    }

    /// Clears the failures of `key`, but not its place in the queue or its timer.
    pub fn forget(&self, key: &K) {
        self.lock().limiter.forget(key);
    }

    /// Waits for a key. Returns `None` once the queue is shut down and empty.
    pub fn get(&self) -> Option<Held<'_, K>> {
        self.get_until(None).ok()
    }

    /// Waits for a key for at most `timeout`.
    pub fn get_timeout(&self, timeout: Duration) -> Result<Held<'_, K>, NoKey> {
        self.get_until(Instant::now().checked_add(timeout))
    }

    /// The number of keys ready to be handed out.
    pub fn len(&self) -> usize {
        let mut inner = self.lock();
        self.fire_timers(&mut inner, Instant::now());
        inner.state.waiting()
    }

    /// Whether no key is ready to be handed out.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Refuses further adds and drops all timers. Keys already added are still handed out.
    pub fn shut_down(&self) {
        let mut inner = self.lock();
        inner.shutting_down = true;
        inner.timers = Timers::new();
        self.work.notify_all();
    }

    /// Shuts down, then waits until workers have taken and released every key.
    pub fn shut_down_and_drain(&self) {
        self.shut_down();
        let mut inner = self.lock();
        while !inner.state.is_drained() {
            inner = self.drained.wait(inner).unwrap_or_else(PoisonError::into_inner);
        }
    }

    fn get_until(&self, deadline: Option<Instant>) -> Result<Held<'_, K>, NoKey> {
        let mut inner = self.lock();
        loop {
            let now = Instant::now();
            self.fire_timers(&mut inner, now);
            if let Some(key) = inner.take() {
                return Ok(Held { queue: self, key });
            }
            if inner.shutting_down {
                return Err(NoKey::ShutDown);
            }
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Err(NoKey::TimedOut);
            }
            inner = match deadline.into_iter().chain(inner.timers.earliest()).min() {
                Some(at) => self.work.wait_timeout(inner, at - now).unwrap_or_else(PoisonError::into_inner).0,
                None => self.work.wait(inner).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }

    fn fire_timers(&self, inner: &mut Inner<K>, now: Instant) {
        while let Some(key) = inner.timers.pop_due(now) {
            if inner.add(key, Priority::Normal) {
                self.work.notify_one();
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Inner<K>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Key> Default for Queue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Key> Deref for Held<'_, K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.key
    }
}

impl<K: Key> Drop for Held<'_, K> {
    fn drop(&mut self) {
        let mut inner = self.queue.lock();
        if inner.state.done(&self.key) {
            inner.note_waiting(self.key.clone());
            self.queue.work.notify_one();
        } else if inner.shutting_down && inner.state.is_drained() {
            self.queue.drained.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use loom::thread;

    use super::*;

    /// Interleaves a producer and two workers in every way that takes at most three pre-emptions, beyond which
    /// the search takes minutes. A lost wake-up shows as a deadlock.
    #[test]
    fn a_key_is_never_lost_or_held_by_two_workers() {
        let mut checker = loom::model::Builder::new();
        checker.preemption_bound = Some(3);
        checker.check(|| {
            let queue = Arc::new(Queue::new());
            let (changes, handled) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
            // The checker fails the test if two accesses to this cell are not ordered by the queue.
            let exclusive = Arc::new(UnsafeCell::new(()));
            let workers = [(); 2].map(|()| {
                let (queue, changes, handled) = (queue.clone(), changes.clone(), handled.clone());
                let exclusive = exclusive.clone();
                thread::spawn(move || {
                    while let Some(_held) = queue.get() {
                        exclusive.with_mut(|_| handled.store(changes.load(Relaxed), Relaxed));
                        if handled.load(Relaxed) == 2 {
                            queue.shut_down();
                        }
                    }
                })
            });
            for _ in 0..2 {
                changes.fetch_add(1, Relaxed);
                queue.add("key");
            }
            workers.into_iter().for_each(|worker| worker.join().unwrap());
            assert_eq!(handled.load(Relaxed), 2);
        });
    }

    #[test]
    fn draining_waits_for_every_key() {
        loom::model(|| {
            let (queue, handled) = (Arc::new(Queue::new()), Arc::new(AtomicUsize::new(0)));
            queue.add(1);
            queue.add(2);
            let worker = thread::spawn({
                let (queue, handled) = (queue.clone(), handled.clone());
                move || {
                    while let Some(_held) = queue.get() {
                        handled.fetch_add(1, Relaxed);
                    }
                }
            });
            queue.shut_down_and_drain();
            assert_eq!(handled.load(Relaxed), 2);
            worker.join().unwrap();
        });
    }
}
