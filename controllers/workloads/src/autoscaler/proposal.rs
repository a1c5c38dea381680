//! What one entry of `spec.metrics` proposes, and how its reading appears in the status.

use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kcm_model::autoscaler::{Identifier, Metric, NamedSource, ResourceSource};
use kcm_model::{Pod, Quantity, Selector};
use kcm_runtime::Scale;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Settings;
use super::sizing::{Aim, Estimate};
use super::sources::Sources;

pub(super) struct Proposal {
    pub replicas: u32,
    /// The metric, in words.
    pub basis: String,
    /// Its entry of `status.currentMetrics`.
    pub reading: Value,
}

/// The target of an autoscaler, as it is now.
pub(super) struct Subject<'a, 'w> {
    pub settings: &'a Settings,
    pub sources: Sources<'a, 'w>,
    pub scale: &'a Scale,
    pub selector: &'a Selector,
    pub pods: &'a [Arc<Pod>],
}

/// A metric's type, and what Events call it when it fails.
pub(super) fn names_of(metric: &Metric) -> (&'static str, String) {
    match metric {
        Metric::Resource { resource } => ("Resource", format!("{} resource", resource.name)),
        Metric::ContainerResource { container_resource } => {
            ("ContainerResource", format!("{} container", container_resource.container))
        }
        Metric::Pods { .. } => ("Pods", "pods".to_owned()),
        Metric::Object { .. } => ("Object", "object".to_owned()),
        Metric::External { external } => ("External", format!("{} external", external.metric.name)),
    }
}

impl Subject<'_, '_> {
    pub fn propose(&self, metric: &Metric) -> Result<Proposal> {
        let (field, Proposal { replicas, basis, reading }) = match metric {
            Metric::Resource { resource } => ("resource", self.by_resource(resource)?),
            Metric::ContainerResource { container_resource } => {
                ("containerResource", self.by_resource(container_resource)?)
            }
            Metric::Pods { pods } => ("pods", self.by_pods(pods)?),
            Metric::Object { object } => ("object", self.by_object(object)?),
            Metric::External { external } => ("external", self.by_external(external)?),
        };
        Ok(Proposal { replicas, basis, reading: json!({"type": names_of(metric).0, field: reading}) })
    }

    fn by_resource(&self, ResourceSource { name, container, target }: &ResourceSource) -> Result<Proposal> {
        let request_of = |pod: &Pod| request(pod, name, container);
        let scope = if container.is_empty() { "" } else { " container" };
        let (aim, measure, basis) = match (target.average_value, target.average_utilization) {
            (Some(amount), _) => (Aim::Amount(amount.millis()), "usage", format!("{name} resource")),
            (None, percent) => {
                let percent = percent.context("invalid resource metric source: neither an average utilization target nor an average value (usage) target was set")?;
                (
                    Aim::Share(percent, &request_of),
                    "utilization",
                    format!("{name}{scope} resource utilization (percentage of request)"),
                )
            }
        };
        let samples = self
            .sources
            .of_resource(name, container, self.selector)
            .with_context(|| format!("unable to get metrics for resource {name}"));
        let estimate = samples.and_then(|samples| {
            self.settings.size_by_pods(self.scale.wanted, self.pods, &samples, aim, Timestamp::now())
        });
        let Estimate { replicas, average, utilization } =
            estimate.with_context(|| format!("failed to get {name} {measure}"))?;

        let average = Quantity::from_millis(average);
        let mut reading = json!({"name": name, "current": {"averageValue": if name == "memory" { average.in_binary() } else { average }}});
        utilization.into_iter().for_each(|percent| reading["current"]["averageUtilization"] = percent.into());
        if !container.is_empty() {
            reading["container"] = container.as_str().into();
        }
        Ok(Proposal { replicas, basis, reading })
    }

    fn by_pods(&self, NamedSource { metric, target, .. }: &NamedSource) -> Result<Proposal> {
        let (name, aim) = (&metric.name, Aim::Amount(target.average_value.unwrap_or_default().millis()));
        let samples = self
            .sources
            .of_pods(name, &series(metric)?.unwrap_or_default(), self.selector)
            .with_context(|| format!("unable to get metric {name}"))?;
        let Estimate { replicas, average, .. } =
            self.settings.size_by_pods(self.scale.wanted, self.pods, &samples, aim, Timestamp::now())?;
        Ok(Proposal {
            replicas,
            basis: format!("pods metric {name}"),
            reading: reading(metric, "averageValue", average),
        })
    }

