//! Making the ReplicaSet of a new template.

use anyhow::{Context, ensure};
use jiff::Timestamp;
use kcm_client::Error;
use kcm_client::events::Severity;
use kcm_common::claiming::controller_reference;
use kcm_common::hashes::{name_suffix, shortened};
use kcm_common::json::set;
use kcm_informer::{Cached, ObjectKey, Typed};
use kcm_model::deployment::Status;
use kcm_model::{Deployment, ReplicaSet, TEMPLATE_HASH_LABEL};
use kcm_runtime::{Result, Writer};
use serde_json::{Value, json};

use super::annotations::{self, MADE_FROM};
use super::family::Family;
use super::{report_resize, status};

const LONGEST_NAME: usize = 253;

/// Returns its name, unless that was taken. The next sync then tries another.
pub(super) fn create(
    family: &Family<'_>,
    replicas: u32,
    status: &mut Status,
    now: Timestamp,
    writer: &mut Writer<'_>,
) -> Result<Option<String>> {
    let (deployment, collisions) = (family.deployment, status.collision_count.unwrap_or_default());
    let key = ObjectKey::new(&deployment.meta().key.namespace, &name_and_hash(deployment, collisions).0);
    let name = key.name.as_str();
    match writer.create(&ReplicaSet::RESOURCE, &key.namespace, &manifest(family, replicas, collisions)?) {
        Ok(_) => {
            if replicas > 0 {
                report_resize(writer, name, 0, replicas);
            }
            let message = format!("Created new replica set {name:?}");
            status::note_progress(deployment, status, ["True", "NewReplicaSetCreated", &message], now);
            Ok(Some(name.to_owned()))
        }
        Err(error) if error.is_already_exists() => {
            // One of ours that the cache lacks is from a create whose reply was lost.
            let holder: ReplicaSet = writer.get(&ReplicaSet::RESOURCE, &key)?;
            let is_cached = family.all().any(|set| set.meta().uid == holder.meta().uid);
            ensure!(
                is_cached || !holder.meta().is_controlled_by(deployment.meta()),
                "the cache does not show {name} yet"
            );
            status.collision_count = Some(collisions.saturating_add(1));
            Ok(None)
        }
        Err(error) => {
            if !error.is_namespace_terminating() && !matches!(error, Error::Stopped) {
                let message = format!("Failed to create new replica set {name:?}: {error}");
                status::note_progress(deployment, status, ["False", "ReplicaSetCreateError", &message], now);
                writer.event(Severity::Warning, "ReplicaSetCreateError", &message);
            }
            Err(error).context("cannot create a ReplicaSet")
        }
    }
}

fn name_and_hash(deployment: &Deployment, collisions: u32) -> (String, String) {
    let hash = name_suffix(&deployment.spec.template.digest.to_bytes(), collisions);
    (format!("{}-{hash}", shortened(&deployment.meta().key.name, LONGEST_NAME - 1 - hash.len())), hash)
}

fn manifest(family: &Family<'_>, replicas: u32, collisions: u32) -> Result<Value> {
    let deployment = family.deployment;
    let (name, hash) = name_and_hash(deployment, collisions);
    let mut spec = deployment.parse::<Value>()?["spec"].take();
    set(&mut spec, &["template", "metadata", "labels", TEMPLATE_HASH_LABEL], hash.as_str());
    set(&mut spec, &["selector", "matchLabels", TEMPLATE_HASH_LABEL], hash);

    let mut annotations = annotations::of_new_set(family);
    annotations.extend(annotations::of_size(family.bounds));
    if expects_edits(family, collisions) {
        annotations.insert(MADE_FROM.to_owned(), deployment.spec.template.digest.to_string());
    }
    Ok(json!({
        "metadata": {
            "name": name,
            "labels": spec["template"]["metadata"]["labels"],
            "annotations": annotations,
            "ownerReferences": [controller_reference(&Deployment::RESOURCE, deployment.meta())],
        },
        "spec": {
            "replicas": replicas,
            "minReadySeconds": deployment.spec.min_ready_seconds,
            "selector": spec["selector"],
            "template": spec["template"],
        },
    }))
}

/// Whether our last try at this very template, or an earlier set, came out with another template than we sent.
fn expects_edits(family: &Family<'_>, collisions: u32) -> bool {
    let last_try = collisions.checked_sub(1).map(|collisions| name_and_hash(family.deployment, collisions).0);
    family.all().any(|set| annotations::was_edited(set) || last_try.as_deref() == Some(&*set.meta().key.name))
}
