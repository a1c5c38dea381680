//! The garbage collector: deletes objects whose owners are gone, and carries out foreground and orphaning deletions.
//!
//! The caches only say where to look. That an owner is gone is always read from the server, and every write
//! carries the version of the object that it was decided on.

mod census;
mod collect;
mod finish;
mod graph;
mod keys;
mod owners;
mod patches;
mod triggers;

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use census::Censuses;
pub(crate) use graph::Ending;
use kcm_client::Client;
use kcm_client::metrics::registered;
use kcm_informer::{Discovery, Factory, ObjectKey};
use kcm_runtime::{AnyController, Next, Queue, Result, Task, TaskBuilder, Writer};
use keys::Key;
use owners::Records;
use prometheus::IntCounter;

/// The name of this controller's service account.
pub const COMPONENT: &str = "generic-garbage-collector";

const LONGEST_RETRY: Duration = Duration::from_secs(60);
const HEALTH_PERIOD: Duration = Duration::from_secs(30);

static SYNC_ERRORS: LazyLock<IntCounter> = LazyLock::new(|| {
    registered(IntCounter::new(
        "garbagecollector_controller_resources_sync_error_total",
        "Half-minutes in which some resource could not be discovered or read.",
    ))
});

/// Clones share everything; the handlers of each kind hold one.
#[derive(Clone)]
struct Collector {
    discovery: Discovery,
    queue: Arc<Queue<Key>>,
    records: Arc<Records>,
    censuses: Arc<Censuses>,
    /// When this process began to collect. A new leader's caches have to catch up then.
    started: Arc<OnceLock<Instant>>,
}

/// The controller, wired to every kind that the server has or comes to have.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    LazyLock::force(&SYNC_ERRORS);
    let discovery = factory.discovery()?.follow_kinds();
    let builder =
        TaskBuilder::new("garbage-collector-controller", "garbage_collector_attempt_to_delete", client)
            .discovers(&discovery)
            .retries_within(LONGEST_RETRY);
    let collector = Collector {
        discovery,
        queue: builder.queue(),
        records: Arc::default(),
        censuses: Arc::default(),
        started: Arc::default(),
    };
    let watcher = collector.clone();
    let builder = builder.on_start(move |queue| {
        watcher.started.get_or_init(Instant::now);
        watcher.watch_all_kinds();
        queue.add_after(Key::Health, HEALTH_PERIOD);
    });
    Ok(Box::new(builder.build(collector)))
}

impl Task for Collector {
    type Key = Key;

    fn run(&self, key: &Key, writer: &mut Writer<'_>) -> Result<Next> {
        match key {
            Key::Object { kind, key: name } => self.check_object(key, kind, name, writer),
            Key::Owner(owner) => self.check_owner(owner, writer),
            Key::Health => {
                let has_failed = self.discovery.unready().iter().any(|unready| unready.is_essential);
                let kinds = self.discovery.kinds();
                if has_failed
                    || kinds
                        .iter()
                        .any(|kind| !kind.cache.is_following() && kind.since.elapsed() > HEALTH_PERIOD)
                {
                    SYNC_ERRORS.inc();
                }
                Ok(Next::After(HEALTH_PERIOD))
            }
        }
    }
}

impl Collector {
    fn check_object(&self, key: &Key, kind: &str, name: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let object = self.discovery.kinds().get(kind).and_then(|kind| graph::Node::cached(kind, name));
        let next = match object.as_ref().map(|object| (object, graph::ending(&object.meta))) {
            Some((object, Some(ending))) => self.finish(object, ending, writer)?,
            Some((object, None)) => self.collect(object, writer)?,
            None => Next::Idle,
        };
        if next == Next::Idle {
            self.censuses.withdraw(key, &name.namespace);
        }
        Ok(next)
    }
}
