//! The pods and claims that a template stands for.

use kcm_client::go_json;
use kcm_common::json::{list_at, set};
use serde_json::{Value, json};

use crate::instance_set::children::Kind;
use crate::instance_set::model::name::Name;
use crate::instance_set::model::spec::{Care, Fate};
use crate::instance_set::model::{Texts, keys, with};
use crate::instance_set::parent::Parent;
use crate::instance_set::planner::blueprint::{Blueprint, ClaimTemplate, replace_or_append};

/// What pods and claims get from their parent, beyond a template.
pub struct Origin<'a> {
    pub parent: &'a Parent<'a>,
    /// The parent's own name, or that of an Instance's set.
    pub set_name: &'a str,
    pub care: &'a Care,
    /// What the deletion of the parent would do to its claims.
    pub claims_fate: Fate,
    pub proposed_account: Option<&'a str>,
    /// The node for each of some pods.
    pub nodes: Texts,
}

impl Origin<'_> {
    /// Without the revision.
    pub(super) fn pod_labels(&self, name: &Name, blueprint: &Blueprint) -> Texts {
        let second = (self.parent.kind == Kind::Set).then_some((keys::TEMPLATE_NAME, &*blueprint.name));
        let own = [(keys::POD_NAME, &**name), (keys::TEMPLATE, &blueprint.name)];
        with(self.parent.with_base_labels(blueprint.metadata.labels.clone()), own.into_iter().chain(second))
    }

    pub(super) fn pod_annotations(&self, blueprint: &Blueprint) -> Texts {
        let hashes =
            with(Texts::new(), self.care.configs.iter().map(|config| (&*config.name, &*config.config_hash)));
        let text = (!hashes.is_empty()).then(|| go_json(&json!(hashes)));
        with(blueprint.metadata.annotations.clone(), text.as_deref().map(|text| (keys::CONFIG_HASHES, text)))
    }

    pub(super) fn pod(&self, name: &Name, blueprint: &Blueprint) -> Value {
        let mut template = if self.parent.kind == Kind::Set {
            blueprint.addressed(self.set_name, name)
        } else {
            blueprint.json.clone()
        };
        let mut spec = template["spec"].take();
        for claim in &blueprint.claims {
            let source = json!({"claimName": claim.name_for(self.set_name, name)});
            let volume = json!({"name": claim.metadata.name, "persistentVolumeClaim": source});
            replace_or_append(list_at(&mut spec["volumes"]), &volume, "/name");
        }
        self.proposed_account
            .into_iter()
            .for_each(|account| set(&mut spec, &["serviceAccountName"], account));
        if let Some(node) = self.nodes.get(&**name) {
            set(&mut spec, &["nodeSelector", "kubernetes.io/hostname"], node.as_str());
        }
        let metadata = json!({
            "name": name,
            "labels": with(self.pod_labels(name, blueprint), [(keys::REVISION, blueprint.revision.of_new_pods())]),
            "annotations": self.pod_annotations(blueprint),
            "ownerReferences": [self.parent.reference()],
        });
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }

    /// The base labels come last, as a claim without them could not be found again.
    pub(super) fn claim_labels(&self, pod: &Name, blueprint: &Blueprint, claim: &ClaimTemplate) -> Texts {
        let mut labels = blueprint.metadata.labels.clone();
        labels.extend(claim.metadata.labels.clone());
        let template = (!blueprint.name.is_empty()).then_some((keys::TEMPLATE, &*blueprint.name));
        let own = [(keys::CLAIM_TEMPLATE, &*claim.metadata.name), (keys::POD_NAME, pod)];
        self.parent.with_base_labels(with(labels, own.into_iter().chain(template)))
    }

    pub(super) fn claim(&self, pod: &Name, blueprint: &Blueprint, claim: &ClaimTemplate) -> Value {
        let metadata = json!({
            "name": claim.name_for(self.set_name, pod),
            "labels": self.claim_labels(pod, blueprint, claim),
            "annotations": claim.metadata.annotations,
            "ownerReferences": Vec::from_iter((self.claims_fate == Fate::Delete).then(|| self.parent.reference())),
        });
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim.json["spec"]})
    }
}
