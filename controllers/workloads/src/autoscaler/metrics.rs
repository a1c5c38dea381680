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

/// `change` is how the chosen size compares with the present one.
fn record((count, seconds): &Family, change: Ordering, went_well: bool, more: &[&str], took: Duration) {
    let action = match change {
        Ordering::Greater => "scale_up",
        Ordering::Less => "scale_down",
        Ordering::Equal => "none",
    };
    let labels = [&[action, if went_well { "none" } else { "internal" }], more].concat();
    count.with_label_values(&labels).inc();
    seconds.with_label_values(&labels).observe(took.as_secs_f64());
}

pub(super) fn evaluated(change: Ordering, went_well: bool, took: Duration) {
    record(&EVALUATIONS, change, went_well, &[], took);
}

/// `change` is `None` after a failure.
pub(super) fn computed(kind: &str, change: Option<Ordering>, took: Duration) {
    record(&COMPUTATIONS, change.unwrap_or(Ordering::Equal), change.is_some(), &[kind], took);
}
