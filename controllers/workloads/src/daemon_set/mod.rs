//! The controller of DaemonSets.
//!
//! Goal: each node that the template fits runs one pod of it, and a node that the template rules out runs none. To that
//! end a sync creates and deletes pods, keeps the set's revisions, and writes its status. The scheduler binds the pods.

mod failures;
mod manifest;
mod plan;
mod posts;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use failures::Failures;
use jiff::Timestamp;
use kcm_client::Client;
use kcm_client::events::Severity;
use kcm_common::claiming::{Children, adopters};
use kcm_common::pods;
use kcm_common::revisions::{self, History, REVISION_LABEL, Revisions};
use kcm_informer::{Cached, Change, Factory, Informer, ObjectKey};
use kcm_model::daemon_set::Status;
use kcm_model::{ControllerRevision, DaemonSet, Node, Phase, Pod};
use kcm_runtime::{AnyController, Builder, IfChanged, Next, Reconciler, Result, Writer};
use plan::Plan;
use posts::Posts;

/// The name of this controller's service account.
pub const COMPONENT: &str = "daemon-set-controller";

/// The most pods that one sync creates, and the most that it deletes.
const BURST: usize = 250;

struct Spreader {
    pods: Children<Pod>,
    nodes: Informer<Node>,
    revisions: Revisions,
}

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (own, pods) = (factory.informer::<DaemonSet>()?, factory.informer::<Pod>()?);
    let (nodes, revisions) = (factory.informer()?, factory.informer::<ControllerRevision>()?);
    let builder = Builder::with_queue_name("daemonset-controller", "daemonset", client, &own)
        .owns_on(&pods, |change| {
            pods::changed(change, |pod| (pod.has_finished(), pod.meta.is_terminating(), &pod.node_name))
        })
        .watches(&pods, adopters(&own))
        .owns(&revisions)
        .watches(&revisions, adopters(&own))
        .watches(&nodes, move |change| affected_by(change, &own));
    Ok(Box::new(builder.build(Spreader {
        pods: Children::new(&pods),
        nodes,
        revisions: Revisions::new(&revisions, REVISION_LABEL),
    })))
}

fn affected_by(change: &Change<Node>, sets: &Informer<DaemonSet>) -> Vec<ObjectKey> {
    let (old, new) = (change.previous(), change.object());
    if change.is_background()
        || old.is_some_and(|old| (&old.meta.labels, &old.taints) == (&new.meta.labels, &new.taints))
    {
        return Vec::new();
    }
    let is_affected = |set: &Arc<DaemonSet>| {
        let placement = manifest::placement(set);
        old.is_none_or(|old| posts::welcome(&placement, old) != posts::welcome(&placement, new))
    };
    sets.list().into_iter().filter(is_affected).map(|set| set.meta().key.clone()).collect()
}

impl Reconciler for Spreader {
    type Object = DaemonSet;
    type State = Failures;

    fn sync(&self, set: &DaemonSet, failures: &mut Failures, writer: &mut Writer<'_>) -> Result<Next> {
        if set.meta().is_terminating() {
            return Ok(Next::Idle);
        }
        let history = self.revisions.settle(set, set.status.collision_count.unwrap_or_default(), writer)?;
        let (pods, nodes, now) = (self.pods.claim(set, writer)?, self.nodes.list(), Timestamp::now());
        let posts = Posts::new(set, &nodes, &pods, &history.hashes, now);
        let mut plan = plan::plan(&posts, |pod| writer.may_have_deleted(&pod.meta))?;
        let put_off = failures.admit(set.meta().generation, &mut plan.finished, Instant::now());
        let outcome =
            carry_out(set, plan, &history, writer).and(prune(set, &history, &self.revisions, &pods, writer));

        let status = Status {
            observed_generation: set.meta().generation,
            collision_count: Some(history.collisions)
                .filter(|&count| count > 0)
                .or(set.status.collision_count),
            ..posts.status()
        };
        writer.change_status(set, &set.status, &status, IfChanged::Overwrite)?;
        outcome.map(|()| {
            Next::earliest([put_off, pods::next_available_in(&pods, set.spec.min_ready_seconds, now)])
        })
    }
}

fn carry_out(set: &DaemonSet, mut plan: Plan<'_>, history: &History, writer: &mut Writer<'_>) -> Result<()> {
    let mut failure = None;
    if !plan.create.is_empty() {
        let manifest = manifest::of(set, history.hashes.first().map_or("", String::as_str))?;
        plan.create.truncate(BURST);
        failure = pods::create(writer, &set.meta().key.namespace, &manifest, &plan.create, |pod, node| {
            manifest::pin(pod, node)
        })
        .failure;
    }
    for &(node, pod) in &plan.finished {
        let (severity, reason, state, verb) = match pod.phase {
            Phase::Failed => (Severity::Warning, "FailedDaemonPod", "failed", "kill"),
            _ => (Severity::Normal, "SucceededDaemonPod", "succeeded", "delete"),
        };
        writer.event(
            severity,
            reason,
            &format!("Found {state} daemon pod {} on node {node}, will try to {verb} it", pod.meta.key),
        );
    }
    let victims: Vec<_> = plan.finished.iter().map(|&(_, pod)| pod).chain(plan.delete).take(BURST).collect();
    failure.or(pods::delete(writer, &victims).1).map_or(Ok(()), |failure| Err(failure.into()))
}

/// Deletes the oldest revisions that no pod has, until no more than the limit are left in all.
fn prune(
    set: &DaemonSet,
    history: &History,
    all: &Revisions,
    pods: &[Arc<Pod>],
    writer: &mut Writer<'_>,
) -> Result<()> {
    let surplus =
        history.earlier.len().saturating_sub(set.spec.revision_history_limit.unwrap_or(u32::MAX) as usize);
    let used: HashSet<_> =
        pods.iter().filter(|_| surplus > 0).filter_map(|pod| pod.meta.labels.get(REVISION_LABEL)).collect();
    revisions::prune(
        history.earlier.iter().filter(|revision| !used.contains(all.hash_of(revision))).take(surplus),
        writer,
    )
}
