//! Lets go of pods that no Job will ever count.

use std::fmt;
use std::sync::Arc;

use kcm_client::Client;
use kcm_common::claiming::Children;
use kcm_informer::{Cached, Change, Factory, Informer, ObjectKey, Typed, Uid};
use kcm_model::{Job, Pod};
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, WorkKey, Writer};

use super::finalizers::{Only, remove};
use super::tally::is_tracked;
use super::{LONGEST_RETRY, metrics};

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Orphans {
    /// A pod that nothing controls.
    Pod(ObjectKey),
    /// The pods of a Job that has ended or is gone.
    OfJob(ObjectKey, Uid),
}

impl WorkKey for Orphans {
    fn object(&self) -> &ObjectKey {
        let (Self::Pod(key) | Self::OfJob(key, _)) = self;
        key
    }
}

impl fmt::Display for Orphans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object().fmt(f)
    }
}

struct Releaser {
    jobs: Informer<Job>,
    pods: Informer<Pod>,
    children: Children<Pod>,
}

/// The controller that lets go of pods whose Job has ended, is gone, or has given them up.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (jobs, pods) = (factory.informer::<Job>()?, factory.informer::<Pod>()?);
    let releaser = Releaser { jobs: jobs.clone(), pods: pods.clone(), children: Children::new(&pods) };
    let builder =
        TaskBuilder::new("job-controller-orphans", "job_orphan_pod", client).watches(&jobs, left_by);
    let builder = builder.watches(&pods, move |change| {
        metrics::observe(change);
        suspect(change, &jobs)
    });
    Ok(Box::new(builder.retries_within(LONGEST_RETRY).build(releaser)))
}

fn is_responsible(job: &Job, uid: &str) -> bool {
    *job.meta().uid == *uid && (job.ending().is_none() || job.spec.external_manager().is_some())
}

fn left_by(change: &Change<Job>) -> Option<Orphans> {
    let old = match change {
        Change::Deleted { old, .. } => old,
        Change::Updated { old, new } if !is_responsible(new, &old.meta().uid) => old,
        _ => return None,
    };
    Some(Orphans::OfJob(old.meta().key.clone(), old.meta().uid.clone()))
}

/// Another kind of controller may use the finalizer for its own ends.
fn suspect(change: &Change<Pod>, jobs: &Informer<Job>) -> Option<Orphans> {
    let pod = &Some(change.object()).filter(|pod| is_tracked(pod))?.meta;
    let Some(owner) = pod.controller() else { return Some(Orphans::Pod(pod.key.clone())) };
    let key = ObjectKey::new(&pod.key.namespace, &owner.name);
    let is_orphan =
        owner.is_to(&Job::RESOURCE) && jobs.get(&key).is_none_or(|job| !is_responsible(&job, &owner.uid));
    is_orphan.then(|| Orphans::OfJob(key, owner.uid.as_str().into()))
}

impl Task for Releaser {
    type Key = Orphans;

    fn run(&self, orphans: &Orphans, writer: &mut Writer<'_>) -> Result<Next> {
        let (mut pods, only) = match orphans {
            Orphans::Pod(key) => (
                Vec::from_iter(self.pods.get(key).filter(|pod| pod.meta.controller().is_none())),
                Only::Unchanged,
            ),
            Orphans::OfJob(key, uid) => (self.children.controlled_by(&key.namespace, uid), Only::SamePod),
        };
        pods.retain(|pod| is_tracked(pod));
        if let Orphans::OfJob(key, uid) = orphans
            && !pods.is_empty()
        {
            // The cache of Jobs may be behind that of pods.
            let job = match self.jobs.get(key).filter(|job| job.meta().uid == *uid) {
                None => writer.find::<Job>(&Job::RESOURCE, key)?.map(Arc::new),
                cached => cached,
            };
            if job.is_some_and(|job| is_responsible(&job, uid)) {
                return Ok(Next::Idle);
            }
        }
        remove(&pods.iter().map(Arc::as_ref).collect::<Vec<_>>(), only, writer).1.map(|()| Next::Idle)
    }
}
