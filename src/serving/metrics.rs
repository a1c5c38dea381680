//! The text of `/metrics`.

use std::sync::LazyLock;

use anyhow::Result;
use kcm_client::metrics::gauges;
use kcm_informer::CacheReport;
use prometheus::{GaugeVec, TextEncoder};

use crate::upstream;

/// Read from their sources at each scrape.
static GAUGES: LazyLock<[GaugeVec; 5]> = LazyLock::new(|| {
    [
        ("leader_election_master_status", "1 while this process holds the Lease.", &["name"][..]),
        (
            "kubernetes_build_info",
            "The release whose behaviour is followed.",
            &["git_version", "major", "minor", "kcm_version"],
        ),
        ("kcm_cache_objects", "Objects in a cache.", &["resource"]),
        ("kcm_cache_unreadable_objects", "Objects whose newest state could not be decoded.", &["resource"]),
        (
            "kcm_cache_lag_seconds",
            "The age of our oldest create or update that a cache does not show.",
            &["resource"],
        ),
    ]
    .map(|(name, help, labels)| gauges(name, help, labels))
});

/// `lease` is the Lease's name, and whether we hold it.
pub(super) fn render(
    lease: Option<(&str, bool)>,
    caches: &[CacheReport],
    disabled: &[String],
) -> Result<String> {
    let [leading, build, objects, unreadable, lag] = &*GAUGES;
    if let Some((name, is_held)) = lease {
        leading.with_label_values(&[name]).set(u8::from(is_held).into());
    }
    let [major, minor] = upstream::RELEASE;
    build.with_label_values(&[upstream::VERSION, major, minor, env!("CARGO_PKG_VERSION")]).set(1.0);
    // Kinds come and go.
    [objects, unreadable, lag].into_iter().for_each(GaugeVec::reset);
    for cache in caches {
        objects.with_label_values(&[&cache.name]).set(cache.objects as f64);
        unreadable.with_label_values(&[&cache.name]).set(cache.unreadable as f64);
        lag.with_label_values(&[&cache.name]).set(cache.lag.as_secs_f64());
    }
    let mut families = prometheus::gather();
    families.retain(|family| !disabled.iter().any(|disabled| disabled == family.name()));
    Ok(TextEncoder::new()
        .encode_to_string(&families)?
        .lines()
        .map(|line| with_go_bound(line) + "\n")
        .collect())
}

/// A bucket's bound is a label, so queries match it as text. Go gives small and large ones an exponent.
fn with_go_bound(line: &str) -> String {
    let respelled = || {
        let (start, rest) = line.rsplit_once(",le=\"")?;
        let (bound, end) = rest.split_once('"')?;
        let scientific = format!("{:e}", bound.parse::<f64>().ok()?);
        let (digits, exponent) = scientific.split_once('e')?;
        let exponent = exponent.parse().ok().filter(|exponent: &i32| !(-4..6).contains(exponent))?;
        Some(format!("{start},le=\"{digits}e{exponent:+03}\"{end}"))
    };
    respelled().unwrap_or_else(|| line.to_owned())
}
