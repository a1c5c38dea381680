//! Upstream's `horizontal_pod_autoscaler_controller_*` metrics.

use std::cmp::Ordering;
use std::sync::LazyLock;
use std::time::Duration;

use kcm_client::metrics::{counters, histograms};
use prometheus::{HistogramVec, IntCounterVec};

type Family = (IntCounterVec, HistogramVec);

static EVALUATIONS: LazyLock<Family> = LazyLock::new(|| {
    family("reconciliations", "reconciliation", "Evaluations of autoscalers.", &["action", "error"])
});
static COMPUTATIONS: LazyLock<Family> = LazyLock::new(|| {
    family(
        "metric_computation",
        "metric_computation",
        "Proposals from single metrics.",
        &["action", "error", "metric_type"],
    )
});

fn family(counted: &str, timed: &str, help: &str, labels: &[&str]) -> Family {
    const PREFIX: &str = "horizontal_pod_autoscaler_controller";
    (
        counters(&format!("{PREFIX}_{counted}_total"), help, labels),
        histograms(&format!("{PREFIX}_{timed}_duration_seconds"), help, labels, 0.001, 15),
    )
}

/// `change` is how the chosen size compares with the present one, or `None` after a failure.
fn record((count, seconds): &Family, change: Option<Ordering>, more: &[&str], took: Duration) {
    let outcome = match change {
        Some(Ordering::Greater) => ["scale_up", "none"],
        Some(Ordering::Less) => ["scale_down", "none"],
        Some(Ordering::Equal) => ["none", "none"],
        None => ["none", "internal"],
    };
    let labels = [&outcome, more].concat();
    count.with_label_values(&labels).inc();
    seconds.with_label_values(&labels).observe(took.as_secs_f64());
}

pub(super) fn evaluated(change: Option<Ordering>, took: Duration) {
    record(&EVALUATIONS, change, &[], took);
}

pub(super) fn computed(kind: &str, change: Option<Ordering>, took: Duration) {
    record(&COMPUTATIONS, change, &[kind], took);
}
