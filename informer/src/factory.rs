//! One informer for each resource, whoever asks.

use std::any::{Any, type_name};
use std::collections::HashMap;
use std::io;
use std::time::Duration;

use kcm_client::election::Handover;
use kcm_client::{Client, Resource, Stop};
use parking_lot::Mutex;

use crate::ingest_threads::IngestThreads;
use crate::reflector::Reflector;
use crate::takeover::Succession;
use crate::{Cached, Informer, Typed};

const DEFAULT_MIN_RESYNC: Duration = Duration::from_secs(12 * 3600);

/// Makes, shares and starts informers.
pub struct Factory {
    client: Client,
    min_resync: Duration,
    threads: IngestThreads,
    informers: Mutex<HashMap<Resource, Entry>>,
}

type Starter = Box<dyn FnOnce(&Factory, Stop) + Send>;

struct Entry {
    informer: Box<dyn Succession>,
    form: &'static str,
    start: Option<Starter>,
}

/// A resource was asked for in two forms, which would take two watches.
#[derive(Debug, thiserror::Error)]
#[error("{resource} are already cached as {form}")]
pub struct FormConflict {
    resource: Resource,
    form: &'static str,
}

impl Factory {
    /// A factory whose informers read through `client`. Fails if no thread can be started.
    pub fn new(client: Client) -> io::Result<Self> {
        let threads = IngestThreads::start()?;
        Ok(Self { client, min_resync: DEFAULT_MIN_RESYNC, threads, informers: Mutex::default() })
    }

    /// Each informer replays its store every one to two times this period. The default is 12 hours.
    #[must_use]
    pub fn with_min_resync(self, min_resync: Duration) -> Self {
        Self { min_resync, ..self }
    }

    /// The informer of `T`'s resource.
    pub fn informer<T: Typed>(&self) -> Result<Informer<T>, FormConflict> {
        self.informer_of(T::RESOURCE)
    }

    /// The informer of any resource, for example in the [`Meta`](crate::Meta) form.
    pub fn informer_of<T: Cached>(&self, resource: Resource) -> Result<Informer<T>, FormConflict> {
        let mut informers = self.informers.lock();
        let entry = informers.entry(resource.clone()).or_insert_with(|| {
            let informer = Informer::<T>::new(resource.clone(), self.client.clone());
            Entry {
                informer: Box::new(informer.clone()),
                form: type_name::<T>(),
                start: Some(Box::new(|factory, stop| factory.spawn(informer, stop))),
            }
        });
        (&*entry.informer as &dyn Any)
            .downcast_ref()
            .cloned()
            .ok_or(FormConflict { resource, form: entry.form })
    }

    /// Starts the informers that are not running yet. They run until `stop`.
    pub fn start(&self, stop: &Stop) {
        for start in self.informers.lock().values_mut().filter_map(|entry| entry.start.take()) {
            start(self, stop.clone());
        }
    }

    /// Call this on becoming leader, before running controllers. Each then waits until its caches show all that
    /// the previous leader wrote, which is quicker with that leader's [`Factory::handover`].
    pub fn take_over(&self, handover: &Handover) {
        for (resource, entry) in &*self.informers.lock() {
            entry
                .informer
                .catch_up(handover.get(&resource.to_string()).map(|version| version.as_str().into()));
        }
    }

    /// What a successor must have seen. Only true once our own writes have all reached the caches.
    pub fn handover(&self) -> Handover {
        let informers = self.informers.lock();
        let versions =
            informers.iter().filter_map(|(resource, entry)| Some((resource, entry.informer.last_change()?)));
        versions.map(|(resource, version)| (resource.to_string(), version.as_str().to_owned())).collect()
    }

    fn spawn<T: Cached>(&self, Informer(shared): Informer<T>, stop: Stop) {
        let lane = self.threads.lane();
        let reflector = Reflector::new(shared.clone(), lane.clone());
        let period = self.min_resync.saturating_add(self.min_resync.mul_f64(fastrand::f64()));
        let resync = async move {
            loop {
                tokio::time::sleep(period).await;
                let shared = shared.clone();
                lane.submit(move || shared.resync()).await;
            }
        };
        self.client.runtime().spawn(stop.clone().run_until_cancelled_owned(reflector.run()));
        self.client.runtime().spawn(stop.run_until_cancelled_owned(resync));
    }
}
