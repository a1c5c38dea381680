//! Metrics under client-go's names, in the `prometheus` crate's default registry.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, Opts};
use reqwest::StatusCode;

const NO_CODE: &str = "<error>";
const LATENCY_BUCKETS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
const SIZE_BUCKETS: [u32; 11] =
    [64, 256, 512, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters(
        "rest_client_requests_total",
        "Requests to the API server, by outcome.",
        &["code", "host", "method"],
    )
});
static RETRIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("rest_client_request_retries_total", "Repeated requests, by outcome.", &["code", "host", "verb"])
});
static LATENCIES: LazyLock<[HistogramVec; 2]> = LazyLock::new(|| {
    [
        ("rest_client_rate_limiter_duration_seconds", "Time spent waiting for leave to send."),
        ("rest_client_request_duration_seconds", "Time to a reply, pacing included."),
    ]
    .map(|(name, help)| bucketed(name, help, &["host", "verb"], LATENCY_BUCKETS))
});
static SIZES: LazyLock<[HistogramVec; 2]> = LazyLock::new(|| {
    [
        ("rest_client_request_size_bytes", "The bodies of successful single requests."),
        ("rest_client_response_size_bytes", "The bodies of their replies."),
    ]
    .map(|(name, help)| bucketed(name, help, &["host", "verb"], SIZE_BUCKETS.map(f64::from)))
});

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

/// Registers a family of histograms with `count` buckets, whose bounds double from `first`.
pub fn histograms(name: &str, help: &str, labels: &[&str], first: f64, count: usize) -> HistogramVec {
    bucketed(name, help, labels, growing(first, 2.0, count))
}

/// Registers one histogram without labels.
pub fn histogram(name: &str, help: &str, bounds: impl IntoIterator<Item = f64>) -> Histogram {
    bucketed(name, help, &[], bounds).with_label_values(&[""; 0])
}

/// The bounds of `count` buckets, each `factor` times the last.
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

/// `waits` is the time spent on pacing and in all, for anything but a watch.
pub(crate) fn record_request(
    host: &str,
    method: &str,
    code: Option<StatusCode>,
    waits: Option<[Duration; 2]>,
) {
    REQUESTS.with_label_values(&[code.as_ref().map_or(NO_CODE, StatusCode::as_str), host, method]).inc();
    for (family, wait) in LATENCIES.iter().zip(waits.into_iter().flatten()) {
        family.with_label_values(&[host, method]).observe(wait.as_secs_f64());
    }
}

pub(crate) fn record_retry(host: &str, method: &str, code: Option<i32>) {
    let code = code.map_or(NO_CODE.to_owned(), |code| code.to_string());
    RETRIES.with_label_values(&[&code, host, method]).inc();
}

/// `sizes` are those of the request's body and the reply's.
pub(crate) fn record_sizes(host: &str, method: &str, sizes: [usize; 2]) {
    for (family, size) in SIZES.iter().zip(sizes) {
        family.with_label_values(&[host, method]).observe(size as f64);
    }
}
