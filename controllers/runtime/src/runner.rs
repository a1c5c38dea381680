//! What every controller does around its own logic: waiting for caches, workers, holds, panics and retries.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use kcm_client::events::EventRecorder;
use kcm_client::{Client, Resource, Stop};
use kcm_informer::{Discovery, Meta, ObjectKey};
use kcm_workqueue::Queue;
use parking_lot::Mutex;

use crate::expectations::{Cache, Expectations, FIRST_CHECK};
use crate::plan::{Draft, Plan};
use crate::{Monitor, Next, Result, Writer, workers};

/// A plan covers the keys queued at the start and those that their syncs queue. On a busy cluster there are
/// always more.
const PLAN_ROUNDS: usize = 2;

/// Names one piece of a controller's work.
pub trait WorkKey: kcm_workqueue::Key + Sync + Ord + Display {
    /// The object that the work is about, by which `/debug/explain` finds it.
    fn object(&self) -> &ObjectKey;
}

impl WorkKey for ObjectKey {
    fn object(&self) -> &ObjectKey {
        self
    }
}

/// The caches that a controller's writes are expected in.
#[derive(Default)]
pub(crate) struct Caches {
    pub declared: Vec<Cache>,
    pub discovery: Option<Discovery>,
}

impl Caches {
    pub fn of(&self, resource: &Resource) -> Option<Cache> {
        self.declared.iter().find(|cache| cache.resource() == resource).cloned().or_else(|| {
            let kinds = self.discovery.as_ref()?.kinds();
            Some(kinds.of(&resource.api_version, &resource.kind)?.cache.clone())
        })
    }
}

pub(crate) struct Runner<K> {
    pub name: String,
    pub client: Client,
    pub caches: Caches,
    pub queue: Arc<Queue<K>>,
    pub monitor: Arc<Monitor>,
    pub recorder: Arc<dyn EventRecorder>,
    pub longest_retry: Option<Duration>,
    /// These attach the handlers. They wait for the start, or a standby's queue would grow without end.
    pub wiring: Mutex<Vec<Box<dyn FnOnce() + Send>>>,
}

/// What one sync came to.
pub(crate) struct Outcome {
    pub result: Result<Next>,
    pub has_panicked: bool,
    pub waits_for: Option<String>,
    pub retry_within: Option<Duration>,
}

impl<K: WorkKey> Runner<K> {
    /// Waits for the caches. Returns `false` if `stop` came first.
    pub fn start(&mut self, workers: usize, stop: &Stop) -> bool {
        self.wire();
        let Caches { declared, discovery } = &self.caches;
        if !declared.iter().all(|cache| cache.wait_for_sync(stop))
            || !discovery.iter().all(|discovery| discovery.wait_for_sync(stop))
        {
            return false;
        }
        tracing::info!(controller = self.name, workers, "started");
        self.client = self.client.until(stop.clone());
        let (queue, stopped) = (self.queue.clone(), stop.clone().cancelled_owned());
        self.client.runtime().spawn(async move {
            stopped.await;
            queue.shut_down();
        });
        true
    }

    /// Calls `process` for each key until `stop`. It returns whether the key's explanation is worth keeping.
    pub fn work(&self, workers: usize, stop: &Stop, process: impl Fn(&K) -> bool + Sync) {
        workers::run(&self.queue, workers, &|key| {
            if !stop.is_cancelled() {
                let _context =
                    tracing::error_span!("sync", controller = self.name, object = key.to_string()).entered();
                self.monitor.begin(key.object(), Instant::now());
                let is_kept = process(key);
                self.monitor.end(key.object(), is_kept);
            }
        });
    }

    pub fn plan(&self, sync: impl Fn(&K, &mut Draft) -> Outcome) -> Plan {
        self.wire();
        let (mut plan, mut planned) = (Plan::default(), BTreeSet::new());
        for _ in 0..PLAN_ROUNDS {
            let waiting = (0..self.queue.len()).filter_map(|_| self.queue.get().as_deref().cloned());
            let keys: BTreeSet<_> = waiting.filter(|key| !planned.contains(key)).collect();
            for key in &keys {
                let mut draft = Draft::default();
                let error = sync(key, &mut draft).result.err();
                plan.add(&self.name, key, draft, error);
            }
            planned.extend(keys);
        }
        plan
    }

    /// Whether the key must wait for the caches to show its earlier writes. If so it will be queued again.
    pub fn holds(&self, key: &K, expectations: &mut Expectations) -> bool {
        let waker = || {
            let (queue, key) = (self.queue.clone(), key.clone());
            move || queue.add(key)
        };
        let Some(check_in) = expectations.hold(Instant::now(), waker) else { return false };
        self.monitor.waits(key.object(), expectations.describe());
        tracing::trace!("held until the caches show its writes");
        self.queue.add_after(key.clone(), check_in);
        true
    }

    pub fn attempt(
        &self,
        subject: Option<(&Resource, &Meta)>,
        expectations: &mut Expectations,
        draft: Option<&mut Draft>,
        work: impl FnOnce(&mut Writer<'_>) -> Result<Next>,
    ) -> Outcome {
        let mut writer = Writer {
            client: &self.client,
            caches: &self.caches,
            recorder: &*self.recorder,
            subject,
            expectations,
            draft,
            waits_for: None,
            retry_within: None,
        };
        let returned = catch_unwind(AssertUnwindSafe(|| work(&mut writer)));
        Outcome {
            has_panicked: returned.is_err(),
            result: returned.unwrap_or_else(|_| Err(anyhow!("the sync panicked"))),
            waits_for: writer.waits_for,
            retry_within: writer.retry_within,
        }
    }

    pub fn conclude(&self, key: &K, outcome: Outcome, expectations: &Expectations, stop: &Stop) {
        self.monitor.concluded(key.object(), &outcome.result, outcome.waits_for);
        if expectations.are_pending() {
            self.queue.add_after(key.clone(), FIRST_CHECK);
        }
        match outcome.result {
            Ok(next) => {
                tracing::debug!(?next, "synced");
                self.queue.forget(key);
                if let Next::After(delay) = next {
                    self.queue.add_after(key.clone(), delay);
                }
            }
            Err(error) => {
                // A conflict only means that someone else wrote first.
                let routine =
                    stop.is_cancelled() || error.downcast_ref().is_some_and(kcm_client::Error::is_conflict);
                let error = format!("{error:#}");
                if routine {
                    tracing::debug!(error, "sync failed; will retry");
                } else {
                    tracing::warn!(error, "sync failed; will retry");
                }
                self.queue.add_rate_limited(key.clone());
                self.longest_retry
                    .into_iter()
                    .chain(outcome.retry_within)
                    .for_each(|delay| self.queue.add_after(key.clone(), delay));
            }
        }
    }

    fn wire(&self) {
        std::mem::take(&mut *self.wiring.lock()).into_iter().for_each(|attach| attach());
    }
}
