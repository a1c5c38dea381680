//! How fast the nodes of each zone may be given a taint that evicts.

use std::collections::BTreeMap;
use std::time::Duration;

use kcm_model::Node;

use super::Settings;

const EXCLUDED: &str = "node.kubernetes.io/exclude-disruption";

/// The nodes of one zone that count towards its health.
#[derive(Clone, Copy, Default)]
pub struct Census {
    pub size: usize,
    pub unready: usize,
}

pub struct Zones(pub BTreeMap<String, Census>);

/// In upstream's spelling, which is a label of its metrics.
pub fn zone_of(node: &Node) -> String {
    let label = |name: &str| {
        let labels = &node.meta.labels;
        let older = labels.get(&format!("failure-domain.beta.kubernetes.io/{name}"));
        older.or_else(|| labels.get(&format!("topology.kubernetes.io/{name}"))).unwrap_or_default()
    };
    match (label("region"), label("zone")) {
        ("", "") => String::new(),
        (region, zone) => format!("{region}:\0:{zone}"),
    }
}

impl Zones {
    /// From each node, and whether it is ready.
    pub fn count<'a>(nodes: impl Iterator<Item = (&'a Node, bool)>) -> Self {
        let mut zones = BTreeMap::<_, Census>::new();
        for (node, is_ready) in nodes.filter(|(node, _)| node.meta.labels.get(EXCLUDED).is_none()) {
            let census = zones.entry(zone_of(node)).or_default();
            census.size += 1;
            census.unready += usize::from(!is_ready);
        }
        Self(zones)
    }

    /// Then the fault is more likely ours than theirs, and there is nowhere for pods to go.
    pub fn are_all_lost(&self) -> bool {
        !self.0.is_empty() && self.0.values().all(|zone| zone.unready == zone.size)
    }

    /// The least time between two taints in a zone, if it gets any.
    pub fn interval(&self, zone: &str, settings: &Settings) -> Option<Duration> {
        let Census { size, unready } = self.0.get(zone).copied().unwrap_or_default();
        let is_unhealthy =
            unready < size && unready > 2 && unready as f64 >= settings.unhealthy_share * size as f64;
        let rate = match is_unhealthy {
            false => settings.rate,
            true if size > settings.large_zone => settings.secondary_rate,
            true => 0.0,
        };
        Duration::try_from_secs_f64(1.0 / rate).ok()
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn settings() -> Settings {
        let [period, grace, startup_grace] = [5, 50, 60].map(Duration::from_secs);
        Settings {
            period,
            grace,
            startup_grace,
            rate: 0.1,
            secondary_rate: 0.01,
            large_zone: 50,
            unhealthy_share: 0.55,
        }
    }

    #[test]
    fn a_zone_that_is_mostly_down_slows_or_stops_and_one_that_is_all_down_does_not() {
        for (size, unready, expected) in [
            (3, 2, Some(10)),
            (5, 3, None),
            (10, 5, Some(10)),
            (50, 49, None),
            (51, 29, Some(100)),
            (9, 9, Some(10)),
        ] {
            let zones = Zones([(String::new(), Census { size, unready })].into());
            assert_eq!(
                zones.interval("", &settings()).map(|time| time.as_secs_f64().round() as u32),
                expected,
                "{unready} of {size}"
            );
            assert_eq!(zones.are_all_lost(), size == unready);
        }
    }
}
