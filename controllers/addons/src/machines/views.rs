//! The cached forms. The server checks nothing of these kinds, so each is read leniently and carries its flaw.

use std::fmt;

use kcm_client::Resource;
use kcm_common::rollout::Bounds;
use kcm_informer::{Document, Labels, Meta, View};
use kcm_model::deployment::RollingUpdate;
use kcm_model::{Annotated, Portion, Selecting, Selector};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::template::Template;

const API_VERSION: &str = "cluster.k8s.io/v1alpha1";
const ROLLING_UPDATE: &str = "RollingUpdate";

pub(super) type MachineDeployment = Document<OwnerView<DeploymentSpec>>;
pub(super) type MachineSet = Document<OwnerView<SetSpec>>;
pub(super) type Machine = Document<MachineView>;

/// Why an object is left alone. It never quotes the object, which may hold credentials.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Flaw {
    EmptySelector,
    Invalid(&'static str),
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EmptySelector => f.write_str("spec.selector is empty"),
            Self::Invalid(field) => write!(f, "spec.{field} is missing or invalid"),
        }
    }
}

impl std::error::Error for Flaw {}

/// A field of a spec, named by a path with dots. Null counts as absent.
pub(super) fn field<'a, T: Deserialize<'a>>(spec: &'a Value, path: &'static str) -> Result<Option<T>, Flaw> {
    let mut steps = path.split('.');
    let found =
        steps.try_fold(spec, |parent, key| (parent.is_object() || parent.is_null()).then(|| &parent[key]));
    found.and_then(|found| Option::deserialize(found).ok()).ok_or(Flaw::Invalid(path))
}

/// A count in which less than nothing means nothing.
fn floored(spec: &Value, path: &'static str) -> Result<Option<u32>, Flaw> {
    Ok(field::<i32>(spec, path)?.map(|count| count.max(0).unsigned_abs()))
}

/// The counters of both kinds of owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub observed_generation: i64,
    pub replicas: u32,
    pub fully_labeled_replicas: u32,
    pub updated_replicas: u32,
    pub ready_replicas: u32,
    pub available_replicas: u32,
    pub unavailable_replicas: u32,
}

/// A MachineDeployment or a MachineSet.
#[derive(Deserialize)]
#[serde(from = "Value", bound = "S: Spec")]
pub(super) struct OwnerView<S> {
    pub annotations: Labels,
    /// That of a flawed object selects nothing.
    selector: Selector,
    pub spec: Result<S, Flaw>,
    pub status: Status,
}

pub(super) trait Spec: Sized {
    fn read(spec: &Value, template: Template) -> Result<Self, Flaw>;
}

impl<S: Spec> From<Value> for OwnerView<S> {
    fn from(object: Value) -> Self {
        let read = |spec: &Value| {
            let (selector, template) =
                (field::<Selector>(spec, "selector")?.unwrap_or_default(), Template::read(spec)?);
            // A list would be read as a selector too.
            field::<Labels>(spec, "selector.matchLabels")?;
            if selector == Selector::default() {
                return Err(Flaw::EmptySelector);
            }
            if selector.validate().is_err() || !selector.matches(&template.labels) {
                return Err(Flaw::Invalid("selector, which must match the template's labels,"));
            }
            Ok((selector, S::read(spec, template)?))
        };
        let (selector, spec) = match read(&object["spec"]) {
            Ok((selector, spec)) => (selector, Ok(spec)),
            Err(flaw) => (Selector::nothing(), Err(flaw)),
        };
        let Annotated { annotations } = Annotated::deserialize(&object["metadata"]).unwrap_or_default();
        Self {
            annotations,
            selector,
            spec,
            status: Status::deserialize(&object["status"]).unwrap_or_default(),
        }
    }
}

impl<S> Selecting for OwnerView<S> {
    fn selector(&self) -> &Selector {
        &self.selector
    }
}

pub(super) struct DeploymentSpec {
    pub template: Template,
    pub bounds: Bounds,
    /// Whether the strategy is the only one that there is.
    pub rolls: bool,
    pub paused: bool,
    pub min_ready_seconds: u32,
    pub history_limit: u32,
    /// A merge patch of the spec that stores the defaults which it lacks.
    pub defaults: Value,
}

impl View for OwnerView<DeploymentSpec> {
    const RESOURCE: Resource = Resource::new(API_VERSION, "MachineDeployment", "machinedeployments");
}

