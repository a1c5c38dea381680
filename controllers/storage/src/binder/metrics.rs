//! Upstream's metrics of claims and volumes.

use std::sync::LazyLock;

use kcm_client::metrics::registered;
use kcm_informer::{Cached, Informer};
use kcm_model::PersistentVolumeClaim as Claim;
use kcm_model::storage::PersistentVolume;
use kcm_runtime::Gauges;
use prometheus::{IntCounter, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::operations::UNKNOWN_PLUGIN;

pub static RETROACTIVE: LazyLock<[IntCounter; 2]> = LazyLock::new(|| {
    [
        ("retroactive_storageclass_total", "Attempts to give a claim the default class."),
        ("retroactive_storageclass_errors_total", "Those that failed."),
    ]
    .map(|(name, help)| registered(IntCounter::new(name, help)))
});

pub fn of_claims(claims: &Informer<Claim>) -> Result<Gauges<2>> {
    LazyLock::force(&RETROACTIVE);
    let families = [
        ("pv_collector_bound_pvc_count", "Claims that are bound."),
        ("pv_collector_unbound_pvc_count", "Claims that are not."),
    ];
    let claims = claims.clone();
    Gauges::new(families, &["namespace", "storage_class", "volume_attributes_class"], move |gauges| {
        for claim in claims.list() {
            let attribute_class = claim.attribute_classes.first().map_or("", |name| name);
            gauges[usize::from(claim.phase != "Bound")]
                .with_label_values(&[&claim.meta().key.namespace, &*claim.class, attribute_class])
                .inc();
        }
    })
}

pub fn of_volumes(volumes: &Informer<PersistentVolume>) -> Result<Gauges<2>> {
    let families = [
        ("pv_collector_bound_pv_count", "Volumes that are bound."),
        ("pv_collector_unbound_pv_count", "Volumes that are not."),
    ];
    let volumes = volumes.clone();
    Gauges::new(families, &["storage_class"], move |gauges| {
        volumes.list().iter().for_each(|volume| {
            gauges[usize::from(volume.phase != "Bound")].with_label_values(&[&volume.class]).inc()
        });
    })
}

pub fn of_plugins(volumes: &Informer<PersistentVolume>) -> Result<Gauges<1>> {
    let volumes = volumes.clone();
    Gauges::new(
        [("pv_collector_total_pv_count", "All volumes.")],
        &["plugin_name", "volume_mode"],
        move |[gauge]| {
            for volume in volumes.list() {
                gauge.with_label_values(&[plugin_label(&volume), &volume.mode]).inc();
            }
        },
    )
}

/// Upstream's binder knows only the plugins that can recycle or provision.
fn plugin_label(volume: &PersistentVolume) -> &'static str {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Source {
        spec: Option<Box<Source>>,
        nfs: Option<IgnoredAny>,
        host_path: Option<IgnoredAny>,
    }
    match volume.parse::<Source>().ok().and_then(|volume| volume.spec).as_deref() {
        Some(Source { nfs: Some(_), .. }) => "kubernetes.io/nfs",
        Some(Source { host_path: Some(_), .. }) => "kubernetes.io/host-path",
        _ => UNKNOWN_PLUGIN,
    }
}
