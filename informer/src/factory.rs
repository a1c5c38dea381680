//! One informer for each resource, whoever asks.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use kcm_client::election::Handover;
use kcm_client::{Client, Resource, Stop};
use parking_lot::Mutex;

use crate::registry::{Origin, Registry};
use crate::{CacheReport, Cached, Discovery, FormConflict, Informer, Scope, Typed, Unready, takeover};

const DEFAULT_MIN_RESYNC: Duration = Duration::from_secs(12 * 3600);
/// A handover must fit in an annotation. Caches left out of it catch up by asking the server.
const MOST_HANDED_OVER: usize = 500;

/// Makes, shares and starts informers.
pub struct Factory {
    registry: Arc<Registry>,
    discovery: Mutex<Option<Discovery>>,
}

impl Factory {
    /// A factory whose informers read through `client`. Fails if no thread can be started.
    pub fn new(client: Client) -> io::Result<Self> {
        Ok(Self { registry: Registry::new(client, DEFAULT_MIN_RESYNC)?.into(), discovery: Mutex::default() })
    }

    /// Each informer replays its store every one to two times this period. The default is 12 hours; zero means never.
    #[must_use]
    pub fn with_min_resync(self, min_resync: Duration) -> Self {
        *self.registry.min_resync.lock() = min_resync;
        self
    }

    /// The informers' client, which may list what a controller's own role may not.
    pub fn client(&self) -> &Client {
        &self.registry.client
    }

    /// The informer of `T`'s resource.
    pub fn informer<T: Typed>(&self) -> Result<Informer<T>, FormConflict> {
        self.informer_of(T::RESOURCE)
    }

    /// The informer of any resource, for example in the [`Meta`](crate::Meta) form.
    pub fn informer_of<T: Cached>(&self, resource: Resource) -> Result<Informer<T>, FormConflict> {
        self.scoped(resource, Scope::default())
    }

    /// An informer of part of a resource, with a watch of its own. This is for the few objects of
    /// which more is read than the shared form holds.
    pub fn scoped<T: Cached>(&self, resource: Resource, scope: Scope) -> Result<Informer<T>, FormConflict> {
        self.registry.informer(resource, scope, Origin::Declared)
    }

    /// The informer of a resource that a server may lack. It starts if [`Discovery::follow_kinds`] finds it.
    pub fn if_served<T: Typed>(&self) -> Result<Informer<T>, FormConflict> {
        self.registry.informer(T::RESOURCE, Scope::default(), Origin::Optional)
    }

    /// The view of what the server offers. Like an informer, it is shared and runs from [`Factory::start`].
    pub fn discovery(&self) -> Result<Discovery, FormConflict> {
        let mut shared = self.discovery.lock();
        let discovery = shared.take().map_or_else(|| Discovery::new(&self.registry), Ok)?;
        Ok(shared.insert(discovery).clone())
    }

    /// Starts the informers that are not running yet. They run until `stop`.
    pub fn start(&self, stop: &Stop) {
        self.registry.start_declared(stop);
        self.discovery.lock().iter().for_each(|discovery| discovery.start(stop));
    }

    /// Call this on becoming leader, before running controllers. Each then waits until its caches show all that
    /// the previous leader wrote, which is quicker with that leader's [`Factory::handover`].
    pub fn take_over(&self, handover: &Handover) {
        // An informer that starts later takes a consistent snapshot, which is proof enough.
        for (name, entry) in self.registry.active().into_iter().filter(|(_, entry)| entry.is_started) {
            takeover::catch_up(entry.informer, handover.get(&name).map(|version| version.as_str().into()));
        }
    }

    /// What a successor must have seen. Only true once our own writes have all reached the caches.
    pub fn handover(&self) -> Handover {
        let active = self.registry.active().into_iter().take(MOST_HANDED_OVER);
        active
            .filter_map(|(name, entry)| Some((name, entry.informer.last_change()?.as_str().to_owned())))
            .collect()
    }

    /// The state of every informer.
    pub fn reports(&self) -> Vec<CacheReport> {
        self.registry.active().into_iter().map(|(name, entry)| entry.informer.report(name)).collect()
    }

    /// Whether every informer is whole and follows the server, as far as is known.
    pub fn is_following(&self) -> bool {
        self.registry.active().iter().all(|(_, entry)| entry.informer.is_following())
    }

    /// Everything that is not following the server.
    pub fn unready(&self) -> Vec<Unready> {
        // Discovery first: once it has been read, its informers are registered.
        let mut unready = self.discovery.lock().as_ref().map(Discovery::unready).unwrap_or_default();
        for (name, entry) in self.registry.active() {
            let CacheReport { name, synced, failure, .. } = entry.informer.report(name);
            if !synced || failure.is_some() {
                let is_essential = entry.origin == Origin::Declared;
                unready.push(Unready { what: format!("informer {name}"), failure, is_essential });
            }
        }
        unready
    }
}
