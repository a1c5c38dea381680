//! The controller of StatefulSets.
//!
//! Goal: each ordinal in range has one pod with its claims, at the revision that the update strategy gives it, and no
//! other ordinal has a pod. A pod's name is its identity, so the server itself refuses a second. A sync never deletes a
//! claim: it sets the owners that the retention policy asks for, and the garbage collector does the rest.

mod identity;
mod manifest;
mod members;
mod plan;
mod retention;
mod status;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use identity::{Roster, ordinal_of};
use jiff::Timestamp;
use kcm_client::Client;
use kcm_common::claiming::{Children, Claims, adopters};
use kcm_common::notices::Notices;
use kcm_common::pods::{self, CreatePause};
use kcm_common::revisions::{self, History, Revisions};
use kcm_informer::{Cached, Change, Factory, Informer, Meta, ObjectKey, Typed};
use kcm_model::{ControllerRevision, PersistentVolumeClaim, Pod, StatefulSet};
use kcm_runtime::{AnyController, Builder, IfChanged, Next, Reconciler, Result, Writer};
use members::Members;
use retention::Retainer;

/// The name of this controller's service account, and its name in Events.
pub const COMPONENT: &str = "statefulset-controller";

struct Keeper {
    pods: Children<Pod>,
    claims: Informer<PersistentVolumeClaim>,
    revisions: Revisions,
}

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (own, pods) = (factory.informer::<StatefulSet>()?, factory.informer::<Pod>()?);
    let (claims, revisions) = (factory.informer()?, factory.informer::<ControllerRevision>()?);
    let builder = Builder::with_queue_name(COMPONENT, "statefulset", client, &own)
        .owns_on(&pods, |change| pods::changed(change, |pod| (pod.phase, pod.meta.is_terminating())))
        .watches(&pods, adopters(&own))
        .watches(&pods, waiting_for_name(&own))
        .watches(&claims, waiting_for_name(&own))
        .owns(&revisions);
    let revisions = Revisions::new(&revisions, "controller.kubernetes.io/hash");
    Ok(Box::new(builder.build(Keeper { pods: Children::new(&pods), claims, revisions })))
}

/// Wakes the sets that may have been waiting for a name, `[<anything>-]<set>-<ordinal>`, to become free.
fn waiting_for_name<T: Cached>(
    sets: &Informer<StatefulSet>,
) -> impl Fn(&Change<T>) -> Vec<ObjectKey> + use<T> {
    let sets = sets.clone();
    move |change| {
        let ObjectKey { namespace, name } = &change.object().meta().key;
        let stem = name.rsplit_once('-').filter(|(_, ordinal)| {
            matches!(change, Change::Deleted { .. }) && ordinal.parse::<u32>().is_ok()
        });
        let names = std::iter::successors(stem.map(|(stem, _)| stem), |stem| Some(stem.split_once('-')?.1));
        names.map(|name| ObjectKey::new(namespace, name)).filter(|key| sets.get(key).is_some()).collect()
    }
}

impl Reconciler for Keeper {
    type Object = StatefulSet;
    type State = (CreatePause, Notices);

    fn sync(
        &self,
        set: &StatefulSet,
        (pause, notices): &mut Self::State,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        let (meta, spec) = (set.meta(), &set.spec);
        let candidates = self.pods.candidates(meta, &spec.selector);
        pause.review(set, &candidates, writer);
        let is_member = |pod: &Meta| spec.selector.matches(&pod.labels) && ordinal_of(meta, pod).is_some();
        let pods = Claims::plan_by(meta, is_member, candidates).apply(
            &StatefulSet::RESOURCE,
            meta,
            &Pod::RESOURCE,
            writer,
        )?;
        let roster: Roster<'_> =
            pods.iter().filter_map(|pod| Some((ordinal_of(meta, &pod.meta)?, &**pod))).collect();

        let (now, paused_for) = (Timestamp::now(), pause.remaining(Instant::now()));
        let (mut status, mut deleted, mut outcome) = (set.status.clone(), HashSet::new(), Ok(()));
        // A set that is being deleted gets no new revision, which would hold up its end.
        if !meta.is_terminating() {
            let history = self.revisions.settle(set, status.collision_count, writer)?;
            let current =
                history.earlier.iter().find(|revision| revision.meta().key.name == status.current_revision);
            status.current_revision =
                current.map_or(history.name.as_str(), |revision| &revision.meta().key.name).into();
            (status.update_revision, status.collision_count) =
                (history.name.as_str().into(), history.collisions);

            let mut plan = plan::plan(set, &roster, &history.name, now);
            plan.create.retain(|_| paused_for.is_none());
            let members = Members {
                set,
                claims: &self.claims,
                current: current.map(Arc::as_ref),
                update: &history.name,
            };
            notices.turn();
            // First, so that no pod is deleted while it owns a claim that is to stay.
            let (unsettled, aligned) =
                Retainer { set, claims: &self.claims }.align(&roster, plan.may_shrink, notices, writer);
            plan.delete.retain(|pod| unsettled.iter().all(|kept| kept.meta.uid != pod.meta.uid));
            outcome = aligned.and(members.carry_out(&plan, pause, &mut deleted, writer)).and(prune(
                set,
                &history,
                &status.current_revision,
                &roster,
                writer,
            ));
        }
        status::count(set, &roster, &deleted, &mut status, now);
        writer.change_status(set, &set.status, &status, IfChanged::Overwrite)?;
        outcome?;
        Ok(Next::earliest([
            pods::next_available_in(&pods, spec.min_ready_seconds, now),
            pause.wake_in(paused_for),
        ]))
    }
}

/// Deletes the oldest of the revisions that nothing uses, down to the limit.
fn prune(
    set: &StatefulSet,
    history: &History,
    current: &str,
    roster: &Roster<'_>,
    writer: &mut Writer<'_>,
) -> Result<()> {
    let used: HashSet<_> = roster.values().map(|pod| identity::revision_of(pod)).chain([current]).collect();
    let unused: Vec<_> =
        history.earlier.iter().filter(|revision| !used.contains(&*revision.meta().key.name)).collect();
    let limit = set.spec.revision_history_limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    revisions::prune(unused.into_iter().rev().skip(limit), writer)
}
