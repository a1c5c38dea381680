//! Registers metrics in the `prometheus` crate's default registry.

use prometheus::core::Collector;
use prometheus::{GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts};

/// Adds a metric to the default registry. For metrics defined in the source, whose faults are bugs.
pub fn registered<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a metric's definition is invalid");
    prometheus::register(Box::new(metric.clone())).expect("a metric is defined twice");
    metric
}

/// Registers a family of counters.
pub fn counters(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    registered(IntCounterVec::new(Opts::new(name, help), labels))
}

/// Registers a family of gauges.
pub fn gauges(name: &str, help: &str, labels: &[&str]) -> GaugeVec {
    registered(GaugeVec::new(Opts::new(name, help), labels))
}

/// Registers a family of histograms with `count` buckets, whose bounds double from `first`.
pub fn histograms(name: &str, help: &str, labels: &[&str], first: f64, count: usize) -> HistogramVec {
    bucketed(name, help, labels, growing(first, 2.0, count))
}

/// Registers one histogram without labels.
pub fn histogram(name: &str, help: &str, bounds: impl IntoIterator<Item = f64>) -> Histogram {
    bucketed(name, help, &[], bounds).with_label_values(&[""; 0])
}

/// The bounds of `count` buckets, each `factor` times the last. Multiplied in turn, they have upstream's very digits.
pub fn growing(first: f64, factor: f64, count: usize) -> impl Iterator<Item = f64> {
    std::iter::successors(Some(first), move |bound| Some(bound * factor)).take(count)
}

/// Like [`histograms`], with any bounds.
pub fn bucketed(
    name: &str,
    help: &str,
    labels: &[&str],
    bounds: impl IntoIterator<Item = f64>,
) -> HistogramVec {
    registered(HistogramVec::new(HistogramOpts::new(name, help).buckets(Vec::from_iter(bounds)), labels))
}
