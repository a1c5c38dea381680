//! Keeping the retain-replicas label on the targets of propagated autoscalers.

use std::fmt;

use anyhow::Context;
use kcm_client::{Client, Patch, Resource};
use kcm_common::references::resource_of;
use kcm_informer::{Cached, Change, Discovery, Factory, Index, Indexed, Meta, ObjectKey};
use kcm_model::HorizontalPodAutoscaler;
use kcm_model::autoscaler::Reference;
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, WorkKey, Writer};
use serde_json::json;

use super::{COMPONENT, await_target, warn};

const RETAIN_REPLICAS: &str = "resourcetemplate.karmada.io/retain-replicas";
/// Karmada puts one of these on what it propagates; which one depends on its version.
const PROPAGATION_LABELS: [&str; 4] = [
    "propagationpolicy.karmada.io/name",
    "clusterpropagationpolicy.karmada.io/name",
    "propagationpolicy.karmada.io/permanent-id",
    "clusterpropagationpolicy.karmada.io/permanent-id",
];

/// An object, whichever version of its API an autoscaler names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Target {
    key: ObjectKey,
    group: String,
    kind: String,
}

impl Target {
    /// `None` unless the autoscaler is propagated, so that no other ever costs an object its label.
    fn of(hpa: &HorizontalPodAutoscaler) -> Option<Self> {
        let (meta, target) = (hpa.meta(), &hpa.spec.scale_target_ref);
        PROPAGATION_LABELS.iter().any(|label| meta.labels.get(label).is_some()).then(|| Self {
            key: ObjectKey::new(&meta.key.namespace, &target.name),
            group: Resource::group_of(&target.api_version).to_owned(),
            kind: target.kind.to_string(),
        })
    }

    fn reference(&self) -> Reference {
        let api_version = format!("{}/", self.group).into();
        Reference { api_version, kind: self.kind.as_str().into(), name: self.key.name.clone() }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

impl WorkKey for Target {
    fn object(&self) -> &ObjectKey {
        &self.key
    }
}

struct ByTarget;

impl Index<HorizontalPodAutoscaler> for ByTarget {
    type Value = Target;

    fn values(hpa: &HorizontalPodAutoscaler) -> impl Iterator<Item = Target> {
        Target::of(hpa).into_iter()
    }
}

struct Labeller {
    autoscalers: Indexed<HorizontalPodAutoscaler, ByTarget>,
    discovery: Discovery,
}

/// The controller of labels.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (autoscalers, discovery) = (factory.informer::<HorizontalPodAutoscaler>()?, factory.discovery()?);
    let builder = TaskBuilder::new(&format!("{COMPONENT}-labels"), "scale ref worker", client)
        .watches(&autoscalers, |change| {
            let states = match change {
                Change::Resynced(_) => [None; 2],
                _ => [change.previous(), Some(change.object())],
            };
            states.map(|hpa| Target::of(hpa?)).into_iter().flatten()
        })
        .discovers(&discovery);
    Ok(Box::new(builder.build(Labeller { autoscalers: autoscalers.index(), discovery })))
}

impl Task for Labeller {
    type Key = Target;

    fn run(&self, target: &Target, writer: &mut Writer<'_>) -> Result<Next> {
        let resource = resource_of(&self.discovery, &target.reference());
        let youngest = self.autoscalers.get(target).into_iter().max_by_key(|hpa| hpa.meta().created);
        let Some(hpa) = youngest else {
            return match resource {
                Ok(resource) => set_label(&resource, &target.key, None, writer).map(|_| Next::Idle),
                // Its API may only be down.
                Err(error) if self.discovery.kinds().is_in_doubt(&target.reference().api_version) => {
                    Err(error)
                }
                Err(_) => Ok(Next::Idle),
            };
        };
        let exists = resource
            .and_then(|resource| set_label(&resource, &target.key, Some("true"), writer))
            .inspect_err(|error| warn(&hpa, "FailedLabelTarget", error, writer))?;
        Ok(if exists { Next::Idle } else { await_target(&hpa, writer) })
    }
}

/// Returns whether the object exists.
fn set_label(
    resource: &Resource,
    key: &ObjectKey,
    value: Option<&str>,
    writer: &mut Writer<'_>,
) -> Result<bool> {
    let Some(object) = writer.find::<Meta>(resource, key).context("cannot read the target")? else {
        return Ok(false);
    };
    if object.labels.get(RETAIN_REPLICAS) == value {
        return Ok(true);
    }
    match writer.patch(
        resource,
        key,
        &Patch::Merge(json!({"metadata": {"labels": {RETAIN_REPLICAS: value}}})),
    ) {
        Err(error) if error.proves_absent(&key.name) => Ok(false),
        outcome => outcome.map(|_| true).context("cannot label the target"),
    }
}
