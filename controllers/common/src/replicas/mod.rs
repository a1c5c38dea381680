//! Keeps each owner at its number of pods: the algorithm of ReplicationControllers and ReplicaSets.
//!
//! Goal: an owner controls exactly `spec.replicas` active pods that match its selector. To that end a sync creates
//! and deletes pods, edits their `ownerReferences`, and writes the owner's `status`. Deleting the pods of a
//! deleted owner is the garbage collector's job.

mod create_pause;
mod ranking;
mod scaling;
mod status;
mod template;

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use create_pause::CreatePause;
use jiff::Timestamp;
use kcm_client::Client;
use kcm_client::events::Severity;
use kcm_informer::{Cached, Change, Document, Informer, Meta, Typed, View};
use kcm_model::{Pod, ReplicaOwner};
use kcm_runtime::{Builder, Controller, Next, Reconciler, Result, Writer};
use scaling::Scaling;
pub use status::REPLICA_FAILURE;

use crate::claiming::{Children, Claims, Owners};

/// How soon to look again at an orphan left to a rival, which may be deleted before it adopts.
const CONTEST_RECHECK: Duration = Duration::from_secs(5);

/// Picks who adopts an orphan from all the owners that select it. With `None`, the first to patch it wins.
pub type Arbiter<V> = fn(Vec<Arc<Document<V>>>) -> Option<Arc<Document<V>>>;

/// The reconciler for owners whose view is `V`.
pub struct Replicas<V> {
    pods: Children<Pod>,
    owners: Owners<V>,
    arbiter: Arbiter<V>,
    burst: usize,
}

impl<V: View + Deref<Target = ReplicaOwner>> Replicas<V> {
    /// A controller called `name` that creates or deletes at most `burst` pods in one sync.
    pub fn controller(
        name: &str,
        queue_name: &str,
        pods: &Informer<Pod>,
        owners: &Informer<Document<V>>,
        client: &Client,
        burst: usize,
        arbiter: Arbiter<V>,
    ) -> Controller<Self> {
        let adopters = Owners::new(owners);
        Builder::with_queue_name(name, queue_name, client, owners)
            .owns_on(pods, matters)
            .watches(pods, move |change| adopters.interested_in(change))
            .build(Self { pods: Children::new(pods), owners: Owners::new(owners), arbiter, burst })
    }

    fn wins(&self, owner: &Meta, orphan: &Pod) -> bool {
        (self.arbiter)(self.owners.selecting(&orphan.meta))
            .is_none_or(|winner| winner.meta().uid == owner.uid)
    }
}

impl<V: View + Deref<Target = ReplicaOwner>> Reconciler for Replicas<V> {
    type Object = Document<V>;
    type State = CreatePause;

    fn sync(&self, owner: &Document<V>, pause: &mut CreatePause, writer: &mut Writer<'_>) -> Result<Next> {
        let meta = owner.meta();
        let candidates = self.pods.candidates(meta, &owner.selector);
        if let Some(notice) =
            pause.observe(&candidates, &owner.selector, || template::fingerprint(owner), Instant::now())
        {
            writer.event(Severity::Warning, "ReplacementBackOff", &notice);
        }

        let mut claims =
            Claims::plan(meta, &owner.selector, candidates.into_iter().filter(|pod| pod.is_active()));
        let left_to_rivals = claims.adopt.extract_if(.., |orphan| !self.wins(meta, orphan)).count();
        let pods = claims.apply(&V::RESOURCE, meta, &Pod::RESOURCE, writer)?;

        let (now, paused_for) = (Timestamp::now(), pause.remaining(Instant::now()));
        let wanted = if meta.is_terminating() { pods.len() } else { owner.replicas as usize };
        let failure =
            match Scaling::plan(wanted, &pods, self.burst, |pod| writer.may_have_deleted(&pod.meta), now) {
                Scaling::Create(count) if paused_for.is_none() => {
                    scaling::create(owner, count, pause, writer).err()
                }
                Scaling::Delete(victims) => scaling::delete(&victims, writer).err(),
                Scaling::Create(_) | Scaling::Nothing => None,
            };

        let status = status::calculate(owner, meta.generation, &pods, failure.as_ref(), now);
        if status != owner.status {
            match writer.update_status(owner, &serde_json::to_value(status)?) {
                Err(error) if error.is_not_found() => {}
                outcome => drop(outcome.context("cannot update the status")?),
            }
        }
        if let Some(failure) = failure {
            return Err(failure.into());
        }
        Ok(Next::earliest([
            status::next_available_in(owner, &pods, now),
            pause.remaining(Instant::now()).or(paused_for.map(|_| Duration::ZERO)),
            (left_to_rivals > 0).then_some(CONTEST_RECHECK),
        ]))
    }
}

/// Whether a change can alter what the pod's owner does or reports. Most status updates cannot.
fn matters(change: &Change<Pod>) -> bool {
    let new = change.object();
    change.previous().is_none_or(|old| {
        (old.is_active(), old.ready, old.ready_since) != (new.is_active(), new.ready, new.ready_since)
            || (&old.meta.uid, &old.meta.labels, &old.meta.owners)
                != (&new.meta.uid, &new.meta.labels, &new.meta.owners)
    })
}
