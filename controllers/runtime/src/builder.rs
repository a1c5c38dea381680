//! Declares which changes wake which keys.

use std::sync::Arc;

use kcm_client::Client;
use kcm_client::events::ApiRecorder;
use kcm_informer::{Cached, Change, Informer, Meta, ObjectKey};
use kcm_workqueue::{Priority, Queue};

use crate::expectations::Cache;
use crate::memories::Memories;
use crate::metrics::QueueMetrics;
use crate::{Controller, Monitor, Reconciler, predicates};

type Predicate<T> = Box<dyn Fn(&Change<T>) -> bool + Send>;

/// The wiring of a controller whose own kind is cached as `T`.
///
/// Predicates and map functions run on an ingest thread: keep them quick, and do not block or panic.
#[must_use]
pub struct Builder<T> {
    name: String,
    client: Client,
    own: Informer<T>,
    own_predicate: Predicate<T>,
    caches: Vec<Cache>,
    queue: Arc<Queue<ObjectKey>>,
    monitor: Arc<Monitor>,
}

impl<T: Cached> Builder<T> {
    /// A controller for the objects of `own`, which writes through `client`. `name` is the source of its Events.
    pub fn new(name: &str, client: &Client, own: &Informer<T>) -> Self {
        Self::with_queue_name(name, name, client, own)
    }

    /// Like [`Builder::new`], for a controller whose queue has another name in metrics.
    pub fn with_queue_name(name: &str, queue_name: &str, client: &Client, own: &Informer<T>) -> Self {
        let metrics = QueueMetrics::new(queue_name);
        Self {
            monitor: Arc::new(Monitor::new(name, metrics.clone())),
            name: name.to_owned(),
            client: client.clone(),
            own: own.clone(),
            own_predicate: Box::new(predicates::always),
            caches: vec![Arc::new(own.clone())],
            queue: Arc::new(Queue::new().observed_by(metrics)),
        }
    }

    /// Syncs on a change to the own kind only if `predicate` passes it.
    pub fn only_on(self, predicate: impl Fn(&Change<T>) -> bool + Send + 'static) -> Self {
        Self { own_predicate: Box::new(predicate), ..self }
    }

    /// Syncs an owner when an object that it controls, or just stopped controlling, changes.
    pub fn owns<C: Cached>(self, children: &Informer<C>) -> Self {
        self.owns_on(children, predicates::always)
    }

    /// Like [`Builder::owns`], for the changes that `predicate` passes.
    pub fn owns_on<C: Cached>(
        self,
        children: &Informer<C>,
        predicate: impl Fn(&Change<C>) -> bool + Send + 'static,
    ) -> Self {
        let owners = self.own.clone();
        self.watches(children, move |change| {
            let states =
                if predicate(change) { [Some(change.object()), change.previous()] } else { [None; 2] };
            states.map(|child| controller_of(child?.meta(), &owners)).into_iter().flatten()
        })
    }

    /// Syncs the keys to which `map` turns each change of another kind.
    pub fn watches<W: Cached, K: IntoIterator<Item = ObjectKey>>(
        self,
        watched: &Informer<W>,
        map: impl Fn(&Change<W>) -> K + Send + 'static,
    ) -> Self {
        let queue = self.queue.clone();
        watched.add_handler(move |change| {
            map(change).into_iter().for_each(|key| queue.add_with(key, priority(change)))
        });
        self.reads(watched)
    }

    /// Declares a cache that syncs read but that wakes none. Like the others it is waited for at start, and
    /// after each write to its resource.
    pub fn reads<R: Cached>(mut self, informer: &Informer<R>) -> Self {
        self.caches.push(Arc::new(informer.clone()));
        self
    }

    /// Finishes the controller. Nothing is synced before [`Controller::run`].
    pub fn build<R: Reconciler<Object = T>>(self, reconciler: R) -> Controller<R> {
        let Self { name, client, own, own_predicate, caches, queue, monitor } = self;
        let memories = Arc::new(Memories::default());
        own.add_handler({
            let (queue, memories, monitor) = (queue.clone(), memories.clone(), monitor.clone());
            move |change| {
                let meta = change.object().meta();
                if let Change::Deleted { .. } = change {
                    memories.forget(meta);
                    monitor.forget(&meta.key);
                }
                if own_predicate(change) {
                    queue.add_with(meta.key.clone(), priority(change));
                }
            }
        });
        let recorder = Arc::new(ApiRecorder::new(&client, &name));
        Controller { name, client, own, caches, queue, memories, monitor, recorder, reconciler }
    }
}

fn priority<T>(change: &Change<T>) -> Priority {
    if change.is_background() { Priority::Low } else { Priority::Normal }
}

/// The cached owner that controls `child`. It is in the child's namespace, or in none.
fn controller_of<T: Cached>(child: &Meta, owners: &Informer<T>) -> Option<ObjectKey> {
    let reference = child.controller().filter(|reference| reference.kind == owners.resource().kind)?;
    let keys = [&child.key.namespace, ""].map(|namespace| ObjectKey::new(namespace, &reference.name));
    keys.into_iter().find(|key| owners.get(key).is_some_and(|owner| child.is_controlled_by(owner.meta())))
}
