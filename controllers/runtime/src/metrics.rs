//! Work queue metrics under client-go's names.

use std::sync::LazyLock;
use std::time::Duration;

use kcm_client::metrics::{bucketed, counters, gauges, growing};
use kcm_workqueue::Observer;
use prometheus::{Gauge, GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec};

struct Families {
    gauges: [GaugeVec; 3],
    counters: [IntCounterVec; 2],
    histograms: [HistogramVec; 2],
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| Families {
    gauges: [
        ("workqueue_depth", "Keys waiting."),
        ("workqueue_unfinished_work_seconds", "The summed age of the syncs under way."),
        ("workqueue_longest_running_processor_seconds", "The age of the oldest sync under way."),
    ]
    .map(|(name, help)| gauges(name, help, &["name"])),
    counters: [
        ("workqueue_adds_total", "Keys queued."),
        ("workqueue_retries_total", "Keys queued with a delay."),
    ]
    .map(|(name, help)| counters(name, help, &["name"])),
    histograms: [
        ("workqueue_queue_duration_seconds", "How long keys waited for a worker."),
        ("workqueue_work_duration_seconds", "How long syncs took."),
    ]
    .map(|(name, help)| bucketed(name, help, &["name"], growing(1e-8, 10.0, 10))),
});

#[derive(Clone)]
pub(crate) struct QueueMetrics {
    depth: Gauge,
    pub unfinished: Gauge,
    pub longest_running: Gauge,
    adds: IntCounter,
    retries: IntCounter,
    queue_duration: Histogram,
    pub work_duration: Histogram,
}

impl QueueMetrics {
    pub fn new(name: &str) -> Self {
        let [depth, unfinished, longest_running] =
            FAMILIES.gauges.each_ref().map(|family| family.with_label_values(&[name]));
        let [adds, retries] = FAMILIES.counters.each_ref().map(|family| family.with_label_values(&[name]));
        let [queue_duration, work_duration] =
            FAMILIES.histograms.each_ref().map(|family| family.with_label_values(&[name]));
        Self { depth, unfinished, longest_running, adds, retries, queue_duration, work_duration }
    }
}

impl Observer for QueueMetrics {
    fn added(&self) {
        self.adds.inc();
        self.depth.inc();
    }

    fn taken(&self, waited: Duration) {
        self.depth.dec();
        self.queue_duration.observe(waited.as_secs_f64());
    }

    fn delayed(&self) {
        self.retries.inc();
    }
}
