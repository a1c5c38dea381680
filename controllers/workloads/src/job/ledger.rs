//! A Job's next status, and the pods that may lose their finalizer once that is stored.

use std::collections::HashSet;

use jiff::Timestamp;
use kcm_informer::{Cached, Uid};
use kcm_model::job::{COMPLETE, FAILED, Status, Uncounted};
use kcm_model::{Condition, Job, Phase, Pod};

use super::policies;
use super::tally::Tally;
use super::verdict::{FAILURE_TARGET, condition};

pub(super) const SUSPENDED: &str = "Suspended";
/// The most pods that one status names, which keeps it under 20 KB.
const MOST_UNCOUNTED: usize = 500;

/// What this sync has done to pods, which the tally does not show.
#[derive(Default)]
pub(super) struct Moves {
    pub created: usize,
    pub deleted: HashSet<Uid>,
}

pub(super) struct Entry<'a> {
    pub status: Status,
    pub released: Vec<&'a Pod>,
    /// Those of them whose end is new.
    pub recorded: Vec<&'a Pod>,
}

pub(super) fn enter<'a>(
    tally: &Tally<'a>,
    verdict: Option<Condition>,
    moves: &Moves,
    now: Timestamp,
) -> Entry<'a> {
    let (job, mut status) = (tally.job, tally.job.status.clone());
    let staying = || tally.active.iter().filter(|pod| !moves.deleted.contains(&pod.meta.uid));
    // The server accepts a new start only together with the end of the suspension, which a verdict forestalls.
    status.start_time = status.start_time.filter(|_| verdict.is_some()).or(start_time(job, now));
    status.active = (staying().count() + moves.created) as u32;
    status.ready = Some(staying().filter(|pod| pod.ready).count() as u32);
    status.terminating = Some((tally.terminating.len() + moves.deleted.len()) as u32);
    count_released(tally, &mut status);
    if job.spec.is_indexed() {
        status.succeeded = tally.succeeded;
        status.completed_indexes = tally.succeeded_indexes.to_string();
        status.failed_indexes = job.spec.backoff_limit_per_index.map(|_| tally.failed_indexes.to_string());
    }

    let mut entry = Entry { status, released: Vec::new(), recorded: Vec::new() };
    for &pod in &tally.tracked {
        let is_cut_short =
            verdict.as_ref().filter(|_| !pod.is_active() || moves.deleted.contains(&pod.meta.uid));
        entry.consider(tally, pod, is_cut_short);
    }
    match verdict {
        Some(verdict) => conclude(&mut entry.status, verdict, tally.tracked.is_empty(), now),
        None if job.meta().is_terminating() => {}
        None => note_suspension(&mut entry.status, job.spec.suspend, now),
    }
    entry
}

/// When the Job's deadline began, or begins with this sync.
pub(super) fn start_time(job: &Job, now: Timestamp) -> Option<Timestamp> {
    let is_resuming = job.status.conditions.holding(SUSPENDED).is_some() && !job.meta().is_terminating();
    match job.status.start_time {
        start if job.spec.suspend => start,
        Some(start) if !is_resuming => Some(start),
        _ => Some(now),
    }
}

/// Turns into counts the names of pods that have lost their finalizer, and so cannot be named again.
fn count_released(tally: &Tally<'_>, status: &mut Status) {
    let tracked: HashSet<_> = tally.tracked.iter().map(|pod| &pod.meta.uid).collect();
    let Uncounted { succeeded, failed } = &mut status.uncounted_terminated_pods;
    for (named, count) in [(succeeded, &mut status.succeeded), (failed, &mut status.failed)] {
        *count = count.saturating_add(named.extract_if(.., |uid| !tracked.contains(uid)).count() as u32);
    }
}

