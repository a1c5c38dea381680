//! Whether a Job is to end, and how.

use jiff::Timestamp;
use kcm_model::Condition;
use kcm_model::job::Action;

use super::policies;
use super::tally::{Tally, is_tracked, of_run};
use crate::time::remaining;

/// The condition of a Job that will be Failed once its pods are gone and counted.
pub(super) const FAILURE_TARGET: &str = "FailureTarget";
/// Likewise for Complete.
pub(super) const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";

pub(super) fn condition(
    r#type: &str,
    status: &str,
    reason: &str,
    message: &str,
    now: Timestamp,
) -> Condition {
    Condition::new(r#type, status, reason, message, now).with_time("lastProbeTime", now)
}

/// One of those two conditions. A verdict that the status has stands.
pub(super) fn reach(tally: &Tally<'_>, now: Timestamp) -> Option<Condition> {
    let given = [SUCCESS_CRITERIA_MET, FAILURE_TARGET]
        .into_iter()
        .find_map(|r#type| tally.job.status.conditions.holding(r#type));
    let new = |r#type, (reason, message): (&str, String)| condition(r#type, "True", reason, &message, now);
    (given.cloned())
        .or_else(|| failure(tally, now).map(|cause| new(FAILURE_TARGET, cause)))
        .or_else(|| success(tally).map(|cause| new(SUCCESS_CRITERIA_MET, cause)))
}

fn failure(tally: &Tally<'_>, now: Timestamp) -> Option<(&'static str, String)> {
    let (spec, lost) = (&tally.job.spec, tally.failed_indexes.count());
    let mut matches = tally
        .tracked
        .iter()
        .filter(|pod| tally.has_failed(pod))
        .filter_map(|pod| policies::on_failure(spec, pod));
    if let Some((_, message)) = matches.find(|(action, _)| *action == Action::FailJob) {
        return Some(("PodFailurePolicy", message));
    }
    // A surplus pod loses its finalizer before it is deleted.
    let leaving = tally.terminating.iter().filter(|pod| is_tracked(pod));
    let restarts = tally.active.iter().chain(leaving).map(|pod| u64::from(of_run(pod, |run| run.restarts)));
    let restarts_too_often =
        spec.restarts_in_place() && restarts.sum::<u64>() >= spec.backoff_limit.max(1).into();
    let (reason, message) = if tally.failed > spec.backoff_limit || restarts_too_often {
        ("BackoffLimitExceeded", "Job has reached the specified backoff limit")
    } else if is_overdue(tally, now) {
        ("DeadlineExceeded", "Job was active longer than specified deadline")
    } else if spec.max_failed_indexes.is_some_and(|most| lost > most) {
        ("MaxFailedIndexesExceeded", "Job has exceeded the specified maximal number of failed indexes")
    } else if lost > 0 && Some(lost + tally.succeeded) >= spec.completions {
        ("FailedIndexes", "Job has failed indexes")
    } else {
        return None;
    };
    Some((reason, message.to_owned()))
}

/// The clock of a Job that is being resumed starts anew, so the time of its suspension does not count.
fn is_overdue(tally: &Tally<'_>, now: Timestamp) -> bool {
    let (spec, start) = (&tally.job.spec, super::ledger::start_time(tally.job, now));
    !spec.suspend
        && start
            .zip(spec.active_deadline_seconds)
            .is_some_and(|(start, seconds)| remaining(start, seconds, now).is_none())
}

fn success(tally: &Tally<'_>) -> Option<(&'static str, String)> {
    let spec = &tally.job.spec;
    if let Some(position) = policies::on_success(spec, &tally.succeeded_indexes) {
        return Some(("SuccessPolicy", format!("Matched rules at index {position}")));
    }
    (tally.succeeded >= spec.completions.unwrap_or(1) && tally.active.is_empty())
        .then(|| ("CompletionsReached", "Reached expected number of succeeded pods".to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::{job, pods};
    use super::*;
    use crate::testing::{NOW, ago};

    #[test]
    fn each_way_to_end_has_its_reason() {
        let on_42 = |action| json!({"rules": [{"action": action, "onExitCodes": {"operator": "In", "values": [42]}}]});
        let per_index = json!({"completionMode": "Indexed", "completions": 2, "backoffLimitPerIndex": 1});
        let with = |field: &str, value| {
            let mut spec = per_index.clone();
            spec[field] = value;
            spec
        };
        let in_place = json!({"completionMode": "Indexed", "completions": 2, "backoffLimit": 2, "podReplacementPolicy": "Failed", "template": {"spec": {"restartPolicy": "OnFailure"}}});
        let late = json!({"startTime": ago(10)});
        let resuming = json!({"startTime": ago(10), "conditions": [{"type": "Suspended", "status": "True"}]});
        let doomed = json!({"conditions": [{"type": FAILURE_TARGET, "status": "True", "reason": "Earlier"}]});
        for (spec, status, words, expected) in [
            (json!({}), json!({}), "S A", ""),
            (json!({}), json!({}), "S F", "CompletionsReached"),
            (json!({}), doomed, "S", "Earlier"),
            (json!({"completions": 0}), json!({}), "", "CompletionsReached"),
            (json!({"completions": 3}), json!({"succeeded": 1}), "S- S", ""),
            (
                json!({"completions": 3}),
                json!({"succeeded": 1, "uncountedTerminatedPods": {"succeeded": ["p0"]}}),
                "S",
                "",
            ),
            (json!({"backoffLimit": 1}), json!({}), "F", ""),
            (json!({"backoffLimit": 1}), json!({}), "F T", "BackoffLimitExceeded"),
            (json!({"backoffLimit": 1, "podReplacementPolicy": "Failed"}), json!({}), "F T", ""),
            (in_place.clone(), json!({}), "A0! T1!", "BackoffLimitExceeded"),
            (in_place, json!({}), "A0! T1!-", ""),
            (json!({"backoffLimit": 0, "podFailurePolicy": on_42("Ignore")}), json!({}), "F", ""),
            (json!({"podFailurePolicy": on_42("FailJob")}), json!({}), "F", "PodFailurePolicy"),
            (json!({"activeDeadlineSeconds": 11}), late.clone(), "A", ""),
            (json!({"activeDeadlineSeconds": 10}), late.clone(), "A", "DeadlineExceeded"),
            (json!({"activeDeadlineSeconds": 10, "suspend": true}), late, "A", ""),
            (json!({"activeDeadlineSeconds": 10}), resuming, "", ""),
            (per_index.clone(), json!({}), "S0 F1", ""),
            (per_index.clone(), json!({}), "S0 F1+", "FailedIndexes"),
            (per_index.clone(), json!({}), "S0 S0 S2", ""),
            (with("podFailurePolicy", on_42("FailIndex")), json!({}), "S0 F1", "FailedIndexes"),
            (with("maxFailedIndexes", json!(0)), json!({}), "A0 F1+", "MaxFailedIndexesExceeded"),
            (
                with("successPolicy", json!({"rules": [{"succeededCount": 1}]})),
                json!({}),
                "A0 S1",
                "SuccessPolicy",
            ),
        ] {
            let verdict = reach(&Tally::new(&job(spec.clone(), status), &pods(words)), NOW);
            assert_eq!(verdict.unwrap_or_default().reason, expected, "{spec} {words}");
        }
    }
}
