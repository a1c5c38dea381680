//! What is parsed of a pod template on arrival.

use kcm_informer::Labels;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::Digest;

/// The label by which a Deployment keeps the pods of its ReplicaSets apart.
pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";

/// A pod template's labels, and a digest of all of it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Wire")]
pub struct TemplateSummary {
    /// `metadata.labels`
    pub labels: Labels,
    /// Equal for templates that a Deployment takes for the same, whatever their [`TEMPLATE_HASH_LABEL`].
    pub digest: Digest,
}

#[derive(Deserialize)]
struct Wire {
    #[serde(default)]
    metadata: Map<String, Value>,
    spec: Digest,
}

impl TryFrom<Wire> for TemplateSummary {
    type Error = serde_json::Error;

    fn try_from(Wire { mut metadata, spec }: Wire) -> Result<Self, Self::Error> {
        let labels = metadata.entry("labels").or_insert_with(|| Map::new().into());
        let parsed = Labels::deserialize(&*labels)?;
        labels.as_object_mut().map(|labels| labels.remove(TEMPLATE_HASH_LABEL));
        let metadata = Digest::deserialize(Value::from(metadata))?;
        Ok(Self { labels: parsed, digest: Digest::of(&[&metadata.to_bytes(), &spec.to_bytes()]) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_digest_ignores_the_hash_label_and_stays_what_it_is() {
        let spec = json!({"containers": [{"name": "é", "tty": true, "resources": {"limits": {"cpu": "1"}}}], "priority": -1});
        let digest = |metadata| {
            TemplateSummary::deserialize(json!({"metadata": metadata, "spec": spec}))
                .unwrap()
                .digest
                .to_string()
        };
        let plain = digest(json!({"labels": {"app": "web"}}));
        assert_eq!(plain, "c67e009412b2ea77", "digests are stored in the cluster");
        assert_eq!(
            plain,
            digest(json!({"creationTimestamp": null, "labels": {"app": "web", TEMPLATE_HASH_LABEL: "x"}}))
        );
        assert_ne!(plain, digest(json!({"labels": {"app": "web"}, "annotations": {"restartedAt": "now"}})));
        assert_eq!(digest(json!({})), digest(json!({"labels": {TEMPLATE_HASH_LABEL: "x"}})));
    }
}
