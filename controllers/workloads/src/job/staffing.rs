//! Which pods a running Job gains or loses.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use kcm_common::replicas::usefulness;
use kcm_model::Pod;

use super::backoff::Backoff;
use super::tally::{Tally, is_tracked};

/// The most pods that one sync creates, or deletes as surplus.
const BURST: usize = 500;

pub(super) enum Staffing<'a> {
    Delete(Vec<&'a Pod>),
    /// An Indexed Job has `count` indexes. `next_in` is when a pod that must wait may follow.
    Create {
        count: usize,
        indexes: Vec<u32>,
        next_in: Option<Duration>,
    },
}

pub(super) fn plan<'a>(tally: &Tally<'a>, backoff: Backoff, now: Timestamp) -> Staffing<'a> {
    let spec = &tally.job.spec;
    let wanted = match spec.completions {
        _ if spec.suspend => 0,
        Some(completions) => completions.saturating_sub(tally.succeeded).min(spec.parallelism) as usize,
        // In a work queue, the first success means that the others will find no more work.
        None if tally.succeeded > 0 => tally.active.len(),
        None => spec.parallelism as usize,
    };
    let surplus = surplus(tally, wanted);
    if !surplus.is_empty() {
        return Staffing::Delete(surplus);
    }

    let awaited = tally.terminating.iter().filter(|_| spec.awaits_termination());
    let holders: Vec<_> = tally.active.iter().chain(awaited).collect();
    let count = wanted.saturating_sub(holders.len()).min(BURST);
    let pause = backoff.remaining(now).filter(|_| spec.backoff_limit_per_index.is_none());
    if count == 0 || pause.is_some() {
        return Staffing::Create { count: 0, indexes: Vec::new(), next_in: pause.filter(|_| count > 0) };
    }
    if !spec.is_indexed() {
        return Staffing::Create { count, indexes: Vec::new(), next_in: None };
    }
    let taken = tally
        .succeeded_indexes
        .union(&tally.failed_indexes)
        .with(holders.iter().filter_map(|pod| tally.index_of(pod)));
    let pause_of = |index: &u32| Backoff::of_index(tally.predecessors.get(index)?).remaining(now);
    let (waiting, indexes): (Vec<_>, Vec<_>) = taken
        .others(spec.completions.unwrap_or_default())
        .take(count)
        .partition(|index| pause_of(index).is_some());
    Staffing::Create { count: indexes.len(), indexes, next_in: waiting.iter().filter_map(pause_of).min() }
}

/// Pods without an index of their own go first, then those that have done least.
fn surplus<'a>(tally: &Tally<'a>, wanted: usize) -> Vec<&'a Pod> {
    let (mut best_first, mut held) = (tally.active.clone(), HashSet::new());
    // An untracked pod is one that an earlier sync set out to delete.
    best_first.sort_by_key(|pod| {
        let age = Reverse((pod.ready_since, pod.restarts, pod.meta.created, &pod.meta.key.name));
        Reverse((is_tracked(pod), usefulness(pod), age))
    });
    let is_stray = |pod: &mut &Pod| {
        tally.job.spec.is_indexed() && tally.index_of(pod).is_none_or(|index| !held.insert(index))
    };
    let strays: Vec<_> = best_first.extract_if(.., is_stray).collect();
    strays.into_iter().chain(best_first.into_iter().skip(wanted).rev()).take(BURST).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::{job, names, pods};
    use super::*;
    use crate::testing::NOW;

    #[test]
    fn pods_follow_parallelism_completions_and_indexes() {
        let indexed = json!({"completionMode": "Indexed", "completions": 6, "parallelism": 3});
        let with = |field: &str, value| {
            let mut spec = indexed.clone();
            spec[field] = value;
            spec
        };
        for (spec, words, expected) in [
            (json!({}), "A", "create 1 []"),
            (json!({}), "S", "create 0 []"),
            (json!({"parallelism": 9999}), "", "create 500 []"),
            (json!({"completions": 3}), "S S", "create 1 []"),
            (json!({}), "F", "create 0 [], more in 10s"),
            (json!({"podReplacementPolicy": "Failed"}), "T", "create 1 []"),
            (json!({"parallelism": 1}), "R A P U", "delete p2 p3 p0"),
            (json!({"parallelism": 1}), "P A-", "delete p1"),
            (json!({"suspend": true}), "A S", "delete p0"),
            (indexed.clone(), "S0 A2", "create 2 [1, 3]"),
            (indexed.clone(), "P0 A0 A6 A", "delete p2 p3 p0"),
            (with("podReplacementPolicy", json!("Failed")), "T0", "create 2 [1, 2]"),
            (with("backoffLimitPerIndex", json!(2)), "F0++ F1 F1+", "create 2 [2, 3], more in 20s"),
        ] {
            let (job, pods) = (job(spec.clone(), json!({})), pods(words));
            let tally = Tally::new(&job, &pods);
            let planned = match plan(&tally, Backoff::default().after(&tally.news), NOW) {
                Staffing::Delete(pods) => format!("delete {}", names(&pods)),
                Staffing::Create { count, indexes, next_in: None } => format!("create {count} {indexes:?}"),
                Staffing::Create { count, indexes, next_in: Some(wait) } => {
                    format!("create {count} {indexes:?}, more in {wait:?}")
                }
            };
            assert_eq!(planned, expected, "{spec} {words}");
        }
    }
}
