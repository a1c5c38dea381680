//! Upstream's metrics of slices.

use std::collections::HashMap;
use std::sync::LazyLock;

use kcm_client::metrics::{bucketed, counters, growing, histogram, registered};
use kcm_informer::{Informer, ObjectKey};
use kcm_model::Service;
use kcm_runtime::Gauges;
use parking_lot::Mutex;
use prometheus::{DEFAULT_BUCKETS, Histogram, HistogramVec, IntCounterVec, IntGauge};

const BUCKETS: usize = 15;

pub static SYNCS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counters("endpoint_slice_controller_syncs", "Syncs of Services.", &["result"]));

pub static CHANGED: LazyLock<HistogramVec> = LazyLock::new(|| {
    let name = "endpoint_slice_controller_endpointslices_changed_per_sync";
    bucketed(name, "Slices written by one sync.", &["topology", "traffic_distribution"], *DEFAULT_BUCKETS)
});

/// With buckets that double from `first` on.
pub fn doubling(name: &str, help: &str, first: f64) -> Histogram {
    histogram(name, help, growing(first, 2.0, BUCKETS))
}

pub fn of_services(services: &Informer<Service>) -> prometheus::Result<Gauges<1>> {
    let name = "endpoint_slice_controller_services_count_by_traffic_distribution";
    let services = services.clone();
    Gauges::new([(name, "Services that ask for each.")], &["traffic_distribution"], move |[gauge]| {
        for service in services.list().iter().filter(|own| !own.distribution.is_empty() && !own.wants_balance)
        {
            gauge.with_label_values(&[&service.distribution]).inc();
        }
    })
}

/// What each of the two controllers has under its own prefix.
pub struct Tally {
    pub changes: IntCounterVec,
    pub added: Histogram,
    pub removed: Histogram,
    totals: [IntGauge; 3],
    shares: Mutex<HashMap<ObjectKey, [usize; 3]>>,
}

impl Tally {
    pub fn new(prefix: &str) -> Self {
        let [added, removed] = ["added", "removed"].map(|what| {
            doubling(
                &format!("{prefix}_endpoints_{what}_per_sync"),
                &format!("Endpoints {what} by one sync."),
                2.0,
            )
        });
        let totals = [
            ("endpoints_desired", "All endpoints."),
            ("num_endpoint_slices", "All slices."),
            ("desired_endpoint_slices", "The fewest slices that would do."),
        ]
        .map(|(name, help)| registered(IntGauge::new(format!("{prefix}_{name}"), help)));
        let changes = counters(&format!("{prefix}_changes"), "Writes to EndpointSlices.", &["operation"]);
        Self { changes, added, removed, totals, shares: Mutex::default() }
    }

    /// Sets the endpoints of one owner, its slices, and the fewest that would do.
    pub fn set(&self, owner: &ObjectKey, share: [usize; 3]) {
        let mut shares = self.shares.lock();
        let earlier =
            if share == [0; 3] { shares.remove(owner) } else { shares.insert(owner.clone(), share) };
        for ((total, new), old) in self.totals.iter().zip(share).zip(earlier.unwrap_or_default()) {
            total.add(new as i64 - old as i64);
        }
    }
}
