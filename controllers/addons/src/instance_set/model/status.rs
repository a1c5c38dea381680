//! The statuses of sets and Instances. Like the original's, they leave out what is zero.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kcm_model::{Condition, Conditions};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::name::Name;
use super::spec::Ordinals;
use super::{Texts, packed};

pub const READY: &str = "InstanceReady";
pub const AVAILABLE: &str = "InstanceAvailable";
pub const FAILURE: &str = "InstanceFailure";
pub const RESTRICTED: &str = "InstanceUpdateRestricted";

const PACKED: &str = "zstd";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetStatus {
    pub observed_generation: i64,
    #[serde(flatten)]
    pub counters: Counters,
    pub init_replicas: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub current_revision: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub update_revision: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub current_revisions: Revisions,
    #[serde(skip_serializing_if = "is_zero")]
    pub update_revisions: Revisions,
    #[serde(skip_serializing_if = "is_zero")]
    pub deferred_updated_revisions: Revisions,
    #[serde(skip_serializing_if = "is_zero")]
    pub assigned_ordinals: BTreeMap<String, Ordinals>,
    #[serde(skip_serializing_if = "is_zero")]
    pub templates_status: Vec<TemplateStatus>,
    #[serde(skip_serializing_if = "is_zero")]
    pub instance_status: Vec<Entry>,
    #[serde(skip_serializing_if = "is_zero", serialize_with = "with_messages")]
    pub conditions: Conditions,
    #[serde(flatten)]
    pub others: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counters {
    pub replicas: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub ready_replicas: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub available_replicas: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub current_replicas: u32,
    #[serde(skip_serializing_if = "is_zero")]
    pub updated_replicas: u32,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct TemplateStatus {
    pub name: String,
    #[serde(flatten)]
    pub counters: Counters,
}

/// What a set says of one name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub pod_name: Name,
    pub desired_state: Desired,
    #[serde(skip_serializing_if = "is_zero")]
    pub template_name: Option<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub failed: bool,
    #[serde(flatten)]
    pub pod: PodStatus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum Desired {
    #[default]
    Active,
    Offline,
    Released,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum Presence {
    Present,
    Terminating,
    #[default]
    Absent,
}

/// What both kinds say of a pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub current_state: Presence,
    #[serde(skip_serializing_if = "is_zero")]
    pub current_revision: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub update_revision: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub up_to_date: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub ready: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub available: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub role: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub configs: Vec<ConfigStatus>,
    #[serde(skip_serializing_if = "is_zero")]
    pub volume_expansion: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigStatus {
    pub name: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub config_hash: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceStatus {
    pub observed_generation: i64,
    #[serde(flatten)]
    pub pod: PodStatus,
    #[serde(skip_serializing_if = "is_zero", serialize_with = "with_messages")]
    pub conditions: Conditions,
    #[serde(flatten)]
    pub others: Map<String, Value>,
}

/// Revisions by name, as they are stored.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Revisions(Texts);

impl Revisions {
    /// `None` if they are compressed and corrupt.
    pub fn plain(&self) -> Option<Texts> {
        match self.0.get(PACKED) {
            Some(text) => serde_json::from_value(packed::unpack(text).ok()?).ok(),
            None => Some(self.0.clone()),
        }
    }

    /// What says the same stays as it is, since no two compressors write the same bytes.
    pub fn set(&mut self, plain: Texts, max_plain: usize) {
        if plain.len() <= max_plain {
            self.0 = plain;
        } else if !self.0.contains_key(PACKED) || self.plain().as_ref() != Some(&plain) {
            self.0 = [(PACKED.to_owned(), packed::pack(&json!(plain)))].into();
        }
    }
}

/// Edits the conditions of an object at one generation.
pub struct Verdicts<'a> {
    pub conditions: &'a mut Conditions,
    pub generation: i64,
    pub now: Timestamp,
}

impl Verdicts<'_> {
    pub fn set(&mut self, r#type: &str, status: &str, reason: &str, message: &str) {
        let mut condition = Condition::new(r#type, status, reason, message, self.now);
        condition.others.insert("observedGeneration".to_owned(), self.generation.into());
        self.conditions.set_in_place(condition);
    }

    /// Sets `InstanceReady` or `InstanceAvailable`, which is false if there is a `complaint`.
    pub fn judge(&mut self, r#type: &str, complaint: Option<&str>) {
        let quality = r#type.trim_start_matches("Instance");
        match complaint {
            None => self.set(r#type, "True", quality, ""),
            Some(message) => self.set(r#type, "False", &format!("Not{quality}"), message),
        }
    }

    /// Sets a condition that only exists while there is a `complaint`.
    pub fn flag(&mut self, r#type: &str, complaint: Option<&str>) {
        match complaint {
            None => self.conditions.remove(r#type),
            Some(message) => self.set(r#type, "True", r#type, message),
        }
    }
}

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The CRDs require a message, even an empty one.
fn with_messages<S: Serializer>(conditions: &Conditions, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(conditions.0.iter().map(|condition| {
        let mut fields = json!(condition);
        fields["message"] = condition.message.as_str().into();
        fields
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_revisions_are_compressed_and_another_compressors_bytes_are_kept() {
        let plain: Texts = [("db-0", "a"), ("db-1", "b")].map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        // One raw block in a frame with no checksum.
        let foreign = Revisions(
            [(PACKED.to_owned(), "KLUv/SAXuQAAeyJkYi0wIjoiYSIsImRiLTEiOiJiIn0=".to_owned())].into(),
        );
        let [mut ours, mut kept, mut small] = [Revisions::default(), foreign.clone(), foreign.clone()];
        [(&mut ours, 1), (&mut kept, 1), (&mut small, 2)]
            .into_iter()
            .for_each(|(map, most)| map.set(plain.clone(), most));
        assert_eq!((ours.0.len(), ours.plain(), kept, small.0), (1, Some(plain.clone()), foreign, plain));
    }
}
