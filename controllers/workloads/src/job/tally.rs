//! Where a Job stands: its status together with what its pods have done since.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use kcm_model::job::{Action, TRACKING_FINALIZER};
use kcm_model::{Job, JobRun, Phase, Pod};

use super::indexes::Indexes;
use super::policies;

pub(super) struct Tally<'a> {
    pub job: &'a Job,
    /// Pods that have neither ended nor been deleted.
    pub active: Vec<&'a Pod>,
    /// Pods that have been deleted and have not ended.
    pub terminating: Vec<&'a Pod>,
    /// Pods with the finalizer, by name.
    pub tracked: Vec<&'a Pod>,
    /// Those that have succeeded or failed, and that the status does not name yet.
    pub news: Vec<&'a Pod>,
    pub succeeded: u32,
    pub failed: u32,
    pub succeeded_indexes: Indexes,
    pub failed_indexes: Indexes,
    /// With a limit for each index: the last failed pod of each that awaits another. Only it holds their count.
    pub predecessors: HashMap<u32, &'a Pod>,
    named: HashSet<&'a str>,
}

pub(super) fn is_tracked(pod: &Pod) -> bool {
    pod.meta.has_finalizer(TRACKING_FINALIZER)
}

/// One of the facts that the cache keeps only of a Job's pods.
pub(super) fn of_run<T: Default>(pod: &Pod, fact: impl Fn(&JobRun) -> T) -> T {
    pod.details().job.as_deref().map(fact).unwrap_or_default()
}

/// How many pods had this one's index before it.
pub(super) fn earlier_tries(pod: &Pod) -> u32 {
    of_run(pod, |run| run.earlier_failures.saturating_add(run.earlier_ignored_failures))
}

pub(super) fn ended(pod: &Pod) -> Timestamp {
    of_run(pod, |run| run.ended).unwrap_or_default()
}

impl<'a> Tally<'a> {
    pub fn new(job: &'a Job, pods: &'a [Arc<Pod>]) -> Self {
        let such_that =
            |test: fn(&Pod) -> bool| pods.iter().map(Arc::as_ref).filter(|pod| test(pod)).collect();
        let (status, uncounted) = (&job.status, &job.status.uncounted_terminated_pods);
        let parse = |text| Indexes::parse(text, job.spec.completions.unwrap_or_default());
        let mut tally = Self {
            job,
            active: such_that(Pod::is_active),
            terminating: such_that(|pod| pod.meta.is_terminating() && !pod.has_finished()),
            tracked: such_that(is_tracked),
            news: Vec::new(),
            succeeded: status.succeeded.saturating_add(uncounted.succeeded.len() as u32),
            failed: status.failed.saturating_add(uncounted.failed.len() as u32),
            succeeded_indexes: parse(&status.completed_indexes),
            failed_indexes: parse(status.failed_indexes.as_deref().unwrap_or_default()),
            predecessors: HashMap::new(),
            named: uncounted.succeeded.iter().chain(&uncounted.failed).map(|uid| &**uid).collect(),
        };
        tally.tracked.sort_unstable_by_key(|pod| &pod.meta.key.name);
        let is_news =
            |pod: &&Pod| tally.is_unrecorded(pod) && (pod.phase == Phase::Succeeded || tally.has_failed(pod));
        tally.news = tally.tracked.iter().copied().filter(is_news).collect();
        for pod in &tally.news {
            match pod.phase {
                Phase::Succeeded => tally.succeeded = tally.succeeded.saturating_add(1),
                _ if policies::is_ignored(&job.spec, pod) => {}
                _ => tally.failed = tally.failed.saturating_add(1),
            }
        }
        if job.spec.is_indexed() {
            tally.settle_indexes();
        }
        tally
    }

    /// The pod's index, if the Job has that one.
    pub fn index_of(&self, pod: &Pod) -> Option<u32> {
        let spec = &self.job.spec;
        of_run(pod, |run| run.index).filter(|&index| spec.is_indexed() && Some(index) < spec.completions)
    }

    pub fn has_failed(&self, pod: &Pod) -> bool {
        let is_given_up = pod.meta.is_terminating() && !self.job.spec.awaits_termination();
        pod.phase == Phase::Failed || (is_given_up && pod.phase != Phase::Succeeded)
    }

    /// Whether a tracked pod's end has yet to enter the status. That of a stray in an Indexed Job never does.
    pub fn is_unrecorded(&self, pod: &Pod) -> bool {
        !self.named.contains(&*pod.meta.uid) && (!self.job.spec.is_indexed() || self.index_of(pod).is_some())
    }

    /// The server refuses an index that has both succeeded and failed, so what came first stands.
    fn settle_indexes(&mut self) {
        let indexed: Vec<_> =
            self.tracked.iter().filter_map(|&pod| Some((self.index_of(pod)?, pod))).collect();
        let successes = indexed
            .iter()
            .filter(|(index, pod)| pod.phase == Phase::Succeeded && !self.failed_indexes.contains(*index));
        self.succeeded_indexes = self.succeeded_indexes.with(successes.map(|&(index, _)| index));
        self.succeeded = self.succeeded_indexes.count();

        let Some(limit) = self.job.spec.backoff_limit_per_index else { return };
        let mut failures = indexed;
        failures.retain(|&(index, pod)| self.has_failed(pod) && !self.succeeded_indexes.contains(index));
        let is_last_straw = |pod: &Pod| match policies::action_on(&self.job.spec, pod) {
            Some(Action::FailIndex) => true,
            Some(Action::Ignore) => false,
            _ => of_run(pod, |run| run.earlier_failures) >= limit,
        };
        self.failed_indexes = self
            .failed_indexes
            .with(failures.iter().filter(|(_, pod)| is_last_straw(pod)).map(|&(index, _)| index));

        let closed = self.failed_indexes.with(self.active.iter().filter_map(|pod| self.index_of(pod)));
        failures.retain(|&(index, _)| !closed.contains(index));
        failures.sort_by_key(|(_, pod)| (earlier_tries(pod), ended(pod)));
        self.predecessors = failures.into_iter().collect();
    }
}
