//! The controller of Deployments.
//!
//! Goal: one ReplicaSet has the Deployment's template and all its replicas, and the others are empty history. To that
//! end a sync creates, resizes, annotates and deletes ReplicaSets, and writes the Deployment's status and revision.

mod annotations;
mod creation;
mod family;
mod rollback;
mod sizing;
mod status;

use anyhow::Context;
use family::Family;
use jiff::Timestamp;
use kcm_client::events::Severity;
use kcm_client::{Client, Patch};
use kcm_common::claiming::{Children, adopters};
use kcm_common::notices::Notices;
use kcm_common::outcomes::unless_gone;
use kcm_informer::{Cached, Change, Factory, Informer, ObjectKey, Typed};
use kcm_model::deployment::{Status, Strategy};
use kcm_model::{Deployment, Pod, ReplicaSet};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::json;
use sizing::{Phase, Sizing};

/// The name of this controller's service account, and its name in Events.
pub const COMPONENT: &str = "deployment-controller";

struct Deployer {
    sets: Children<ReplicaSet>,
    pods: Children<Pod>,
}

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (own, sets, pods) = (factory.informer::<Deployment>()?, factory.informer()?, factory.informer()?);
    let deployer = Deployer { sets: Children::new(&sets), pods: Children::new(&pods) };
    let builder = Builder::with_queue_name(COMPONENT, "deployment", client, &own)
        .owns(&sets)
        .watches(&sets, adopters(&own));
    Ok(Box::new(builder.watches(&pods, move |change| awaiting_end_of(change, &sets, &own)).build(deployer)))
}

/// The Recreate Deployment for which a pod has just stopped running. Its ReplicaSet ceased to count it earlier.
fn awaiting_end_of(
    change: &Change<Pod>,
    sets: &Informer<ReplicaSet>,
    own: &Informer<Deployment>,
) -> Option<ObjectKey> {
    let pod = match change {
        Change::Deleted { old, .. } => old,
        Change::Updated { old, new }
            if new.has_finished() != old.has_finished() || new.meta.owners != old.meta.owners =>
        {
            old
        }
        _ => return None,
    };
    let namespace = &pod.meta.key.namespace;
    let set = sets.get(&ObjectKey::new(namespace, &pod.meta.controller()?.name))?;
    let key = ObjectKey::new(namespace, &set.meta().controller()?.name);
    matches!(own.get(&key)?.spec.strategy, Strategy::Recreate).then_some(key)
}

impl Reconciler for Deployer {
    type Object = Deployment;
    type State = Notices;

    fn sync(&self, deployment: &Deployment, notices: &mut Notices, writer: &mut Writer<'_>) -> Result<Next> {
        let (family, now) =
            (Family::new(deployment, self.sets.claim(deployment, writer)?)?, Timestamp::now());
        notices.turn();
        if let Some(edited) = family.new.as_ref().filter(|new| annotations::was_edited(new)) {
            let message = format!(
                "The template of replica set {} was changed, probably by a webhook. It is used as it is.",
                edited.meta().key.name
            );
            notices.tell(writer, Severity::Warning, "ReplicaSetTemplateModified", &message);
        }
        if let Some(revision) = rollback::requested(deployment) {
            return rollback::carry_out(&family, revision, writer).map(|()| Next::Idle);
        }

        let sizing = sizing::plan(&family, |set| self.has_running_pods(set));
        let mut status = status::before_sync(&family, now);
        let mut new_name = family.new.as_ref().map(|new| new.meta().key.name.to_string());
        let mut outcome = Ok(());
        if sizing.phase != Phase::Ending {
            outcome = edit_sets(&family, &sizing, writer);
        }
        if let Some(replicas) = sizing.create.filter(|_| outcome.is_ok()) {
            outcome = creation::create(&family, replicas, &mut status, now, writer)
                .map(|created| new_name = created);
        }
        if outcome.is_ok() {
            status = status::after_sync(&family, &sizing, new_name.as_deref(), status, now);
        }
        let deadline =
            status::deadline_in(deployment, &status, now).filter(|_| sizing.phase == Phase::Rolling);
        writer.retry_within(deadline);
        write_status(deployment, &status, new_name.map(|_| family.revision()), writer)?;
        outcome?;
        if sizing.phase == Phase::Paused
            || (sizing.phase == Phase::Rolling && status::is_complete(deployment, &status))
        {
            let pruned = writer.delete_all(&ReplicaSet::RESOURCE, &family.surplus_history());
            pruned
                .into_iter()
                .try_for_each(|outcome| outcome.map(drop))
                .context("cannot delete an old ReplicaSet")?;
        }
        Ok(Next::earliest([deadline]))
    }
}