impl<'a> Entry<'a> {
    /// `cut_short_by` is the verdict that ends the pod, if one does.
    fn consider(&mut self, tally: &Tally<'a>, pod: &'a Pod, cut_short_by: Option<&Condition>) {
        let (spec, has_succeeded, has_failed) =
            (&tally.job.spec, pod.phase == Phase::Succeeded, tally.has_failed(pod));
        let is_predecessor = tally
            .index_of(pod)
            .and_then(|index| tally.predecessors.get(&index))
            .is_some_and(|last| std::ptr::eq(*last, pod));
        let is_done = has_succeeded || (has_failed && !is_predecessor) || cut_short_by.is_some();
        if !is_done && !tally.job.meta().is_terminating() {
            return;
        }
        let is_lost = has_failed || cut_short_by.is_some_and(|verdict| verdict.r#type == FAILURE_TARGET);
        if tally.is_unrecorded(pod) && (has_succeeded || is_lost) {
            let Uncounted { succeeded, failed } = &mut self.status.uncounted_terminated_pods;
            if self.recorded.len().max(succeeded.len() + failed.len()) >= MOST_UNCOUNTED {
                return;
            }
            match has_succeeded {
                // Its index is in the status, which is record enough.
                true if spec.is_indexed() => {}
                true => succeeded.push(pod.meta.uid.clone()),
                false if policies::is_ignored(spec, pod) => {}
                false => failed.push(pod.meta.uid.clone()),
            }
            self.recorded.push(pod);
        }
        self.released.push(pod);
    }
}

/// The verdict is stored at once, and becomes final when no pod is left to stop or to count.
fn conclude(status: &mut Status, verdict: Condition, are_all_counted: bool, now: Timestamp) {
    let ending = if verdict.r#type == FAILURE_TARGET { FAILED } else { COMPLETE };
    let last_word = condition(ending, "True", &verdict.reason, &verdict.message, now);
    status.conditions.set(verdict);
    if are_all_counted && status.active == 0 && status.terminating == Some(0) {
        status.conditions.set(last_word);
        // The server refuses an end before the start, which another manager's clock may have set.
        status.completion_time = (ending == COMPLETE).then(|| now.max(status.start_time.unwrap_or(now)));
    }
}

fn note_suspension(status: &mut Status, is_suspended: bool, now: Timestamp) {
    if is_suspended {
        status.conditions.set(condition(SUSPENDED, "True", "JobSuspended", "Job suspended", now));
    } else if status.conditions.get(SUSPENDED).is_some() {
        status.conditions.set(condition(SUSPENDED, "False", "JobResumed", "Job resumed", now));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::super::testing::{job, names, pods};
    use super::super::verdict;
    use super::*;
    use crate::testing::NOW;

    #[test]
    fn a_pod_is_released_when_the_status_has_its_end() {
        let per_index = json!({"completionMode": "Indexed", "completions": 3, "backoffLimitPerIndex": 1});
        let early = json!({"completionMode": "Indexed", "completions": 3, "successPolicy": {"rules": [{"succeededCount": 1}]}});
        for (spec, words, deleted, expected) in [
            (json!({"completions": 9}), "A S F T S-", "", ("p1 p2 p3", 1, 2, "")),
            (json!({"backoffLimit": 0}), "F A A", "p1", ("p0 p1", 0, 2, "FailureTarget")),
            (json!({"completions": 0}), "", "", ("", 0, 0, "SuccessCriteriaMet Complete")),
            (json!({"completions": 0}), "T-", "", ("", 0, 0, "SuccessCriteriaMet")),
            (json!({"suspend": true}), "A", "p0", ("", 0, 0, "Suspended")),
            (per_index, "F0 F1 A1+ S2 F7", "", ("p1 p3 p4", 0, 1, "")),
            (early, "S0 A1", "p1", ("p0 p1", 0, 0, "SuccessCriteriaMet")),
        ] {
            let (job, pods) = (job(spec.clone(), json!({})), pods(words));
            let (tally, deleted) =
                (Tally::new(&job, &pods), deleted.split_whitespace().map(Uid::from).collect());
            let Entry { status, released, .. } =
                enter(&tally, verdict::reach(&tally, NOW), &Moves { created: 0, deleted }, NOW);
            let types: Vec<_> =
                status.conditions.0.iter().map(|condition| condition.r#type.as_str()).collect();
            let Uncounted { succeeded, failed } = &status.uncounted_terminated_pods;
            assert_eq!(
                (&*names(&released), succeeded.len(), failed.len(), &*types.join(" ")),
                expected,
                "{spec} {words}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        /// Each number is a sync that is cut off after so many releases, or before its status is stored.
        #[test]
        fn every_pod_is_counted_once_wherever_syncs_break_off(words in vec("[SF]", 0..1200), breaks in vec(proptest::option::of(0..600usize), 0..6)) {
            let (mut pods, mut status) = (pods(&words.join(" ")), Status::default());
            for releases in breaks.into_iter().chain([Some(usize::MAX); 4]) {
                let job = job(json!({"completions": 9999, "backoffLimit": 9999}), json!(status));
                let entry = enter(&Tally::new(&job, &pods), None, &Moves::default(), NOW);
                let Some(releases) = releases else { continue };
                let released: HashSet<_> = entry.released.iter().take(releases).map(|pod| pod.meta.uid.clone()).collect();
                status = entry.status;
                prop_assert!(status.uncounted_terminated_pods.succeeded.len() + status.uncounted_terminated_pods.failed.len() <= MOST_UNCOUNTED);
                pods.retain(|pod: &Arc<Pod>| !released.contains(&pod.meta.uid));
            }
            let count = |state| words.iter().filter(|word| *word == state).count() as u32;
            prop_assert_eq!((status.succeeded, status.failed), (count("S"), count("F")));
        }
    }
}
