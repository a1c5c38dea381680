//! The specs of sets and Instances.

use kcm_model::Portion;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::name::Name;
use super::{Flaw, Texts, read};

/// What only a set has. Its template and claim templates stay JSON.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetSpec {
    pub replicas: Option<u32>,
    pub selector: Selector,
    pub instances: Vec<NamedTemplate>,
    pub ordinals: Ordinals,
    pub flat_instance_ordinal: bool,
    pub offline_instances: Vec<Name>,
    pub pod_management_policy: String,
    pub parallel_pod_management_concurrency: Option<Portion>,
    pub instance_update_strategy: UpdateStrategy,
    pub member_update_strategy: MemberStrategy,
    pub paused: bool,
    pub stop: bool,
    pub disable_default_headless_service: bool,
    /// Only read so that a value of the wrong type is a flaw.
    #[serde(rename = "enableInstanceAPI")]
    pub _is_delegating: bool,
    pub instance_assistant_objects: Vec<Reference>,
}

impl SetSpec {
    pub fn replicas(&self) -> u32 {
        self.replicas.unwrap_or(1)
    }
}

/// What only an Instance has.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstanceSpec {
    pub instance_set_name: String,
    pub instance_template_name: String,
    pub instance_update_strategy_type: UpdateType,
    /// Only read so that a value of the wrong type is a flaw.
    #[serde(rename = "scaledDown")]
    pub _is_scaled_down: bool,
}

/// How pods are looked after, which a set hands down to its Instances.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Care {
    pub min_ready_seconds: u32,
    pub roles: Vec<Role>,
    pub configs: Vec<Config>,
    pub lifecycle_actions: Actions,
    pub pod_update_policy: Policy,
    pub pod_upgrade_policy: Policy,
    #[serde(rename = "persistentVolumeClaimRetentionPolicy")]
    pub retention: Retention,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Texts,
}

/// Overrides of the base template.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NamedTemplate {
    pub name: String,
    pub replicas: Option<u32>,
    pub ordinals: Ordinals,
    pub labels: Texts,
    pub annotations: Texts,
    pub images: Texts,
    pub env: Vec<Value>,
    pub resources: Value,
    pub scheduling_policy: Option<Map<String, Value>>,
    pub volume_claim_templates: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Ordinals {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<Range>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub discrete: Vec<i32>,
}

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Range {
    pub start: i32,
    pub end: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateStrategy {
    pub r#type: UpdateType,
    pub rolling_update: RollingUpdate,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum UpdateType {
    #[default]
    RollingUpdate,
    OnDelete,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollingUpdate {
    pub replicas: Option<Portion>,
    pub max_unavailable: Option<Portion>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum MemberStrategy {
    #[default]
    Serial,
    Parallel,
    BestEffortParallel,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum Policy {
    #[default]
    #[serde(alias = "")]
    PreferInPlace,
    StrictInPlace,
    ReCreate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Role {
    pub name: String,
    pub update_priority: i64,
    pub participates_in_quorum: bool,
    pub is_exclusive: bool,
}

/// The role that a label names, if it is declared.
pub fn role_named<'a>(roles: &'a [Role], label: &str) -> Option<&'a Role> {
    let label = label.to_lowercase();
    roles.iter().find(|role| role.name.to_lowercase() == label)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub name: String,
    pub config_hash: String,
    pub restart: bool,
    pub reconfigure: Option<Action>,
    pub reconfigure_action_name: String,
    pub parameters: Texts,
    pub reconfigure_args: Vec<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Actions {
    pub switchover: Option<Action>,
    pub template_vars: Texts,
}

/// What the agent does for an action is its own business: it has the definition already.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Action {
    pub exec: Option<Target>,
    pub http: Option<IgnoredAny>,
    pub grpc: Option<IgnoredAny>,
    pub target_pod_selector: Option<TargetPods>,
    pub matching_key: String,
    pub pre_condition: String,
    pub timeout_seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    pub target_pod_selector: Option<TargetPods>,
    pub matching_key: String,
}

#[derive(Clone, Copy, Deserialize)]
pub enum TargetPods {
    Any,
    All,
    Role,
    Ordinal,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Retention {
    pub when_scaled: Fate,
    pub when_deleted: Fate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub enum Fate {
    #[default]
    Delete,
    Retain,
}

impl Retention {
    pub const FIELD: &str = "persistentVolumeClaimRetentionPolicy";

    /// The policy of a spec that may be invalid. What cannot be read keeps the claims.
    pub fn in_any(spec: &Value) -> Self {
        let keep = Self { when_scaled: Fate::Retain, when_deleted: Fate::Retain };
        match spec.as_object().map(|spec| spec.get(Self::FIELD)) {
            Some(None) => Self::default(),
            Some(Some(policy)) if policy.is_object() => Self::deserialize(policy).unwrap_or(keep),
            _ => keep,
        }
    }
}

/// Reads the two parts of a spec.
pub fn read_spec<'a, S: Deserialize<'a>>(spec: &'a Value) -> Result<(S, Care), Flaw> {
    Ok((read(spec, "spec")?, read(spec, "spec")?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_that_cannot_be_read_keeps_claims() {
        let policy = |policy: Value| json!({Retention::FIELD: policy, "replicas": "many"});
        for (spec, expected) in [
            (json!({}), (Fate::Delete, Fate::Delete)),
            (policy(json!({"whenDeleted": "Retain"})), (Fate::Delete, Fate::Retain)),
            (policy(json!({"whenScaled": "retain"})), (Fate::Retain, Fate::Retain)),
            (policy(json!([])), (Fate::Retain, Fate::Retain)),
            (json!("text"), (Fate::Retain, Fate::Retain)),
        ] {
            let Retention { when_scaled, when_deleted } = Retention::in_any(&spec);
            assert_eq!((when_scaled, when_deleted), expected, "{spec}");
        }
    }

    #[test]
    fn a_flaw_names_its_field_and_does_not_quote_it() {
        for (spec, expected) in [
            (json!({"instances": [{"replicas": -1}]}), "spec.instances[0].replicas is invalid"),
            (json!({"podUpdatePolicy": "hush"}), "spec.podUpdatePolicy is invalid"),
            (Value::Null, "spec is missing or invalid"),
        ] {
            assert_eq!(read_spec::<SetSpec>(&spec).err(), Some(Flaw(expected.to_owned())));
        }
    }
}
