//! Upstream's metrics of the ranges for nodes.

use std::sync::LazyLock;

use kcm_client::metrics::{bucketed, counters, gauges, growing};
use prometheus::{GaugeVec, HistogramVec, IntCounterVec};

use super::Pool;

const LABELS: [&str; 1] = ["clusterCIDR"];

static COUNTERS: LazyLock<[IntCounterVec; 2]> = LazyLock::new(|| {
    [
        ("node_ipam_controller_cidrset_cidrs_allocations_total", "Ranges that were given or found taken."),
        ("node_ipam_controller_cidrset_cidrs_releases_total", "Ranges that became free."),
    ]
    .map(|(name, help)| counters(name, help, &LABELS))
});
static GAUGES: LazyLock<[GaugeVec; 2]> = LazyLock::new(|| {
    [
        ("node_ipam_controller_cirdset_max_cidrs", "The number of ranges for nodes."),
        ("node_ipam_controller_cidrset_usage_cidrs", "The share of them that is taken."),
    ]
    .map(|(name, help)| gauges(name, help, &LABELS))
});
static TRIES: LazyLock<HistogramVec> = LazyLock::new(|| {
    let name = "node_ipam_controller_cidrset_allocation_tries_per_request";
    bucketed(name, "Taken ranges that were passed over to find a free one.", &LABELS, growing(1.0, 5.0, 5))
});

/// Notes that `now` ranges of a pool are taken, where `last` were at the last call.
pub fn record_use(pool: &Pool, last: &mut f64, now: f64) {
    let (label, size) = ([pool.range().to_string()], pool.last_block() as f64 + 1.0);
    let change = now - std::mem::replace(last, now);
    COUNTERS[usize::from(change < 0.0)].with_label_values(&label).inc_by(change.abs() as u64);
    for (gauge, value) in GAUGES.iter().zip([size, now / size]) {
        gauge.with_label_values(&label).set(value);
    }
}

/// Notes a search that moved the pool's cursor from `before` to `after`, which is just past the range found.
pub fn record_search(pool: &Pool, before: u128, after: u128) {
    let passed =
        if after > before { after - before - 1 } else { pool.last_block().saturating_sub(before - after) };
    TRIES.with_label_values(&[pool.range().to_string()]).observe(passed as f64);
}
