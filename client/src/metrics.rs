//! Metrics under client-go's names, in the `prometheus` crate's default registry.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts};
use reqwest::StatusCode;

const LATENCY_BUCKETS: [f64; 12] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let options = Opts::new("rest_client_requests_total", "Requests to the API server, by outcome.");
    registered(IntCounterVec::new(options, &["code", "host", "method"]))
});
static DURATION: LazyLock<HistogramVec> =
    LazyLock::new(|| latency("rest_client_request_duration_seconds", "Time to a reply, pacing included."));
static PACING: LazyLock<HistogramVec> = LazyLock::new(|| {
    latency("rest_client_rate_limiter_duration_seconds", "Time spent waiting for leave to send.")
});

/// Adds a metric to the default registry. For metrics defined in the source, whose faults are bugs.
pub fn registered<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a metric's definition is invalid");
    prometheus::register(Box::new(metric.clone())).expect("a metric is defined twice");
    metric
}

fn latency(name: &str, help: &str) -> HistogramVec {
    registered(HistogramVec::new(
        HistogramOpts::new(name, help).buckets(LATENCY_BUCKETS.into()),
        &["host", "verb"],
    ))
}

/// `waits` is the time spent on pacing and in all, for anything but a watch.
pub(crate) fn record_request(
    host: &str,
    method: &str,
    code: Option<StatusCode>,
    waits: Option<(Duration, Duration)>,
) {
    REQUESTS.with_label_values(&[code.as_ref().map_or("<error>", StatusCode::as_str), host, method]).inc();
    if let Some((pacing, whole)) = waits {
        PACING.with_label_values(&[host, method]).observe(pacing.as_secs_f64());
        DURATION.with_label_values(&[host, method]).observe(whole.as_secs_f64());
    }
}
