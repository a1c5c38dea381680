//! What a served VPA should hold.

use kcm_client::Resource;
use kcm_informer::Meta;
use serde_json::{Value, json};

use super::Settings;
use super::vpa::{ANY_CONTAINER, Amounts, MANAGED_BY, Policy};
use super::workloads::Workload;

/// The values of `updateMode` that a flag or an annotation may choose.
pub const UPDATE_MODES: [&str; 4] = ["Off", "Initial", "Recreate", "Auto"];
/// Likewise for `controlledValues`.
pub const CONTROLLED_VALUES: [&str; 2] = ["RequestsOnly", "RequestsAndLimits"];

const VERSION: (&str, &str) = ("cloud.sap/vpa-butler-version", concat!("kcm/", env!("CARGO_PKG_VERSION")));

/// All that a served VPA follows from.
pub(super) struct Order<'a> {
    pub settings: &'a Settings,
    pub resource: &'a Resource,
    pub meta: &'a Meta,
    pub workload: &'a Workload,
    /// `None` keeps those that the VPA has.
    pub ceilings: Option<Vec<(&'a str, Amounts)>>,
}

impl Order<'_> {
    /// The merge patch that `vpa` needs, if any. For a null one, this is the body of a new VPA.
    pub fn changes_to(&self, vpa: &Value) -> serde_json::Result<Option<Value>> {
        let (old_policies, metadata, spec) = (Policy::all_in(vpa)?, &vpa["metadata"], &vpa["spec"]);
        let policies = self.policies(&old_policies);
        let target = json!({"apiVersion": self.resource.api_version, "kind": self.resource.kind, "name": self.meta.key.name});
        let (owners, mut update) = (self.owners(&metadata["ownerReferences"], &target), self.update_policy());
        let is_right = policies == old_policies
            && spec["targetRef"] == target
            && spec["updatePolicy"] == update
            && metadata["ownerReferences"] == owners
            && metadata["annotations"][VERSION.0] == VERSION.1;
        if is_right {
            return Ok(None);
        }
        // A merge keeps the keys that it does not name.
        for key in spec["updatePolicy"].as_object().into_iter().flat_map(|old| old.keys()) {
            if update.get(key).is_none() {
                update[key] = Value::Null;
            }
        }
        Ok(Some(json!({
            "metadata": {"annotations": {MANAGED_BY.0: MANAGED_BY.1, VERSION.0: VERSION.1}, "ownerReferences": owners},
            "spec": {"targetRef": target, "updatePolicy": update, "resourcePolicy": {"containerPolicies": policies}},
        })))
    }

    fn chosen<'a>(&'a self, annotation: &str, allowed: &[&str], default: &'a str) -> &'a str {
        self.workload.choice(annotation).filter(|choice| allowed.contains(choice)).unwrap_or(default)
    }

    fn update_policy(&self) -> Value {
        let mode = self.chosen("update-mode", &UPDATE_MODES, &self.settings.update_mode);
        // Unless told otherwise, the updater evicts nothing from a workload of fewer than two pods.
        match matches!(mode, "Auto" | "Recreate") && matches!(self.workload.replicas(), Some(0 | 1)) {
            true => json!({"updateMode": mode, "minReplicas": 1}),
            false => json!({"updateMode": mode}),
        }
    }

    fn owners(&self, old: &Value, target: &Value) -> Value {
        let (mut owners, mut own) = (old.as_array().cloned().unwrap_or_default(), target.clone());
        own["uid"] = json!(self.meta.uid);
        let is_own = |owner: &&mut Value| {
            Resource::group_of(owner["apiVersion"].as_str().unwrap_or_default()) == self.resource.group()
                && ["kind", "name"].iter().all(|field| owner[field] == target[field])
        };
        match owners.iter_mut().find(is_own) {
            Some(owner) => *owner = own,
            None => owners.push(own),
        }
        owners.into()
    }

    fn policies(&self, old: &[Policy]) -> Vec<Policy> {
        let any = Policy { container_name: ANY_CONTAINER.to_owned(), ..Policy::default() };
        let first = old.first().unwrap_or(&any);
        let capped = |(name, most): &(&str, Amounts)| Policy {
            container_name: (*name).to_owned(),
            max_allowed: most.clone(),
            ..first.clone()
        };
        let mut policies = match &self.ceilings {
            Some(ceilings) => ceilings.iter().map(capped).collect(),
            None if old.is_empty() => vec![any.clone()],
            None => old.to_vec(),
        };
        let Settings { min_cpu, min_memory, controlled_values, .. } = self.settings;
        let values = self.chosen("controlled-values", &CONTROLLED_VALUES, controlled_values);
        for policy in &mut policies {
            policy.min_allowed = [("cpu".to_owned(), *min_cpu), ("memory".to_owned(), *min_memory)].into();
            policy.rest.insert("controlledResources".to_owned(), json!(["cpu", "memory"]));
            policy.rest.insert("controlledValues".to_owned(), values.into());
        }
        policies
    }
}