impl Deployer {
    fn has_running_pods(&self, set: &ReplicaSet) -> bool {
        let meta = set.meta();
        // Until it has reported on its present spec, it may have made pods that the cache does not show.
        set.status.replicas > 0
            || set.status.observed_generation < meta.generation
            || self.pods.controlled_by(&meta.key.namespace, &meta.uid).iter().any(|pod| !pod.has_finished())
    }
}

/// Resizes and annotates the sets that need it, one patch each. Nothing but their status changes under us, so a
/// patch names the UID and no version.
fn edit_sets(family: &Family<'_>, sizing: &Sizing<'_>, writer: &mut Writer<'_>) -> Result<()> {
    let (mut edits, mut patches) = (Vec::new(), Vec::new());
    for set in family.all() {
        let (resized, mut spec) = (sizing.size_of(set), serde_json::Map::new());
        let mut annotations = resized.map(|_| annotations::of_size(family.bounds)).unwrap_or_default();
        if family.is_new(set) {
            annotations.extend(annotations::of_new_set(family));
            let seconds = family.deployment.spec.min_ready_seconds;
            spec.extend(
                (set.min_ready_seconds != seconds).then(|| ("minReadySeconds".to_owned(), seconds.into())),
            );
        }
        annotations.retain(|key, value| set.annotations.get(key) != Some(value));
        let resized = resized.filter(|&size| size != set.replicas);
        spec.extend(resized.map(|size| ("replicas".to_owned(), size.into())));
        if !annotations.is_empty() || !spec.is_empty() {
            let patch =
                json!({"metadata": {"uid": set.meta().uid, "annotations": annotations}, "spec": spec});
            patches.push((&set.meta().key, Patch::Merge(patch)));
            edits.push((set, resized));
        }
    }
    let mut outcome = Ok(());
    for ((set, resized), reply) in
        edits.into_iter().zip(writer.patch_all(&ReplicaSet::RESOURCE, None, &patches))
    {
        let name = &set.meta().key.name;
        if let Some(size) = resized.filter(|_| reply.is_ok()) {
            report_resize(writer, name, set.replicas, size);
        }
        outcome =
            outcome.and(reply.map(drop).with_context(|| format!("cannot update the ReplicaSet {name}")));
    }
    outcome
}

fn report_resize(writer: &Writer<'_>, set: &str, from: u32, to: u32) {
    let direction = if to > from { "up" } else { "down" };
    writer.event(
        Severity::Normal,
        "ScalingReplicaSet",
        &format!("Scaled {direction} replica set {set} from {from} to {to}"),
    );
}

/// The revision annotation goes through `/status` too, which leaves the generation alone.
fn write_status(
    deployment: &Deployment,
    status: &Status,
    revision: Option<i64>,
    writer: &mut Writer<'_>,
) -> Result<()> {
    let revision = revision.map(|revision| revision.to_string());
    let revision = revision
        .filter(|revision| deployment.metadata.annotations.get(annotations::REVISION) != Some(revision));
    if *status == deployment.status && revision.is_none() {
        return Ok(());
    }
    let (status, annotation) = (serde_json::to_value(status)?, json!({annotations::REVISION: revision}));
    let sections = [(&["status"][..], &status), (&["metadata", "annotations"], &annotation)];
    unless_gone(writer.update_sections(
        deployment,
        Some("status"),
        &sections[..1 + usize::from(revision.is_some())],
    ))
    .context("cannot update the status")
}
