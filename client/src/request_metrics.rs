//! The metrics of requests, under client-go's names.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{HistogramVec, IntCounterVec};
use reqwest::StatusCode;

use crate::metrics::{bucketed, counters};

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
