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
use crate::report::Reporting;
use crate::takeover::Succession;
use crate::{CacheReport, Cached, Informer, Scope, Typed};

const DEFAULT_MIN_RESYNC: Duration = Duration::from_secs(12 * 3600);

/// Makes, shares and starts informers.
pub struct Factory {
    client: Client,
    min_resync: Duration,
    threads: IngestThreads,
    informers: Mutex<HashMap<(Resource, Scope), Entry>>,
}

type Starter = Box<dyn FnOnce(&Factory, Stop) + Send>;

trait AnyInformer: Any + Send + Succession + Reporting {}

impl<T: Cached> AnyInformer for Informer<T> {}

struct Entry {
    /// The resource, with its scope if it has one.
    name: String,
    informer: Box<dyn AnyInformer>,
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

    /// Each informer replays its store every one to two times this period. The default is 12 hours; zero means never.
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
        self.scoped(resource, Scope::default())
    }

    /// An informer of part of a resource, with a watch of its own. This is for the few Secrets and ConfigMaps
    /// whose payload is read.
    pub fn scoped<T: Cached>(&self, resource: Resource, scope: Scope) -> Result<Informer<T>, FormConflict> {
        let mut informers = self.informers.lock();
        let entry = informers.entry((resource.clone(), scope.clone())).or_insert_with(|| {
            let name = format!("{resource}{scope}");
            let informer = Informer::<T>::new(resource.clone(), scope, self.client.clone());
            Entry {
                name,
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
        for entry in self.informers.lock().values() {
            entry.informer.catch_up(handover.get(&entry.name).map(|version| version.as_str().into()));
        }
    }

    /// What a successor must have seen. Only true once our own writes have all reached the caches.
    pub fn handover(&self) -> Handover {
        let informers = self.informers.lock();
        let versions =
            informers.values().filter_map(|entry| Some((&entry.name, entry.informer.last_change()?)));
        versions.map(|(name, version)| (name.clone(), version.as_str().to_owned())).collect()
    }

    /// The state of every informer, sorted by name.
    pub fn reports(&self) -> Vec<CacheReport> {
        let mut reports: Vec<_> =
            self.informers.lock().values().map(|entry| entry.informer.report(entry.name.clone())).collect();
        reports.sort_by(|a, b| a.name.cmp(&b.name));
        reports
    }

    fn spawn<T: Cached>(&self, Informer(shared): Informer<T>, stop: Stop) {
        let lane = self.threads.lane();
        let reflector = Reflector::new(shared.clone(), lane.clone());
        let period = self.min_resync.saturating_add(self.min_resync.mul_f64(fastrand::f64()));
        let resync = async move {
            while !period.is_zero() {
                tokio::time::sleep(period).await;
                let shared = shared.clone();
                lane.submit(move || shared.resync()).await;
            }
        };
        self.client.runtime().spawn(stop.clone().run_until_cancelled_owned(reflector.run()));
        self.client.runtime().spawn(stop.run_until_cancelled_owned(resync));
    }
}
