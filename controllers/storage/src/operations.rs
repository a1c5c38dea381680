//! Upstream's metrics of how long drivers take.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use kcm_client::metrics::{bucketed, counters};
use kcm_informer::ObjectKey;
use parking_lot::Mutex;
use prometheus::{HistogramVec, IntCounterVec};

/// The label of a plugin that cannot be told.
pub const UNKNOWN_PLUGIN: &str = "N/A";

const BOUNDS: [f64; 13] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 15.0, 25.0, 50.0, 120.0, 300.0, 600.0];
const LABELS: [&str; 2] = ["operation_name", "plugin_name"];

static ATTEMPTS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let labels = ["migrated", "operation_name", "status", "volume_plugin"];
    bucketed("storage_operation_duration_seconds", "One attempt to attach or detach.", &labels, BOUNDS)
});
static TOTALS: LazyLock<HistogramVec> = LazyLock::new(|| {
    bucketed(
        "volume_operation_total_seconds",
        "Provisioning or deleting, from start to end.",
        &LABELS,
        BOUNDS,
    )
});
static ERRORS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counters("volume_operation_total_errors", "Failures on the way.", &LABELS));

pub fn record_attempt(operation: &str, plugin: &str, is_migrated: bool, succeeded: bool, took: Duration) {
    let status = if succeeded { "success" } else { "fail-unknown" };
    ATTEMPTS
        .with_label_values(&[&*is_migrated.to_string(), operation, status, plugin])
        .observe(took.as_secs_f64());
}

/// The claims or volumes for which one operation has begun, each with its plugin.
pub struct Underway {
    operation: &'static str,
    begun: Mutex<HashMap<ObjectKey, (String, Instant)>>,
}

impl Underway {
    pub fn new(operation: &'static str) -> Self {
        Self { operation, begun: Mutex::default() }
    }

    /// A second call changes nothing.
    pub fn begin(&self, key: &ObjectKey, plugin: &str) {
        self.begun.lock().entry(key.clone()).or_insert_with(|| (plugin.to_owned(), Instant::now()));
    }

    /// It goes on after this.
    pub fn fail(&self, key: &ObjectKey) {
        if let Some((plugin, _)) = self.begun.lock().get(key) {
            ERRORS.with_label_values(&[self.operation, plugin]).inc();
        }
    }

    pub fn finish(&self, key: &ObjectKey) {
        if let Some((plugin, since)) = self.begun.lock().remove(key) {
            TOTALS.with_label_values(&[self.operation, &plugin]).observe(since.elapsed().as_secs_f64());
        }
    }

    pub fn forget(&self, key: &ObjectKey) {
        self.begun.lock().remove(key);
    }
}
