//! HorizontalPodAutoscalers, at `autoscaling/v2`.

use compact_str::CompactString;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Conditions, Quantity};

/// A cached HorizontalPodAutoscaler.
pub type HorizontalPodAutoscaler = Document<AutoscalerView>;

/// The parsed part of a [`HorizontalPodAutoscaler`].
#[derive(Deserialize)]
pub struct AutoscalerView {
    /// `spec`
    pub spec: Spec,
    /// `status`
    #[serde(default)]
    pub status: Status,
}

impl View for AutoscalerView {
    const RESOURCE: Resource = Resource::of::<v2::HorizontalPodAutoscaler>();
}

/// What an autoscaler asks for. The server gives it no generation, so compare these to see a change.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// What is scaled.
    pub scale_target_ref: Reference,
    /// The least size; without it, 1.
    pub min_replicas: Option<u32>,
    /// The greatest size.
    pub max_replicas: u32,
    /// Each proposes a size, and the largest wins.
    #[serde(default)]
    pub metrics: Vec<Metric>,
    /// How fast the size may change.
    pub behavior: Option<Behavior>,
}

/// An object in the autoscaler's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    /// Only its group counts.
    #[serde(skip_serializing_if = "CompactString::is_empty")]
    pub api_version: CompactString,
    /// Its kind.
    pub kind: CompactString,
    /// Its name.
    pub name: CompactString,
}

/// An entry of `spec.metrics`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum Metric {
    /// What the pods use of CPU or memory.
    Resource {
        /// Which, and how much they should.
        resource: ResourceSource,
    },
    /// Likewise for one container of each.
    ContainerResource {
        /// Which, and how much it should.
        container_resource: ResourceSource,
    },
    /// A custom metric of each pod.
    Pods {
        /// Which, and what it should be.
        pods: NamedSource,
    },
    /// A custom metric of another object.
    Object {
        /// Which, and what it should be.
        object: NamedSource,
    },
    /// A metric from outside the cluster.
    External {
        /// Which, and what it should be.
        external: NamedSource,
    },
}

/// A resource and its target.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ResourceSource {
    /// For example `cpu`.
    pub name: CompactString,
    /// Empty for the whole pod.
    #[serde(default)]
    pub container: CompactString,
    /// What to aim for.
    pub target: Target,
}

/// A custom or external metric and its target.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedSource {
    /// Which metric.
    pub metric: Identifier,
    /// What an object metric is about.
    #[serde(default)]
    pub described_object: Reference,
    /// What to aim for.
    pub target: Target,
}

/// Names the series of a metric.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Identifier {
    /// The metric's name.
    pub name: String,
    /// A label selector, which the server has not checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<Value>,
}

/// What a metric should be.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    /// `Utilization`, `Value` or `AverageValue`.
    pub r#type: CompactString,
    /// In all.
    pub value: Option<Quantity>,
    /// For each pod.
    pub average_value: Option<Quantity>,
    /// In percent of the pods' requests.
    pub average_utilization: Option<u32>,
}

/// `spec.behavior`
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Behavior {
    /// For growing.
    pub scale_up: ScalingRules,
    /// For shrinking.
    pub scale_down: ScalingRules,
}

/// The limits in one direction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ScalingRules {
    /// How long earlier recommendations hold a change back.
    pub stabilization_window_seconds: Option<u32>,
    /// `Max`, `Min` or `Disabled`: which policy's change is allowed.
    pub select_policy: CompactString,
    /// Rates of change.
    pub policies: Vec<Policy>,
}

/// The most change in a period.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// `Pods` or `Percent`.
    pub r#type: CompactString,
    /// How many of those.
    pub value: u32,
    /// The period.
    pub period_seconds: u32,
}

/// What an autoscaler last saw and did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// When it last changed the size.
    pub last_scale_time: Option<Timestamp>,
    /// The size that it found.
    pub current_replicas: u32,
    /// The size that it chose.
    pub desired_replicas: u32,
    /// A reading for each entry of `spec.metrics`.
    #[serde(deserialize_with = "crate::or_default")]
    pub current_metrics: Vec<Value>,
    /// `AbleToScale`, `ScalingActive` and `ScalingLimited`.
    pub conditions: Conditions,
}
