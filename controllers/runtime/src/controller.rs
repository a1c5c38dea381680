//! Takes one key through one sync.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use anyhow::anyhow;
use kcm_client::events::EventRecorder;
use kcm_client::{Client, Stop};
use kcm_informer::{Cached, Informer, Meta, ObjectKey};
use kcm_workqueue::Queue;

use crate::expectations::{Cache, Expectations, FIRST_CHECK};
use crate::memories::{Memories, Memory};
use crate::plan::{Draft, Plan};
use crate::{LastWrites, Monitor, Next, Reconciler, Result, Writer, workers};

/// A reconciler with its queue and caches, made by a [`Builder`](crate::Builder).
pub struct Controller<R: Reconciler> {
    pub(crate) name: String,
    pub(crate) client: Client,
    pub(crate) own: Informer<R::Object>,
    pub(crate) caches: Vec<Cache>,
    pub(crate) queue: Arc<Queue<ObjectKey>>,
    pub(crate) memories: Arc<Memories<R::State>>,
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) recorder: Arc<dyn EventRecorder>,
    pub(crate) reconciler: R,
}

/// A [`Controller`] of any reconciler.
pub trait AnyController: Send {
    /// See [`Controller::run`].
    fn run(self: Box<Self>, workers: usize, stop: &Stop) -> LastWrites;

    /// Syncs every object once and returns the writes that this would make. Sends none, and records no Events.
    /// The caches must have synced.
    fn plan(self: Box<Self>) -> Plan;

    /// A view of the controller's work that outlives the call to `run`.
    fn monitor(&self) -> Arc<Monitor>;
}

impl<R: Reconciler> AnyController for Controller<R> {
    fn run(self: Box<Self>, workers: usize, stop: &Stop) -> LastWrites {
        Controller::run(*self, workers, stop)
    }

    fn plan(self: Box<Self>) -> Plan {
        self.queue.shut_down();
        let keys: BTreeSet<_> = std::iter::from_fn(|| self.queue.get().as_deref().cloned()).collect();
        let mut plan = Plan::default();
        for key in keys {
            let (mut draft, object) = (Draft::default(), self.own.get(&key));
            let outcome = self.guarded(
                object.as_deref().map(Cached::meta),
                &mut Expectations::default(),
                Some(&mut draft),
                |writer| match &object {
                    Some(object) => self.reconciler.sync(object, &mut R::State::default(), writer),
                    None => self.reconciler.gone(&key, writer).map(|()| Next::Idle),
                },
            );
            plan.add(&self.name, &key, draft, outcome.unwrap_or_else(Err).err());
        }
        plan
    }

    fn monitor(&self) -> Arc<Monitor> {
        self.monitor.clone()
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
                self.monitor.begin(key, Instant::now());
                self.process(key, stop);
                self.monitor.end(key, || self.own.get(key).is_some());
            }
        });
        self.memories.last_writes()
    }

    fn process(&self, key: &ObjectKey, stop: &Stop) {
        let _context =
            tracing::error_span!("sync", controller = self.name, object = key.to_string()).entered();
        if self.own.is_unreadable(key) {
            self.monitor.waits(key, "a state of the object that can be decoded".to_owned());
            return tracing::debug!("skipped: the cached state is outdated");
        }
        let Some(object) = self.own.get(key) else {
            let mut expectations = Expectations::default();
            let outcome = self.guarded(None, &mut expectations, None, |writer| {
                self.reconciler.gone(key, writer).map(|()| Next::Idle)
            });
            self.memories.leave(expectations);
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
            self.monitor.waits(key, memory.expectations.describe());
            tracing::trace!("held until the caches show its writes");
            self.queue.add_after(key.clone(), check_in);
            return None;
        }
        // Read again: the copy from before the check may be older than the writes just seen.
        let object = self.own.get(key).filter(|object| object.meta().uid == memory.uid)?;
        let outcome = self.guarded(Some(object.meta()), &mut memory.expectations, None, |writer| {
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
        draft: Option<&mut Draft>,
        work: impl FnOnce(&mut Writer<'_>) -> Result<Next>,
    ) -> Result<Result<Next>> {
        let subject = subject.map(|meta| (self.own.resource(), meta));
        let mut writer = Writer {
            client: &self.client,
            caches: &self.caches,
            recorder: &*self.recorder,
            subject,
            expectations,
            draft,
        };
        catch_unwind(AssertUnwindSafe(|| work(&mut writer))).map_err(|_| anyhow!("the sync panicked"))
    }

    fn conclude(&self, key: &ObjectKey, outcome: Result<Next>, stop: &Stop) {
        self.monitor.concluded(key, &outcome);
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
