//! Declares which changes wake which keys of a task.

use std::sync::Arc;
use std::time::Duration;

use kcm_client::Client;
use kcm_client::events::ApiRecorder;
use kcm_informer::{Cached, Change, Discovery, Informer};
use kcm_workqueue::{Priority, Queue};
use parking_lot::Mutex;

use crate::metrics::QueueMetrics;
use crate::runner::{Caches, Runner};
use crate::{Gauges, Monitor, Task, Tasks, WorkKey};

/// The wiring of a [`Task`] whose keys are `K`.
///
/// Map functions run on an ingest thread: keep them quick, and do not block or panic.
#[must_use]
pub struct TaskBuilder<K>(pub(crate) Runner<K>);

impl<K: WorkKey> TaskBuilder<K> {
    /// A controller that writes through `client`. `name` is the source of its Events, `queue_name` its name in metrics.
    pub fn new(name: &str, queue_name: &str, client: &Client) -> Self {
        let metrics = QueueMetrics::new(queue_name);
        Self(Runner {
            name: name.to_owned(),
            client: client.clone(),
            caches: Caches::default(),
            monitor: Arc::new(Monitor::new(name, queue_name, metrics.clone())),
            queue: Arc::new(Queue::new().observed_by(metrics)),
            recorder: Arc::new(ApiRecorder::new(client, name)),
            longest_retry: None,
            wiring: Mutex::default(),
        })
    }

    /// The controller's queue, for a task that finds more work as it runs.
    pub fn queue(&self) -> Arc<Queue<K>> {
        self.0.queue.clone()
    }

    /// Calls `attach` when the controller starts, to queue keys or to add handlers that will.
    pub fn on_start(self, attach: impl FnOnce(Arc<Queue<K>>) + Send + 'static) -> Self {
        let queue = self.queue();
        self.0.wiring.lock().push(Box::new(|| attach(queue)));
        self
    }

    /// Runs the keys to which `map` turns each change.
    pub fn watches<W: Cached, I: IntoIterator<Item = K>>(
        self,
        watched: &Informer<W>,
        map: impl Fn(&Change<W>) -> I + Send + 'static,
    ) -> Self {
        self.watches_after(Duration::ZERO, watched, map)
    }

    /// Like [`TaskBuilder::watches`], but a key waits for `delay`, so that one run deals with many changes.
    pub fn watches_after<W: Cached, I: IntoIterator<Item = K>>(
        self,
        delay: Duration,
        watched: &Informer<W>,
        map: impl Fn(&Change<W>) -> I + Send + 'static,
    ) -> Self {
        let informer = watched.clone();
        self.reads(watched).on_start(move |queue| {
            informer.add_handler(move |change| {
                for key in map(change) {
                    match change.is_background() {
                        true => queue.add_with(key, Priority::Low),
                        false if delay.is_zero() => queue.add(key),
                        false => queue.add_after(key, delay),
                    }
                }
            });
        })
    }

    /// Declares a cache that is read but wakes no key. Like the others it is waited for at start, and after each
    /// write to its resource.
    pub fn reads<R: Cached>(mut self, informer: &Informer<R>) -> Self {
        self.0.caches.declared.push(Arc::new(informer.clone()));
        self
    }

    /// Waits at start for discovery, but not for its caches. Those are waited for after each write.
    pub fn discovers(mut self, discovery: &Discovery) -> Self {
        self.0.caches.discovery = Some(discovery.clone());
        self
    }

    /// Adds gauges to the default registry when the controller starts, so that a standby repeats none of them.
    pub fn exports<const N: usize>(self, gauges: Gauges<N>) -> Self {
        self.on_start(|_| {
            if let Err(error) = prometheus::register(Box::new(gauges)) {
                tracing::warn!(error = error.to_string(), "cannot export gauges");
            }
        })
    }

    /// Caps the delay before a failed key is tried again.
    pub fn retries_within(mut self, longest: Duration) -> Self {
        self.0.longest_retry = Some(longest);
        self
    }

    /// Finishes the controller. Nothing runs before [`AnyController::run`](crate::AnyController::run).
    pub fn build<T: Task<Key = K>>(self, task: T) -> Tasks<T> {
        Tasks::new(self.0, task)
    }
}
