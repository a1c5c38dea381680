//! `podFailurePolicy` and `successPolicy`.

use kcm_model::job::{Action, ExitCodes, FailureRule, Spec, SuccessRule};
use kcm_model::{JobRun, Pod};

use super::indexes::Indexes;

/// The action of the first rule that matches a failed pod, and the match in words.
pub(super) fn on_failure(spec: &Spec, pod: &Pod) -> Option<(Action, String)> {
    let (rules, run) = (&spec.pod_failure_policy.as_ref()?.rules, pod.details().job.as_deref()?);
    let known = rules.iter().enumerate().filter(|(_, rule)| rule.action != Action::Unknown);
    known.into_iter().find_map(|(position, rule)| {
        let cause = cause(rule, pod, run)?;
        Some((rule.action, format!("{cause} matching {:?} rule at index {position}", rule.action)))
    })
}

pub(super) fn action_on(spec: &Spec, pod: &Pod) -> Option<Action> {
    on_failure(spec, pod).map(|(action, _)| action)
}

pub(super) fn is_ignored(spec: &Spec, pod: &Pod) -> bool {
    action_on(spec, pod) == Some(Action::Ignore)
}

fn cause(rule: &FailureRule, pod: &Pod, run: &JobRun) -> Option<String> {
    let key = &pod.meta.key;
    let Some(ExitCodes { container_name, operator, values }) = &rule.on_exit_codes else {
        let (r#type, _) = run.conditions.iter().find(|(r#type, status)| {
            rule.on_pod_conditions
                .iter()
                .any(|pattern| pattern.r#type == *r#type && pattern.status == *status)
        })?;
        return Some(format!("Pod {key} has condition {type}"));
    };
    let mut exits =
        run.exits.iter().filter(|exit| container_name.as_ref().is_none_or(|name| *name == exit.container));
    let exit = exits.find(|exit| operator == if values.contains(&exit.code) { "In" } else { "NotIn" })?;
    Some(format!("Container {} for pod {key} failed with exit code {}", exit.container, exit.code))
}

/// The position of the first success rule that is met.
pub(super) fn on_success(spec: &Spec, succeeded: &Indexes) -> Option<usize> {
    let is_met = |SuccessRule { succeeded_indexes, succeeded_count }: &SuccessRule| {
        let listed =
            succeeded_indexes.as_ref().map(|text| Indexes::parse(text, spec.completions.unwrap_or_default()));
        let done = listed.as_ref().map_or(succeeded.count(), |listed| listed.count_shared(succeeded));
        done > 0
            && (succeeded_count.is_some_and(|enough| done >= enough)
                || listed.is_some_and(|listed| listed.count() == done))
    };
    spec.success_policy.as_ref()?.rules.iter().position(is_met)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::{job, pods};
    use super::*;

    #[test]
    fn the_first_known_rule_that_matches_decides() {
        let exit = |action, name: Option<&str>, operator, code| json!({"action": action, "onExitCodes": {"containerName": name, "operator": operator, "values": [code]}});
        let mut pod = Pod::clone(&pods("F")[0]);
        pod.details.as_mut().unwrap().job.as_mut().unwrap().conditions =
            [("DisruptionTarget".into(), "True".into())].into();
        let condition = |status| json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": status}]});
        for (rules, expected) in [
            (
                json!([exit("Count", None, "In", 1), exit("FailJob", Some("main"), "In", 42)]),
                Some(
                    "Container main for pod ns/p0 failed with exit code 42 matching FailJob rule at index 1",
                ),
            ),
            (
                json!([exit("Later", None, "In", 42), exit("FailIndex", None, "NotIn", 1)]),
                Some(
                    "Container main for pod ns/p0 failed with exit code 42 matching FailIndex rule at index 1",
                ),
            ),
            (
                json!([condition("True")]),
                Some("Pod ns/p0 has condition DisruptionTarget matching Ignore rule at index 0"),
            ),
            (
                json!([
                    condition("False"),
                    exit("FailJob", Some("other"), "In", 42),
                    exit("FailJob", None, "NotIn", 42)
                ]),
                None,
            ),
        ] {
            let job = job(json!({"podFailurePolicy": {"rules": rules}}), json!({}));
            assert_eq!(on_failure(&job.spec, &pod).map(|found| found.1).as_deref(), expected);
        }
    }

    #[test]
    fn a_success_rule_needs_its_indexes_or_its_count() {
        let rules = json!([{"succeededIndexes": "0,1"}, {"succeededIndexes": "4-8", "succeededCount": 2}, {"succeededCount": 4}]);
        let job = job(json!({"completions": 10, "successPolicy": {"rules": rules}}), json!({}));
        let met =
            ["", "0,2,4", "0,1", "5,8", "1-3,9"].map(|done| on_success(&job.spec, &Indexes::parse(done, 10)));
        assert_eq!(met, [None, None, Some(0), Some(1), Some(2)]);
    }
}
