//! Reads the three metrics APIs. Amounts are in thousandths.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kcm_client::Path;
use kcm_common::references::resource_of;
use kcm_informer::Discovery;
use kcm_model::autoscaler::Reference;
use kcm_model::{Quantity, Selector, go_duration};
use kcm_runtime::Writer;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::sizing::Sample;

const CUSTOM_GROUP: &str = "custom.metrics.k8s.io";

/// The metrics of one namespace.
pub(super) struct Sources<'a, 'w> {
    pub writer: &'a Writer<'w>,
    pub discovery: &'a Discovery,
    pub namespace: &'a str,
}

#[derive(Deserialize)]
struct List<T> {
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct PodUse {
    metadata: Named,
    timestamp: Option<Timestamp>,
    #[serde(default)]
    window: String,
    containers: Option<Vec<ContainerUse>>,
}

#[derive(Deserialize)]
struct ContainerUse {
    name: String,
    usage: Option<HashMap<String, Quantity>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reading {
    #[serde(default)]
    described_object: Named,
    value: Quantity,
}

impl Sources<'_, '_> {
    /// By pod. `container` may be empty. A pod of which only some containers report has no sample.
    pub fn of_resource(
        &self,
        resource: &str,
        container: &str,
        pods: &Selector,
    ) -> Result<HashMap<String, Sample>> {
        let items: Vec<PodUse> = self.list(
            "resource",
            Ok(self.path("metrics.k8s.io", "v1beta1", &["pods"])),
            &[("labelSelector", pods)],
        )?;
        let sample = |PodUse { metadata, timestamp, window, containers }| {
            let containers =
                containers?.into_iter().filter(|own| container.is_empty() || own.name == container);
            let amounts: Vec<_> =
                containers.map(|own| Some(own.usage?.get(resource)?.millis())).collect::<Option<_>>()?;
            let since = || timestamp?.checked_sub(go_duration(&window).unwrap_or_default()).ok();
            let since = (resource == "cpu").then(|| since().unwrap_or_default());
            Some((metadata.name, Sample { value: amounts.into_iter().reduce(i64::saturating_add)?, since }))
        };
        Ok(items.into_iter().filter_map(sample).collect())
    }

    /// By pod.
    pub fn of_pods(
        &self,
        metric: &str,
        series: &Selector,
        pods: &Selector,
    ) -> Result<HashMap<String, Sample>> {
        let query = [("labelSelector", pods), ("metricLabelSelector", series)];
        let items: Vec<Reading> = self.list("custom", self.custom_path(&["pods", "*", metric]), &query)?;
        Ok(items
            .into_iter()
            .map(|item| (item.described_object.name, Sample { value: item.value.millis(), since: None }))
            .collect())
    }

    /// Whichever namespace `object` may name, an autoscaler only learns about its own.
    pub fn of_object(&self, metric: &str, series: &Selector, object: &Reference) -> Result<i64> {
        let path = match (object.kind.as_str(), object.api_version.contains('/')) {
            ("Namespace", false) => self.custom_path(&["metrics", metric]),
            _ => resource_of(self.discovery, object)
                .and_then(|resource| self.custom_path(&[&resource.to_string(), &object.name, metric])),
        };
        match &self.list::<Reading>("custom", path, &[("metricLabelSelector", series)])?[..] {
            [only] => Ok(only.value.millis()),
            all => anyhow::bail!(
                "the custom metrics API server returned {} results when we asked for exactly one",
                all.len()
            ),
        }
    }

    /// The sum of all series.
    pub fn of_external(&self, metric: &str, series: &Selector) -> Result<i64> {
        // The name takes the place of a resource, which upstream's client puts in lower case.
        let path = self.path("external.metrics.k8s.io", "v1beta1", &[&metric.to_lowercase()]);
        let items: Vec<Reading> = self.list("external", Ok(path), &[("labelSelector", series)])?;
        Ok(items.iter().map(|item| item.value.millis()).fold(0, i64::saturating_add))
    }

    fn path(&self, group: &str, version: &str, rest: &[&str]) -> Path {
        [group, version, "namespaces", self.namespace]
            .iter()
            .chain(rest)
            .fold(Path::root("apis"), |path, segment| path.join(segment))
    }

    fn custom_path(&self, rest: &[&str]) -> Result<Path> {
        let catalog = &self.discovery.kinds().catalog;
        let offered =
            ["v1beta2", "v1beta1"].into_iter().map(|version| (version, format!("{CUSTOM_GROUP}/{version}")));
        let best = offered
            .filter(|(_, api)| catalog.mentions(api))
            .min_by_key(|(_, api)| catalog.stale().contains(api));
        let (version, _) =
            best.with_context(|| format!("no custom metrics API ({CUSTOM_GROUP}) registered"))?;
        Ok(self.path(CUSTOM_GROUP, version, rest))
    }

    fn list<T: DeserializeOwned>(
        &self,
        api: &str,
        path: Result<Path>,
        selectors: &[(&'static str, &Selector)],
    ) -> Result<Vec<T>> {
        let texts: Vec<_> = selectors.iter().map(|(name, selector)| (*name, selector.to_string())).collect();
        let query: Vec<_> = texts
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| (*name, text.as_str()))
            .collect();
        let list = path.and_then(|path| Ok(self.writer.read(path, &query)?.json::<List<T>>()?));
        let items = list
            .with_context(|| format!("unable to fetch metrics from {api} metrics API"))?
            .items
            .unwrap_or_default();
        ensure!(!items.is_empty(), "no metrics returned from {api} metrics API");
        Ok(items)
    }
}