    fn by_object(
        &self,
        NamedSource { metric, described_object: object, target }: &NamedSource,
    ) -> Result<Proposal> {
        let (name, series, namespace) = (&metric.name, series(metric)?, self.sources.namespace);
        let read = || {
            let total = self.sources.of_object(name, &series.clone().unwrap_or_default(), object);
            total.map_err(|error| {
                anyhow::anyhow!(
                    "unable to get metric {name}: {} on {namespace} {}/{error:#}",
                    object.kind,
                    object.name
                )
            })
        };
        let mut proposal = match (target.r#type.as_str(), target.value, target.average_value) {
            ("Value", Some(target), _) => {
                self.by_total(metric, read()?, target, format!("{} metric {name}", object.kind))?
            }
            ("AverageValue", _, Some(target)) => {
                self.by_share(metric, read()?, target, external_basis(name, series.as_ref()))?
            }
            _ => anyhow::bail!(
                "invalid object metric source: neither a value target nor an average value target was set"
            ),
        };
        proposal.reading["describedObject"] = json!(object);
        Ok(proposal)
    }

    fn by_external(&self, NamedSource { metric, target, .. }: &NamedSource) -> Result<Proposal> {
        let (name, series, namespace) = (&metric.name, series(metric)?, self.sources.namespace);
        let total = self.sources.of_external(name, &series.clone().unwrap_or_default());
        let total = total.with_context(|| {
            format!("unable to get external metric {namespace}/{name}/{}", in_go_notation(series.as_ref()))
        })?;
        match (target.average_value, target.value) {
            (Some(target), _) => self.by_share(metric, total, target, external_basis(name, series.as_ref())),
            (None, Some(target)) => {
                self.by_total(metric, total, target, external_basis(name, series.as_ref()))
            }
            (None, None) => anyhow::bail!(
                "invalid external metric source: neither a value target nor an average value target was set"
            ),
        }
    }

    fn by_total(&self, metric: &Identifier, total: i64, target: Quantity, basis: String) -> Result<Proposal> {
        let replicas = self.settings.size_by_total(self.scale.wanted, self.pods, total, target.millis())?;
        Ok(Proposal { replicas, basis, reading: reading(metric, "value", total) })
    }

    fn by_share(&self, metric: &Identifier, total: i64, target: Quantity, basis: String) -> Result<Proposal> {
        let Estimate { replicas, average, .. } =
            self.settings.size_by_share(self.scale.actual, total, target.millis())?;
        Ok(Proposal { replicas, basis, reading: reading(metric, "averageValue", average) })
    }
}

fn reading(metric: &Identifier, field: &str, millis: i64) -> Value {
    json!({"metric": metric, "current": {field: Quantity::from_millis(millis)}})
}

/// The selector of a metric's series.
fn series(metric: &Identifier) -> Result<Option<Selector>> {
    let selector = metric.selector.as_ref().map(Selector::deserialize).transpose()?;
    selector.iter().try_for_each(Selector::validate)?;
    Ok(selector)
}

fn in_go_notation(series: Option<&Selector>) -> String {
    series.map_or("nil".to_owned(), Selector::in_go_notation)
}

fn external_basis(name: &str, series: Option<&Selector>) -> String {
    format!("external metric {name}({})", in_go_notation(series))
}

/// What a pod requests, or one container of it.
fn request(pod: &Pod, resource: &str, container: &str) -> Result<i64> {
    let name = &pod.meta.key.name;
    if container.is_empty() && pod.container_requests.are_overridden() {
        let amount = pod.footprint.requests.find(resource);
        return Ok(amount
            .with_context(|| format!("missing pod-level request for {resource} in Pod {name}"))?
            .millis());
    }
    let mut requests = pod
        .container_requests
        .by_container(resource)
        .into_iter()
        .filter(|(own, _)| container.is_empty() || own == container);
    requests.try_fold(0i64, |sum, (container, amount)| {
        Ok(sum.saturating_add(
            amount
                .with_context(|| {
                    format!("missing request for {resource} in container {container} of Pod {name}")
                })?
                .millis(),
        ))
    })
}
