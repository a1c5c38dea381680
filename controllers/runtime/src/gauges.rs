//! Gauges that are read from the caches at each scrape, so that no series outlives its object.

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts};

/// Families of gauges that share their label names.
pub struct Gauges<const N: usize> {
    families: [Opts; N],
    labels: &'static [&'static str],
    descriptions: Vec<Desc>,
    fill: Fill<N>,
}

type Fill<const N: usize> = Box<dyn Fn(&[GaugeVec; N]) + Send + Sync>;

impl<const N: usize> Gauges<N> {
    /// `families` has a name and a help text for each. At each scrape, `fill` gets them empty and in that order.
    pub fn new(
        families: [(&str, &str); N],
        labels: &'static [&'static str],
        fill: impl Fn(&[GaugeVec; N]) + Send + Sync + 'static,
    ) -> prometheus::Result<Self> {
        let (families, mut descriptions) = (families.map(|(name, help)| Opts::new(name, help)), Vec::new());
        for family in &families {
            descriptions.extend(GaugeVec::new(family.clone(), labels)?.desc().into_iter().cloned());
        }
        Ok(Self { families, labels, descriptions, fill: Box::new(fill) })
    }
}

impl<const N: usize> Collector for Gauges<N> {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let empty = |family| GaugeVec::new(family, self.labels).expect("checked when it was defined");
        let gauges = self.families.clone().map(empty);
        (self.fill)(&gauges);
        gauges.iter().flat_map(GaugeVec::collect).collect()
    }
}