impl Spec for DeploymentSpec {
    fn read(spec: &Value, template: Template) -> Result<Self, Flaw> {
        let rolls = field::<&str>(spec, "strategy.type")?
            .is_none_or(|name| name.is_empty() || name == ROLLING_UPDATE);
        let portion = |path, default| {
            Ok(match field(spec, path)?.unwrap_or(Portion::Count(default)) {
                Portion::Percent(text) if !text.ends_with('%') => Portion::Percent(text + "%"),
                portion => portion,
            })
        };
        let update = RollingUpdate {
            max_surge: portion("strategy.rollingUpdate.maxSurge", 1)?,
            max_unavailable: portion("strategy.rollingUpdate.maxUnavailable", 0)?,
        };
        let replicas = field(spec, "replicas")?.unwrap_or(1);
        let bounds = if rolls { Bounds::rolling(replicas, &update) } else { Ok(Bounds::exact(replicas)) };
        let mut defaults = json!({"replicas": 1, "minReadySeconds": 0, "revisionHistoryLimit": 1, "progressDeadlineSeconds": 600});
        if rolls {
            defaults["strategy"] =
                json!({"type": ROLLING_UPDATE, "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
        }
        keep_absent(&mut defaults, spec);
        Ok(Self {
            template,
            bounds: bounds.map_err(|_| Flaw::Invalid("strategy.rollingUpdate"))?,
            rolls,
            paused: field(spec, "paused")?.unwrap_or_default(),
            min_ready_seconds: floored(spec, "minReadySeconds")?.unwrap_or(0),
            history_limit: floored(spec, "revisionHistoryLimit")?.unwrap_or(1),
            defaults,
        })
    }
}

fn keep_absent(defaults: &mut Value, given: &Value) {
    if let Value::Object(fields) = defaults {
        fields.retain(|name, default| {
            keep_absent(default, &given[name]);
            default.as_object().map_or(given[name].is_null(), |inner| !inner.is_empty())
        });
    }
}

pub(super) struct SetSpec {
    pub template: Template,
    pub replicas: u32,
    pub min_ready_seconds: u32,
    pub delete_policy: String,
}

impl View for OwnerView<SetSpec> {
    const RESOURCE: Resource = Resource::new(API_VERSION, "MachineSet", "machinesets");
}

impl Spec for SetSpec {
    fn read(spec: &Value, template: Template) -> Result<Self, Flaw> {
        Ok(Self {
            template,
            replicas: field(spec, "replicas")?.ok_or(Flaw::Invalid("replicas"))?,
            min_ready_seconds: floored(spec, "minReadySeconds")?.unwrap_or(0),
            delete_policy: field(spec, "deletePolicy")?.unwrap_or_default(),
        })
    }
}

#[derive(Deserialize)]
#[serde(from = "Value")]
pub(super) struct MachineView {
    /// Whether someone has asked that it be deleted first.
    pub is_marked: bool,
    pub has_error: bool,
    pub node: Option<String>,
}

impl From<Value> for MachineView {
    fn from(machine: Value) -> Self {
        let (mark, status) =
            (&machine["metadata"]["annotations"]["cluster.k8s.io/delete-machine"], &machine["status"]);
        Self {
            is_marked: mark.as_str().is_some_and(|mark| !mark.is_empty()),
            has_error: ["errorReason", "errorMessage"].iter().any(|field| !status[field].is_null()),
            node: status["nodeRef"]["name"].as_str().map(str::to_owned),
        }
    }
}

impl View for MachineView {
    const RESOURCE: Resource = Resource::new(API_VERSION, "Machine", "machines");

    fn is_dormant(&self, _: &Meta) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<S: Spec>(mut spec: Value) -> Result<S, Flaw> {
        spec["template"] = json!({"metadata": {"labels": {"app": "w"}}});
        if spec["selector"].is_null() {
            spec["selector"] = json!({"matchLabels": {"app": "w"}});
        }
        OwnerView::from(json!({"spec": spec})).spec
    }

    #[test]
    fn any_text_is_a_percentage_and_there_is_always_room() {
        for (replicas, surge, unavailable, expected) in [
            (3, json!(null), json!(null), Some([4, 3])),
            (10, json!("25%"), json!("25%"), Some([13, 8])),
            (2, json!(0), json!("10%"), Some([2, 1])),
            (10, json!("20"), json!(0), Some([12, 10])),
            (10, json!(-1), json!(0), None),
            (10, json!("many"), json!(0), None),
            (-1, json!(1), json!(0), None),
        ] {
            let spec = json!({"replicas": replicas, "strategy": {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}});
            let bounds =
                read::<DeploymentSpec>(spec.clone()).ok().map(|spec| [spec.bounds.most, spec.bounds.fewest]);
            assert_eq!(bounds, expected, "{spec}");
        }
    }

    #[test]
    fn no_size_is_assumed_for_a_set() {
        for spec in [
            json!({}),
            json!({"replicas": -1}),
            json!({"replicas": "3"}),
            json!({"replicas": 1, "selector": {"matchLabels": {"app": "x"}}}),
        ] {
            assert!(matches!(read::<SetSpec>(spec.clone()), Err(Flaw::Invalid(_))), "{spec}");
        }
        assert!(matches!(read::<SetSpec>(json!({"replicas": 1, "selector": {}})), Err(Flaw::EmptySelector)));
    }
}
