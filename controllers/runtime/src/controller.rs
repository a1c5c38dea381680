//! Takes one key through one sync.

use std::sync::Arc;

use kcm_client::Stop;
use kcm_client::events::EventRecorder;
use kcm_informer::{Cached, Informer, ObjectKey};

use crate::expectations::Expectations;
use crate::memories::{Memories, Memory};
use crate::plan::{Draft, Plan};
use crate::runner::{Outcome, Runner};
use crate::{LastWrites, Monitor, Next, Reconciler};

/// A reconciler with its queue and caches, made by a [`Builder`](crate::Builder).
pub struct Controller<R: Reconciler> {
    pub(crate) runner: Runner<ObjectKey>,
    pub(crate) own: Informer<R::Object>,
    pub(crate) memories: Arc<Memories<R::State>>,
    pub(crate) reconciler: R,
}

/// A [`Controller`] of any reconciler, or the [`Tasks`](crate::Tasks) of any task.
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
        self.runner.plan(|key, draft| match self.own.get(key) {
            Some(object) => self.sync(&object, &mut Memory::default(), Some(draft)),
            None => self.gone(key, &mut Expectations::default(), Some(draft)),
        })
    }

    fn monitor(&self) -> Arc<Monitor> {
        self.runner.monitor.clone()
    }
}

impl<R: Reconciler> Controller<R> {
    /// Sends Events to `recorder` in place of the API server.
    pub fn set_event_recorder(&mut self, recorder: Arc<dyn EventRecorder>) {
        self.runner.recorder = recorder;
    }

    /// Waits for the caches, then syncs on up to `workers` threads, of which the calling one is the first.
    ///
    /// After `stop` no request is started. Returns when the syncs under way have ended. Do not call this from
    /// async code.
    pub fn run(mut self, workers: usize, stop: &Stop) -> LastWrites {
        if self.runner.start(workers, stop) {
            self.runner.work(workers, stop, |key| {
                self.process(key, stop);
                self.own.get(key).is_some()
            });
        }
        self.memories.last_writes()
    }

    fn process(&self, key: &ObjectKey, stop: &Stop) {
        if self.own.is_unreadable(key) {
            self.runner.monitor.waits(key, "a state of the object that can be decoded".to_owned());
            return tracing::debug!("skipped: the cached state is outdated");
        }
        let Some(object) = self.own.get(key) else {
            let mut expectations = Expectations::default();
            let outcome = self.gone(key, &mut expectations, None);
            self.memories.left.add(expectations);
            return self.runner.conclude(key, outcome, &Expectations::default(), stop);
        };
        let mut memory = self.memories.take(object.meta());
        // Read again: the copy from before the check may be older than the writes just seen.
        if !self.runner.holds(key, &mut memory.expectations)
            && let Some(object) = self.own.get(key).filter(|object| object.meta().uid == memory.uid)
        {
            let outcome = self.sync(&object, &mut memory, None);
            if outcome.has_panicked {
                memory.state = R::State::default();
            }
            self.runner.conclude(key, outcome, &memory.expectations, stop);
        }
        self.memories.put_back(key, memory, &self.own);
    }

    fn sync(&self, object: &R::Object, memory: &mut Memory<R::State>, draft: Option<&mut Draft>) -> Outcome {
        let subject = Some((self.own.resource(), object.meta()));
        self.runner.attempt(subject, &mut memory.expectations, draft, |writer| {
            self.reconciler.sync(object, &mut memory.state, writer)
        })
    }

    fn gone(&self, key: &ObjectKey, expectations: &mut Expectations, draft: Option<&mut Draft>) -> Outcome {
        self.runner.attempt(None, expectations, draft, |writer| {
            self.reconciler.gone(key, writer).map(|()| Next::Idle)
        })
    }
}
