//! Rolling back by annotation, as old clients ask for it. kubectl edits the template by itself.

use kcm_client::events::Severity::{Normal, Warning};
use kcm_common::json::object_at;
use kcm_informer::Cached;
use kcm_model::{Deployment, TEMPLATE_HASH_LABEL};
use kcm_runtime::{Result, Writer};
use serde_json::Value;

use super::annotations::{ROLLBACK_TO, is_shared};
use super::family::{Family, revision_of};

const NOT_FOUND: &str = "DeploymentRollbackRevisionNotFound";

/// The revision to go back to, where 0 means the one before the last.
pub(super) fn requested(deployment: &Deployment) -> Option<i64> {
    let is_idle = deployment.spec.paused || deployment.meta().is_terminating();
    deployment.metadata.annotations.get(ROLLBACK_TO).filter(|_| !is_idle)?.parse().ok()
}

pub(super) fn carry_out(family: &Family<'_>, revision: i64, writer: &mut Writer<'_>) -> Result<()> {
    let mut sets: Vec<_> = family.all().collect();
    sets.sort_by_key(|set| revision_of(set));
    let target = match revision {
        0 => sets.iter().nth_back(1),
        _ => sets.iter().find(|set| revision_of(set) == revision),
    };
    let (name, mut document) =
        (family.deployment.meta().key.name.as_str(), family.deployment.parse::<Value>()?);
    let mut annotations = std::mem::take(object_at(&mut document["metadata"]["annotations"]));
    annotations.remove(ROLLBACK_TO);
    let (severity, reason, message) = match target {
        None if revision == 0 => (Warning, NOT_FOUND, "Unable to find last revision.".to_owned()),
        None => (Warning, NOT_FOUND, "Unable to find the revision to rollback to.".to_owned()),
        Some(set) if family.is_new(set) => (
            Warning,
            "DeploymentRollbackTemplateUnchanged",
            format!("The rollback revision contains the same template as current deployment {name:?}"),
        ),
        Some(set) => {
            let mut template =
                writer.json_of(set)?.pointer_mut("/spec/template").map(Value::take).unwrap_or_default();
            let labels = template.pointer_mut("/metadata/labels").and_then(Value::as_object_mut);
            labels.map(|labels| labels.remove(TEMPLATE_HASH_LABEL));
            document["spec"]["template"] = template;
            annotations.retain(|key, _| !is_shared(key));
            let theirs = set.annotations.iter().filter(|(key, _)| is_shared(key));
            annotations.extend(theirs.map(|(key, value)| (key.to_owned(), value.into())));
            (
                Normal,
                "DeploymentRollback",
                format!("Rolled back deployment {name:?} to revision {}", revision_of(set)),
            )
        }
    };
    document["metadata"]["annotations"] = annotations.into();
    writer.update(family.deployment, &document)?;
    writer.event(severity, reason, &message);
    Ok(())
}
