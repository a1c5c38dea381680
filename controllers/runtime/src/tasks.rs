//! Controllers whose work is not the objects of one informer.

use std::collections::HashMap;
use std::sync::Arc;

use kcm_client::Stop;
use parking_lot::Mutex;

use crate::expectations::Expectations;
use crate::last_writes::Leftovers;
use crate::plan::Plan;
use crate::runner::Runner;
use crate::{AnyController, LastWrites, Monitor, Next, Result, WorkKey, Writer};

/// Work with keys of its own choosing: objects of many kinds, or one key for a periodic pass.
///
/// No two calls run at once for one key. An error or a panic has the key tried again with growing delays.
pub trait Task: Send + Sync + 'static {
    /// Names one piece of the work.
    type Key: WorkKey;

    /// Does that piece. The caches reflect everything that earlier runs for this key wrote.
    fn run(&self, key: &Self::Key, writer: &mut Writer<'_>) -> Result<Next>;
}

/// A task with its queue and caches, made by a [`TaskBuilder`](crate::TaskBuilder).
pub struct Tasks<T: Task> {
    runner: Runner<T::Key>,
    /// A worker takes a key's entry out while it holds the key.
    pending: Mutex<HashMap<T::Key, Expectations>>,
    left: Leftovers,
    task: T,
}

impl<T: Task> Tasks<T> {
    pub(crate) fn new(runner: Runner<T::Key>, task: T) -> Self {
        Self { runner, pending: Mutex::default(), left: Leftovers::default(), task }
    }

    /// Returns whether more is to be done for the key.
    fn process(&self, key: &T::Key, stop: &Stop) -> bool {
        let (mut expectations, mut is_idle) = (self.pending.lock().remove(key).unwrap_or_default(), false);
        if !self.runner.holds(key, &mut expectations) {
            let outcome =
                self.runner.attempt(None, &mut expectations, None, |writer| self.task.run(key, writer));
            is_idle = matches!(outcome.result, Ok(Next::Idle));
            self.runner.conclude(key, outcome, &expectations, stop);
        }
        if expectations.are_pending() {
            self.pending.lock().insert(key.clone(), expectations);
        } else {
            self.left.add(expectations);
        }
        !is_idle
    }
}

impl<T: Task> AnyController for Tasks<T> {
    fn run(mut self: Box<Self>, workers: usize, stop: &Stop) -> LastWrites {
        if self.runner.start(workers, stop) {
            self.runner.work(workers, stop, |key| self.process(key, stop));
        }
        self.left.with(self.pending.into_inner().into_values())
    }

    fn plan(self: Box<Self>) -> Plan {
        self.runner.plan(|key, draft| {
            self.runner
                .attempt(None, &mut Expectations::default(), Some(draft), |writer| self.task.run(key, writer))
        })
    }

    fn monitor(&self) -> Arc<Monitor> {
        self.runner.monitor.clone()
    }
}
