//! Takes one key through one sync.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use anyhow::anyhow;
use kcm_client::events::EventRecorder;
use kcm_client::{Client, Stop};
use kcm_informer::{Cached, Informer, Meta, ObjectKey, Uid};
use kcm_workqueue::Queue;
use parking_lot::Mutex;

use crate::expectations::{Cache, Expectations, FIRST_CHECK};
use crate::{LastWrites, Next, Reconciler, Result, Writer, workers};

/// A reconciler with its queue and caches, made by a [`Builder`](crate::Builder).
pub struct Controller<R: Reconciler> {
    pub(crate) name: String,
    pub(crate) client: Client,
    pub(crate) own: Informer<R::Object>,
    pub(crate) caches: Vec<Cache>,
    pub(crate) queue: Arc<Queue<ObjectKey>>,
    pub(crate) memories: Arc<Memories<R::State>>,
    pub(crate) recorder: Arc<dyn EventRecorder>,
    pub(crate) reconciler: R,
}

/// What is kept about each object between syncs. A worker takes an object's entry out while it holds the key.
#[derive(Default)]
pub(crate) struct Memories<S>(Mutex<HashMap<ObjectKey, Memory<S>>>);

#[derive(Default)]
struct Memory<S> {
    uid: Uid,
    expectations: Expectations,
    state: S,
}

impl<S: Default> Memories<S> {
    pub fn forget(&self, deleted: &Meta) {
        let mut memories = self.0.lock();
        // The store runs ahead of handlers, so the entry may already be a successor's.
        if memories.get(&deleted.key).is_some_and(|memory| memory.uid == deleted.uid) {
            memories.remove(&deleted.key);
        }
    }

    fn take(&self, object: &Meta) -> Memory<S> {
        let memory = self.0.lock().remove(&object.key).filter(|memory| memory.uid == object.uid);
        memory.unwrap_or_else(|| Memory { uid: object.uid.clone(), ..Memory::default() })
    }

    fn put_back<T: Cached>(&self, key: &ObjectKey, memory: Memory<S>, own: &Informer<T>) {
        let mut memories = self.0.lock();
        // Checked under the lock: a deletion is either visible here, or will find the entry.
        if own.get(key).is_some_and(|object| object.meta().uid == memory.uid) {
            memories.insert(key.clone(), memory);
        }
    }
}

impl<R: Reconciler> Controller<R> {
    /// Sends Events to `recorder` in place of the API server.
    pub fn set_event_recorder(&mut self, recorder: Arc<dyn EventRecorder>) {
        self.recorder = recorder;
    }

    /// Waits for the caches, then syncs on up to `workers` threads, of which the calling one is the first.
    ///
    /// After `stop` no request is started. Returns when the syncs under way have ended. Do not call this from
    /// async code.
    pub fn run(mut self, workers: usize, stop: &Stop) -> LastWrites {
        if !self.caches.iter().all(|cache| cache.wait_for_sync(stop)) {
            return LastWrites::default();
        }
        tracing::info!(controller = self.name, workers, "started");
        self.client = self.client.until(stop.clone());
        let (queue, stopped) = (self.queue.clone(), stop.clone().cancelled_owned());
        self.client.runtime().spawn(async move {
            stopped.await;
            queue.shut_down();
        });
        workers::run(&self.queue, workers, &|key| {
            if !stop.is_cancelled() {
                self.process(key, stop);
            }
        });
        LastWrites(self.memories.0.lock().drain().map(|(_, memory)| memory.expectations).collect())
    }

    fn process(&self, key: &ObjectKey, stop: &Stop) {
        let _context =
            tracing::error_span!("sync", controller = self.name, object = key.to_string()).entered();
        if self.own.is_unreadable(key) {
            return tracing::debug!("skipped: the cached state is outdated");
        }
        let Some(object) = self.own.get(key) else {
            let outcome = self.guarded(None, &mut Expectations::default(), |writer| {
                self.reconciler.gone(key, writer).map(|()| Next::Idle)
            });
            return self.conclude(key, outcome.unwrap_or_else(Err), stop);
        };
        let mut memory = self.memories.take(object.meta());
        if let Some(outcome) = self.sync_unless_held(key, &mut memory) {
            self.conclude(key, outcome, stop);
            if memory.expectations.are_pending() {
                self.queue.add_after(key.clone(), FIRST_CHECK);
            }
        }
        self.memories.put_back(key, memory, &self.own);
    }

    fn sync_unless_held(&self, key: &ObjectKey, memory: &mut Memory<R::State>) -> Option<Result<Next>> {
        let waker = || {
            let (queue, key) = (self.queue.clone(), key.clone());
            move || queue.add(key)
        };
        if let Some(check_in) = memory.expectations.hold(Instant::now(), waker) {
            tracing::trace!("held until the caches show its writes");
            self.queue.add_after(key.clone(), check_in);
            return None;
        }
        // Read again: the copy from before the check may be older than the writes just seen.
        let object = self.own.get(key).filter(|object| object.meta().uid == memory.uid)?;
        let outcome = self.guarded(Some(object.meta()), &mut memory.expectations, |writer| {
            self.reconciler.sync(&object, &mut memory.state, writer)
        });
        Some(outcome.unwrap_or_else(|panicked| {
            memory.state = R::State::default();
            Err(panicked)
        }))
    }

    /// The outer error is a panic.
    fn guarded(
        &self,
        subject: Option<&Meta>,
        expectations: &mut Expectations,
        work: impl FnOnce(&mut Writer<'_>) -> Result<Next>,
    ) -> Result<Result<Next>> {
        let subject = subject.map(|meta| (self.own.resource(), meta));
        let mut writer = Writer {
            client: &self.client,
            caches: &self.caches,
            recorder: &*self.recorder,
            subject,
            expectations,
        };
        catch_unwind(AssertUnwindSafe(|| work(&mut writer))).map_err(|_| anyhow!("the sync panicked"))
    }

    fn conclude(&self, key: &ObjectKey, outcome: Result<Next>, stop: &Stop) {
        match outcome {
            Ok(next) => {
                tracing::debug!(?next, "synced");
                self.queue.forget(key);
                if let Next::After(delay) = next {
                    self.queue.add_after(key.clone(), delay);
                }
            }
            Err(error) => {
                // A conflict only means that someone else wrote first.
                let routine =
                    stop.is_cancelled() || error.downcast_ref().is_some_and(kcm_client::Error::is_conflict);
                let error = format!("{error:#}");
                if routine {
                    tracing::debug!(error, "sync failed; will retry");
                } else {
                    tracing::warn!(error, "sync failed; will retry");
                }
                self.queue.add_rate_limited(key.clone());
            }
        }
    }
}
