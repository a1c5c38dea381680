//! The cached forms of sets and Instances. They decode whatever the spec is like, so that each can still be deleted.

use kcm_client::Resource;
use kcm_informer::{Document, Labels, View};
use kcm_model::Annotated;
use serde::Deserialize;
use serde_json::Value;

use super::status::{InstanceStatus, SetStatus};
use super::{items, without_nulls};
use crate::instance_set::assistants::Assistant;

const API_VERSION: &str = "workloads.kubeblocks.io/v1";

pub type InstanceSet = Document<SetView>;
pub type Instance = Document<InstanceView>;

#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct SetView {
    pub annotations: Labels,
    pub is_delegating: bool,
    pub status: SetStatus,
}

#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct InstanceView {
    pub annotations: Labels,
    /// The kind and name of each assistant object.
    pub assistants: Vec<(&'static str, String)>,
    pub status: InstanceStatus,
}

impl View for SetView {
    const RESOURCE: Resource = Resource::new(API_VERSION, "InstanceSet", "instancesets");
}

impl View for InstanceView {
    const RESOURCE: Resource = Resource::new(API_VERSION, "Instance", "instances");
}

impl From<Value> for SetView {
    fn from(object: Value) -> Self {
        let is_delegating = object["spec"]["enableInstanceAPI"] == true;
        let (annotations, status) = common_parts(object);
        Self { annotations, is_delegating, status }
    }
}

impl From<Value> for InstanceView {
    fn from(object: Value) -> Self {
        let embedded =
            items(&object["spec"]["instanceAssistantObjects"]).iter().filter_map(Assistant::embedded_in);
        let assistants =
            embedded.map(|assistant| (assistant.kind.field, assistant.name.to_owned())).collect();
        let (annotations, status) = common_parts(object);
        Self { annotations, assistants, status }
    }
}

fn common_parts<S: Default + serde::de::DeserializeOwned>(mut object: Value) -> (Labels, S) {
    let status = object.get_mut("status").map(Value::take).map(without_nulls);
    let annotations = Annotated::deserialize(&object["metadata"]).unwrap_or_default().annotations;
    (annotations, status.and_then(|status| serde_json::from_value(status).ok()).unwrap_or_default())
}

/// The spec of either kind.
pub fn spec_of<V>(object: &Document<V>) -> anyhow::Result<Value> {
    #[derive(Deserialize)]
    struct Wire {
        #[serde(default)]
        spec: Value,
    }
    Ok(without_nulls(object.parse::<Wire>()?.spec))
}
