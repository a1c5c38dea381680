//! What a controller is doing, and what it last did to each object.

use std::collections::HashMap;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kcm_informer::ObjectKey;
use parking_lot::Mutex;
use serde::Serialize;

use crate::metrics::QueueMetrics;
use crate::{Next, Result};

/// Longer than a request's time limit, and than a full burst of writes at upstream's default rate.
const STUCK_AFTER: Duration = Duration::from_secs(180);

/// A view of one controller for health checks and debugging.
pub struct Monitor {
    name: String,
    queue_name: String,
    metrics: QueueMetrics,
    running: Mutex<HashMap<ThreadId, (ObjectKey, Instant)>>,
    explanations: Mutex<HashMap<ObjectKey, Explanation>>,
}

/// Where a controller stands with one object.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// When the last sync ended.
    pub last_sync: Option<Timestamp>,
    /// `succeeded` or `failed`.
    pub outcome: Option<&'static str>,
    /// Why it failed.
    pub error: Option<String>,
    /// What has to happen before the next sync.
    pub waits_for: String,
}

impl Monitor {
    pub(crate) fn new(name: &str, queue_name: &str, metrics: QueueMetrics) -> Self {
        Self {
            name: name.to_owned(),
            queue_name: queue_name.to_owned(),
            metrics,
            running: Mutex::default(),
            explanations: Mutex::default(),
        }
    }

    /// The name of its queue, which tells apart the parts of one controller.
    pub fn queue_name(&self) -> &str {
        &self.queue_name
    }

    /// The controller's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `None` if the controller has not met the object.
    pub fn explain(&self, key: &ObjectKey) -> Option<Explanation> {
        let known = self.explanations.lock().get(key).cloned();
        let since = self.running.lock().values().find(|(running, _)| running == key).map(|&(_, since)| since);
        let Some(since) = since else { return known };
        let waits_for = format!("the end of a sync that began {:.1?} ago", since.elapsed());
        Some(Explanation { waits_for, ..known.unwrap_or_default() })
    }

    /// The number of syncs that have been under way for far too long.
    pub fn stuck(&self, now: Instant) -> usize {
        self.running.lock().values().filter(|&&(_, since)| now - since > STUCK_AFTER).count()
    }

    /// Brings the metrics of unfinished work up to date.
    pub fn refresh_metrics(&self) {
        let ages: Vec<_> = self.running.lock().values().map(|(_, since)| since.elapsed()).collect();
        self.metrics.unfinished.set(ages.iter().sum::<Duration>().as_secs_f64());
        self.metrics.longest_running.set(ages.iter().max().map_or(0.0, Duration::as_secs_f64));
    }

    pub(crate) fn begin(&self, key: &ObjectKey, now: Instant) {
        self.running.lock().insert(thread::current().id(), (key.clone(), now));
    }

    pub(crate) fn end(&self, key: &ObjectKey, is_kept: bool) {
        if let Some((_, since)) = self.running.lock().remove(&thread::current().id()) {
            self.metrics.work_duration.observe(since.elapsed().as_secs_f64());
        }
        if !is_kept {
            self.forget(key);
        }
    }

    pub(crate) fn forget(&self, key: &ObjectKey) {
        self.explanations.lock().remove(key);
    }

    pub(crate) fn waits(&self, key: &ObjectKey, waits_for: String) {
        self.explanations.lock().entry(key.clone()).or_default().waits_for = waits_for;
    }

    pub(crate) fn concluded(&self, key: &ObjectKey, result: &Result<Next>, waits_for: Option<String>) {
        let (outcome, by_default) = match result {
            Ok(Next::Idle) => ("succeeded", "a change".to_owned()),
            Ok(Next::After(delay)) => ("succeeded", format!("a change, or {delay:.1?} after the last sync")),
            Err(_) => ("failed", "a retry".to_owned()),
        };
        let waits_for = waits_for.unwrap_or(by_default);
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        let explanation =
            Explanation { last_sync: Some(Timestamp::now()), outcome: Some(outcome), error, waits_for };
        self.explanations.lock().insert(key.clone(), explanation);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sync_is_stuck_after_three_minutes_and_until_it_ends() {
        let (monitor, key, start) =
            (Monitor::new("c", "c", QueueMetrics::new("c")), ObjectKey::new("ns", "a"), Instant::now());
        let stuck_at = |second| monitor.stuck(start + Duration::from_secs(second));
        monitor.begin(&key, start);
        assert_eq!([180, 181].map(stuck_at), [0, 1]);
        monitor.concluded(&key, &Ok(Next::Idle), None);
        monitor.end(&key, false);
        assert!(stuck_at(181) == 0 && monitor.explain(&key).is_none());
    }
}
