//! Declares which changes wake which keys.

use std::sync::Arc;
use std::time::Duration;

use kcm_client::Client;
use kcm_informer::{Cached, Change, Discovery, Informer, Meta, ObjectKey};
use kcm_workqueue::Queue;

use crate::memories::Memories;
use crate::{Controller, Gauges, Reconciler, TaskBuilder, predicates};

type Predicate<T> = Box<dyn Fn(&Change<T>) -> bool + Send>;

/// The wiring of a controller whose own kind is cached as `T`.
///
/// Predicates and map functions run on an ingest thread: keep them quick, and do not block or panic.
#[must_use]
pub struct Builder<T> {
    wiring: TaskBuilder<ObjectKey>,
    own: Informer<T>,
    own_predicate: Predicate<T>,
}

impl<T: Cached> Builder<T> {
    /// A controller for the objects of `own`, which writes through `client`. `name` is the source of its Events.
    pub fn new(name: &str, client: &Client, own: &Informer<T>) -> Self {
        Self::with_queue_name(name, name, client, own)
    }

    /// Like [`Builder::new`], for a controller whose queue has another name in metrics.
    pub fn with_queue_name(name: &str, queue_name: &str, client: &Client, own: &Informer<T>) -> Self {
        let wiring = TaskBuilder::new(name, queue_name, client);
        Self { wiring, own: own.clone(), own_predicate: Box::new(predicates::always) }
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
        self.owns_after(Duration::ZERO, children, predicate)
    }

    /// Like [`Builder::owns_on`], but the owner waits for `delay`, so that one sync deals with many changes.
    pub fn owns_after<C: Cached>(
        self,
        delay: Duration,
        children: &Informer<C>,
        predicate: impl Fn(&Change<C>) -> bool + Send + 'static,
    ) -> Self {
        let owners = self.own.clone();
        self.watches_after(delay, children, move |change| {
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
        Self { wiring: self.wiring.watches(watched, map), ..self }
    }

    /// See [`TaskBuilder::watches_after`].
    pub fn watches_after<W: Cached, K: IntoIterator<Item = ObjectKey>>(
        self,
        delay: Duration,
        watched: &Informer<W>,
        map: impl Fn(&Change<W>) -> K + Send + 'static,
    ) -> Self {
        Self { wiring: self.wiring.watches_after(delay, watched, map), ..self }
    }

    /// See [`TaskBuilder::reads`].
    pub fn reads<R: Cached>(self, informer: &Informer<R>) -> Self {
        Self { wiring: self.wiring.reads(informer), ..self }
    }

    /// See [`TaskBuilder::discovers`].
    pub fn discovers(self, discovery: &Discovery) -> Self {
        Self { wiring: self.wiring.discovers(discovery), ..self }
    }

    /// See [`TaskBuilder::on_start`].
    pub fn on_start(self, attach: impl FnOnce(Arc<Queue<ObjectKey>>) + Send + 'static) -> Self {
        Self { wiring: self.wiring.on_start(attach), ..self }
    }

    /// See [`TaskBuilder::exports`].
    pub fn exports<const N: usize>(self, gauges: Gauges<N>) -> Self {
        Self { wiring: self.wiring.exports(gauges), ..self }
    }

    /// See [`TaskBuilder::retries_within`].
    pub fn retries_within(self, longest: Duration) -> Self {
        Self { wiring: self.wiring.retries_within(longest), ..self }
    }

    /// Finishes the controller. Nothing is synced before [`Controller::run`].
    pub fn build<R: Reconciler<Object = T>>(self, reconciler: R) -> Controller<R> {
        let Self { wiring, own, own_predicate } = self;
        let memories = Arc::new(Memories::default());
        let (remembered, monitor) = (memories.clone(), wiring.0.monitor.clone());
        let TaskBuilder(runner) = wiring.watches(&own, move |change| {
            let meta = change.object().meta();
            if let Change::Deleted { .. } = change {
                remembered.forget(meta);
                monitor.forget(&meta.key);
            }
            own_predicate(change).then(|| meta.key.clone())
        });
        Controller { runner, own, memories, reconciler }
    }
}

/// The cached owner that controls `child`. It is in the child's namespace, or in none.
fn controller_of<T: Cached>(child: &Meta, owners: &Informer<T>) -> Option<ObjectKey> {
    let reference = child.controller().filter(|reference| reference.kind == owners.resource().kind)?;
    let keys = [&child.key.namespace, ""].map(|namespace| ObjectKey::new(namespace, &reference.name));
    keys.into_iter().find(|key| owners.get(key).is_some_and(|owner| child.is_controlled_by(owner.meta())))
}
