//! The pods and claims of a set, as they are to be created.

use kcm_common::claiming::controller_reference;
use kcm_common::json::{list_at, set};
use kcm_common::pods::template::{self};
use kcm_common::revisions::{REVISION_LABEL, template_in};
use kcm_informer::{Cached, Typed};
use kcm_model::StatefulSet;
use kcm_model::stateful_set::Fate;
use kcm_runtime::Result;
use serde_json::{Value, json};

use super::identity::{self, claim_key, pod_name};
use super::members::Members;
use super::plan::is_held_back;

impl Members<'_> {
    pub(super) fn claim_manifest(&self, position: usize, name: &str) -> Result<Value> {
        let mut claim = self.set.parse::<Value>()?["spec"]["volumeClaimTemplates"][position].take();
        set(&mut claim, &["metadata", "name"], name);
        set(&mut claim, &["metadata", "namespace"], self.set.meta().key.namespace.as_str());
        for (key, value) in self.set.spec.selector.required_labels() {
            set(&mut claim, &["metadata", "labels", key], value);
        }
        // Old releases stored any kind here, and the server would refuse a wrong one.
        kcm_common::json::object_at(&mut claim).retain(|field, _| field == "metadata" || field == "spec");
        let owners = list_at(&mut claim["metadata"]["ownerReferences"]);
        if self.set.spec.retention.when_deleted == Fate::Delete
            && !owners.iter().any(|owner| owner["controller"] == true)
        {
            owners.push(controller_reference(&StatefulSet::RESOURCE, self.set.meta()));
        }
        Ok(claim)
    }

    pub(super) fn pod_manifest(&self, ordinal: u32) -> Result<Value> {
        let (meta, spec) = (self.set.meta(), &self.set.spec);
        let (mut pod, revision) = match self.current.filter(|_| is_held_back(self.set, ordinal)) {
            Some(current) => (
                template::pod_manifest_from(self.set, template_in(current)?)?,
                current.meta().key.name.as_str(),
            ),
            None => (template::pod_manifest(self.set)?, self.update),
        };
        for (key, value) in
            identity::labels(meta, ordinal).into_iter().chain([(REVISION_LABEL, revision.to_owned())])
        {
            set(&mut pod, &["metadata", "labels", key], value);
        }
        set(&mut pod, &["metadata", "name"], pod_name(meta, ordinal));
        set(&mut pod, &["spec", "hostname"], pod_name(meta, ordinal));
        set(&mut pod, &["spec", "subdomain"], spec.service_name.as_str());

        let claimed = |template| json!({"name": template, "persistentVolumeClaim": {"claimName": claim_key(meta, template, ordinal).name}});
        let volumes = list_at(&mut pod["spec"]["volumes"]);
        volumes.retain(|volume| !spec.claim_templates().any(|template| volume["name"] == template));
        volumes.splice(..0, spec.claim_templates().map(claimed));
        Ok(pod)
    }
}
