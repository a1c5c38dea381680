//! Keeps each owner at its number of pods: the algorithm of ReplicationControllers and ReplicaSets.
//!
//! Goal: an owner controls exactly `spec.replicas` active pods that match its selector. To that end a sync creates
//! and deletes pods, edits their `ownerReferences`, and writes the owner's `status`. Deleting the pods of a
//! deleted owner is the garbage collector's job.

mod ranking;
mod scaling;
mod status;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kcm_client::Client;
use kcm_informer::{Cached, Document, Informer, Meta, Typed, View};
use kcm_model::{Pod, ReplicaOwner, ReplicaSet, Selecting};
use kcm_runtime::{Builder, Controller, IfChanged, Next, Reconciler, Result, Writer};
use ranking::Crowds;
pub use ranking::usefulness;
pub use scaling::Scaling;
pub use status::REPLICA_FAILURE;

use crate::claiming::{Children, Claims, Owners, adopters};
use crate::pods::{self, CreatePause};

/// The most pods that one sync creates or deletes before it waits to see them.
pub const BURST_REPLICAS: usize = 500;

/// How soon to look again at an orphan left to a rival, which may be deleted before it adopts.
const CONTEST_RECHECK: Duration = Duration::from_secs(5);

/// Picks who adopts an orphan from all the owners that select it. With `None`, the first to patch it wins.
pub type Arbiter<V> = fn(Vec<Arc<Document<V>>>) -> Option<Arc<Document<V>>>;

/// The reconciler for owners whose view is `V`.
pub struct Replicas<V> {
    pods: Children<Pod>,
    owners: Owners<V>,
    /// Only ReplicaSets look at the pods of their siblings, as upstream's do.
    siblings: Option<Children<Document<V>>>,
    arbiter: Arbiter<V>,
    burst: usize,
}

impl<V: View + Selecting + Deref<Target = ReplicaOwner>> Replicas<V> {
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
        LazyLock::force(&scaling::AGE_RATIOS);
        let siblings = (V::RESOURCE == ReplicaSet::RESOURCE).then(|| Children::new(owners));
        Builder::with_queue_name(name, queue_name, client, owners)
            // One that has pods after all is woken by them.
            .only_on(|change| !change.object().is_dormant())
            .owns_on(pods, |change| pods::changed(change, Pod::is_active))
            .watches(pods, adopters(owners))
            .build(Self { pods: Children::new(pods), owners: Owners::new(owners), siblings, arbiter, burst })
    }

    /// Counts the active pods of all the owners that have the same controller as `owner`.
    fn crowds(&self, owner: &Meta) -> Crowds {
        let (mut crowds, namespace) = (Crowds::new(), &owner.key.namespace);
        let Some((siblings, parent)) = self.siblings.as_ref().zip(owner.controller()) else { return crowds };
        for sibling in siblings.controlled_by(namespace, &parent.uid) {
            for pod in
                self.pods.controlled_by(namespace, &sibling.meta().uid).iter().filter(|pod| pod.is_active())
            {
                *crowds.entry(pod.node_name.to_string()).or_default() += 1;
            }
        }
        crowds
    }

    fn wins(&self, owner: &Meta, orphan: &Pod) -> bool {
        (self.arbiter)(self.owners.selecting(&orphan.meta))
            .is_none_or(|winner| winner.meta().uid == owner.uid)
    }
}

impl<V: View + Selecting + Deref<Target = ReplicaOwner>> Reconciler for Replicas<V> {
    type Object = Document<V>;
    type State = CreatePause;

    fn sync(&self, owner: &Document<V>, pause: &mut CreatePause, writer: &mut Writer<'_>) -> Result<Next> {
        let meta = owner.meta();
        let candidates = self.pods.candidates(meta, &owner.selector);
        pause.review(owner, &candidates, writer);

        let mut claims =
            Claims::plan(meta, &owner.selector, candidates.into_iter().filter(|pod| pod.is_active()));
        let left_to_rivals = claims.adopt.extract_if(.., |orphan| !self.wins(meta, orphan)).count();
        let pods = claims.apply(&V::RESOURCE, meta, &Pod::RESOURCE, writer)?;

        let (now, paused_for) = (Timestamp::now(), pause.remaining(Instant::now()));
        let wanted = if meta.is_terminating() { pods.len() } else { owner.replicas as usize };
        let may_be_gone = |pod: &Pod| writer.may_have_deleted(&pod.meta);
        let order = |pods| ranking::deletion_order(pods, &self.crowds(meta), now);
        let failure = match Scaling::plan(wanted, &pods, self.burst, may_be_gone, order) {
            Scaling::Create(count) if paused_for.is_none() => scaling::create(owner, count, pause, writer),
            Scaling::Delete(victims) => scaling::delete(&victims, &pods, now, writer),
            Scaling::Create(_) | Scaling::Nothing => None,
        };

        let status = status::calculate(owner, meta.generation, &pods, failure.as_ref(), now);
        writer.change_status(owner, &owner.status, &status, IfChanged::Overwrite)?;
        if let Some(failure) = failure {
            return Err(failure.into());
        }
        Ok(Next::earliest([
            pods::next_available_in(&pods, owner.min_ready_seconds, now),
            pause.wake_in(paused_for),
            (left_to_rivals > 0).then_some(CONTEST_RECHECK),
        ]))
    }
}
