//! Follows the server's resources as CustomResourceDefinitions and aggregated APIs come and go.

mod kinds;
mod registrations;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use kcm_client::{Error, Stop};
pub use kinds::{Kind, Kinds};
use parking_lot::Mutex;
use registrations::{ApiService, Definition, Registrations};
use tokio::sync::watch;

use crate::registry::{Origin, Registry};
use crate::{FormConflict, Freshness, Meta, Scope, SharedRead, Unready, View};

/// The server's discovery trails its registrations, so a change is followed by reads at doubling intervals.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// An aggregated API can change what it serves without any object changing.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

type Listener = Box<dyn Fn(&[Arc<Kind>]) + Send>;

/// A current view of what the server offers. Clones share it. Get one from a [`Factory`](crate::Factory).
#[derive(Clone)]
pub struct Discovery(Arc<Shared>);

struct Shared {
    registry: Arc<Registry>,
    definitions: Registrations<Definition>,
    services: Registrations<ApiService>,
    /// Fires when one of those changes.
    changes: Mutex<Receiver<()>>,
    follows_kinds: AtomicBool,
    stop: OnceLock<Stop>,
    reading: SharedRead<Result<(), Error>>,
    /// Held while `current` is replaced, so that a new listener misses no kind and hears of none twice.
    listeners: Mutex<Vec<Listener>>,
    /// `None` until the first read.
    current: watch::Sender<Option<Arc<Kinds>>>,
    failure: Mutex<Option<String>>,
}

impl Discovery {
    pub(crate) fn new(registry: &Arc<Registry>) -> Result<Self, FormConflict> {
        let (changed, changes) = mpsc::sync_channel(1);
        let watch = |resource| {
            let (informer, changed) =
                (registry.informer::<Meta>(resource, Scope::default(), Origin::Declared)?, changed.clone());
            informer.add_handler(move |_| changed.try_send(()).unwrap_or_default());
            Ok(informer)
        };
        Ok(Self(Arc::new(Shared {
            registry: registry.clone(),
            definitions: Registrations::new(watch(Definition::RESOURCE)?),
            services: Registrations::new(watch(ApiService::RESOURCE)?),
            changes: Mutex::new(changes),
            follows_kinds: AtomicBool::new(false),
            stop: OnceLock::new(),
            reading: SharedRead::default(),
            listeners: Mutex::default(),
            current: watch::Sender::new(None),
            failure: Mutex::default(),
        })))
    }

    /// Has every resource that stores objects cached for as long as it is served. Call this before the start.
    #[must_use]
    pub fn follow_kinds(self) -> Self {
        self.0.follows_kinds.store(true, Ordering::Relaxed);
        self
    }

    /// The last known state, which is empty before the first read.
    pub fn kinds(&self) -> Arc<Kinds> {
        self.0.current.borrow().clone().unwrap_or_default()
    }

    /// A state that the server has confirmed since this call began. Blocks.
    pub fn fresh_kinds(&self) -> Result<Arc<Kinds>, Error> {
        self.0.reading.get(|| {
            let outcome = self.read();
            *self.0.failure.lock() = outcome.as_ref().err().map(Error::to_string);
            outcome
        })?;
        Ok(self.kinds())
    }

    /// Calls `listener` now with all followed kinds, and after each change of state with the kinds that it added.
    pub fn add_listener(&self, listener: impl Fn(&[Arc<Kind>]) + Send + 'static) {
        let mut listeners = self.0.listeners.lock();
        listener(&Vec::from_iter(self.kinds().iter().cloned()));
        listeners.push(Box::new(listener));
    }

    /// Blocks until the first read. Returns `false` if `stop` came first.
    pub fn wait_for_sync(&self, stop: &Stop) -> bool {
        let read = async { drop(self.0.current.subscribe().wait_for(Option::is_some).await) };
        self.0.registry.client.runtime().block_on(stop.run_until_cancelled(read)).is_some()
    }

    /// What could not be discovered.
    pub fn unready(&self) -> Vec<Unready> {
        let (failure, is_first) = (self.0.failure.lock().clone(), self.0.current.borrow().is_none());
        let whole = (is_first || failure.is_some()).then(|| Unready {
            what: "discovery".to_owned(),
            failure,
            is_essential: true,
        });
        let part = |api_version| Unready {
            what: format!("API {api_version}"),
            failure: Some("the server cannot say what it serves".to_owned()),
            is_essential: false,
        };
        self.kinds().undiscovered.iter().map(part).chain(whole).collect()
    }

    pub(crate) fn start(&self, stop: &Stop) {
        if self.0.stop.set(stop.clone()).is_ok() {
            let (discovery, stop) = (self.clone(), stop.clone());
            let thread = thread::Builder::new().name("discovery".to_owned());
            *self.0.failure.lock() =
                thread.spawn(move || discovery.run(&stop)).err().map(|error| error.to_string());
        }
    }

    fn run(&self, stop: &Stop) {
        let mut pause = SHORTEST_PAUSE;
        self.0.definitions.informer.wait_for_sync(stop);
        self.0.services.informer.wait_for_sync(stop);
        while !stop.is_cancelled() {
            if let Err(error) = self.fresh_kinds() {
                tracing::warn!(error = error.to_string(), "cannot discover the server's resources");
            }
            thread::sleep(SHORTEST_PAUSE);
            let has_changed = self.0.changes.lock().recv_timeout(pause - SHORTEST_PAUSE).is_ok();
            pause = if has_changed { SHORTEST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
        }
    }

    fn read(&self) -> Result<(), Error> {
        let (stop, previous) = (self.0.stop.get().ok_or(Error::Stopped)?, self.kinds());
        let catalog = self.0.registry.client.discover(&previous.catalog)?;
        let catalog = catalog.map_or_else(|| previous.catalog.clone(), Arc::new);
        let missing =
            &self.0.definitions.missing_from(&catalog)? | &self.0.services.missing_from(&catalog)?;
        let mut next = previous.succeed(catalog, missing);
        if next.catalog.has_same_resources(&previous.catalog) && next.undiscovered == previous.undiscovered {
            next.followed = previous.followed.clone();
            self.0.current.send_replace(Some(next.into()));
            return Ok(());
        }
        if self.0.follows_kinds.load(Ordering::Relaxed) {
            next.followed = self.follow(&previous, &next, stop);
        }
        let is_new =
            |kind: &&Arc<Kind>| previous.get(&kind.api.name).is_none_or(|old| !Arc::ptr_eq(old, kind));
        let added: Vec<_> = next.iter().filter(is_new).cloned().collect();
        let listeners = self.0.listeners.lock();
        self.0.current.send_replace(Some(next.into()));
        listeners.iter().for_each(|listener| listener(&added));
        Ok(())
    }

    /// Starts and retires informers to match `next`.
    fn follow(&self, previous: &Kinds, next: &Kinds, stop: &Stop) -> BTreeMap<Arc<str>, Arc<Kind>> {
        // A kind is not gone because its API does not answer.
        let mut followed = previous.followed.clone();
        followed.retain(|_, kind| next.is_in_doubt(&kind.api.resource.api_version));
        for api in next.catalog.resources().iter().filter(|api| api.preferred && kinds::can_follow(api)) {
            let start = || {
                let cache = self.0.registry.follow(&api.resource, stop);
                Arc::new(Kind { api: api.clone(), cache, since: Instant::now() })
            };
            let unchanged = previous.get(&api.name).filter(|kind| kind.api == *api);
            followed.insert(api.name.clone(), unchanged.cloned().unwrap_or_else(start));
        }
        self.0.registry.retire_unless(|name| followed.contains_key(name));
        followed
    }
}
