//! Upstream's metrics of node health.

use std::sync::LazyLock;

use kcm_client::metrics::{counters, gauges, growing, histogram};
use prometheus::{GaugeVec, Histogram, IntCounterVec};

use super::zones::Zones;

pub static EVICTIONS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("node_collector_evictions_total", "Nodes that were given a taint that evicts.", &["zone"])
});

pub static PASS_DURATION: LazyLock<Histogram> = LazyLock::new(|| {
    histogram(
        "node_collector_update_all_nodes_health_duration_seconds",
        "One look at all nodes.",
        growing(0.01, 4.0, 8),
    )
});

pub static NODE_DURATION: LazyLock<Histogram> = LazyLock::new(|| {
    histogram(
        "node_collector_update_node_health_duration_seconds",
        "One look at one node.",
        growing(0.001, 4.0, 8),
    )
});

static GAUGES: LazyLock<[GaugeVec; 3]> = LazyLock::new(|| {
    [
        ("node_collector_zone_size", "Nodes in a zone."),
        ("node_collector_unhealthy_nodes_in_zone", "Those that are not ready."),
        ("node_collector_zone_health", "The percentage that are."),
    ]
    .map(|(name, help)| gauges(name, help, &["zone"]))
});

/// `earlier` are the zones of the last call. One that has lost its last node is left empty and healthy.
pub fn record<'a>(zones: &'a Zones, earlier: impl Iterator<Item = &'a String>) {
    for zone in zones.0.keys().chain(earlier) {
        let census = zones.0.get(zone).copied().unwrap_or_default();
        let health = 100.0 - 100.0 * census.unready as f64 / census.size.max(1) as f64;
        for (gauge, value) in GAUGES.iter().zip([census.size as f64, census.unready as f64, health]) {
            gauge.with_label_values(&[zone]).set(value);
        }
        EVICTIONS.with_label_values(&[zone]);
    }
}
