//! Jobs, and their time to live.

use kcm_e2e::objects::{PODS, condition_of, is_live, name, text};
use kcm_e2e::workloads::{JOBS, job};
use kcm_e2e::{LINGER, wait_eq, wait_for};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};

const INDEX: &str = "batch.kubernetes.io/job-completion-index";

fn submit(tag: &str, spec: Value) -> Plot {
    let plot = Estate::working().plot();
    plot.create(&JOBS, &job("work", tag, spec));
    plot
}

fn pod_of_index(plot: &Plot, index: u32) -> Value {
    let is_it = |pod: &Value| {
        is_live(pod)
            && pod["status"]["phase"] == "Running"
            && text(&pod["metadata"]["labels"][INDEX]) == index.to_string()
    };
    wait_for("the pod of an index", || plot.list(&PODS).into_iter().find(is_it))
}

fn await_release(plot: &Plot) {
    wait_eq(|| plot.list(&PODS).iter().filter(|pod| pod["metadata"]["finalizers"].is_array()).count(), 0);
}

#[test]
fn every_pod_is_counted_once_even_if_it_is_deleted_at_once() {
    let plot = submit("1", json!({"completions": 3, "parallelism": 2}));
    plot.await_status(&JOBS, "work", json!({"active": 2, "ready": 2, "terminating": 0}));
    for (running, exit_code) in [(2, 0), (2, 1), (2, 0), (1, 0)] {
        let pod = plot.running(running).remove(0);
        plot.finish(&pod, exit_code);
        plot.estate.api.delete(&PODS, &plot.name, name(&pod));
    }
    plot.kubectl("wait job/work --for=condition=Complete --timeout=120s");
    plot.await_status(
        &JOBS,
        "work",
        json!({"succeeded": 3, "failed": 1, "active": 0, "uncountedTerminatedPods": {}}),
    );
    plot.await_condition(
        &JOBS,
        "work",
        "SuccessCriteriaMet True CompletionsReached: Reached expected number of succeeded pods",
    );
    plot.await_event(&["job-controller Normal Completed: Job completed"]);
    assert!(
        plot.names(&PODS).is_empty()
            && plot.find(&JOBS, "work").unwrap()["status"]["completionTime"].is_string()
    );
    plot.estate.wait_for_metric(r#"job_controller_jobs_finished_total{completion_mode="NonIndexed",reason="CompletionsReached",result="succeeded"}"#);
}

#[test]
fn a_failure_is_retried_after_a_pause_until_the_backoff_limit() {
    let plot = submit("exit-1", json!({"backoffLimit": 1}));
    plot.await_condition(
        &JOBS,
        "work",
        "Failed True BackoffLimitExceeded: Job has reached the specified backoff limit",
    );
    plot.await_status(&JOBS, "work", json!({"failed": 2, "active": 0}));
    plot.await_event(&["Warning BackoffLimitExceeded"]);
    let created = |pod: &Value| {
        text(&pod["metadata"]["creationTimestamp"]).parse::<jiff::Timestamp>().unwrap().as_second()
    };
    let pods = plot.list(&PODS);
    assert!(pods.len() == 2 && created(&pods[0]).abs_diff(created(&pods[1])) >= 10);
}

#[test]
fn restarts_in_place_count_against_the_limit() {
    let plot = submit("1", json!({"backoffLimit": 2, "template": {"spec": {"restartPolicy": "OnFailure"}}}));
    let mut pod = plot.running(1).remove(0);
    pod["status"]["containerStatuses"][0]["restartCount"] = 2.into();
    plot.report(&pod, pod["status"].clone());
    plot.await_condition(&JOBS, "work", "Failed True BackoffLimitExceeded");
    plot.await_status(&JOBS, "work", json!({"failed": 1}));
    wait_eq(|| plot.names(&PODS).len(), 0);
}

#[test]
fn indexes_have_their_own_names_and_their_own_limit() {
    let plot = submit(
        "1",
        json!({"completionMode": "Indexed", "completions": 6, "parallelism": 6, "backoffLimitPerIndex": 1}),
    );
    let first = pod_of_index(&plot, 2);
    assert!(
        name(&first).starts_with("work-2-")
            && first["spec"]["hostname"] == "work-2"
            && first["metadata"]["annotations"][INDEX] == "2"
    );
    let source =
        json!({"fieldRef": {"apiVersion": "v1", "fieldPath": format!("metadata.labels['{INDEX}']")}});
    assert_eq!(
        first["spec"]["containers"][0]["env"],
        json!([{"name": "JOB_COMPLETION_INDEX", "valueFrom": source}])
    );
    plot.finish(&first, 1);
    [0, 1, 3, 4, 5].into_iter().for_each(|index| plot.finish(&pod_of_index(&plot, index), 0));
    let second = pod_of_index(&plot, 2);
    assert_eq!(second["metadata"]["annotations"]["batch.kubernetes.io/job-index-failure-count"], "1");
    plot.finish(&second, 1);
    plot.await_condition(&JOBS, "work", "Failed True FailedIndexes: Job has failed indexes");
    plot.await_status(
        &JOBS,
        "work",
        json!({"completedIndexes": "0,1,3-5", "failedIndexes": "2", "succeeded": 5, "failed": 2}),
    );
}

#[test]
fn too_many_failed_indexes_end_the_job_early() {
    let rules = json!([{"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [42]}}]);
    let spec = json!({"completionMode": "Indexed", "completions": 3, "parallelism": 2, "backoffLimitPerIndex": 5, "maxFailedIndexes": 0, "podFailurePolicy": {"rules": rules}});
    let plot = submit("1", spec);
    plot.running(2);
    plot.finish(&pod_of_index(&plot, 1), 42);
    plot.await_condition(&JOBS, "work", "Failed True MaxFailedIndexesExceeded: Job has exceeded the specified maximal number of failed indexes");
    plot.await_status(
        &JOBS,
        "work",
        json!({"failedIndexes": "1", "failed": 2, "active": 0, "terminating": 0}),
    );
}

#[test]
fn the_failure_policy_ignores_or_fails() {
    let rules = json!([
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "FailJob", "onExitCodes": {"containerName": "app", "operator": "NotIn", "values": [1]}},
    ]);
    let plot = submit("1", json!({"backoffLimit": 0, "podFailurePolicy": {"rules": rules}}));
    let mut status = kcm_e2e::objects::ended_status(&plot.running(1)[0]["spec"], 137);
    status["conditions"] = json!([{"type": "DisruptionTarget", "status": "True"}]);
    status["containerStatuses"][0]["state"]["terminated"]["finishedAt"] = kcm_e2e::objects::ago(3600).into();
    plot.report(&plot.running(1)[0], status);
    let pod = plot.running(1).remove(0);
    plot.finish(&pod, 42);
    let message = format!(
        "Container app for pod {}/{} failed with exit code 42 matching FailJob rule at index 1",
        plot.name,
        name(&pod)
    );
    plot.await_condition(&JOBS, "work", &format!("Failed True PodFailurePolicy: {message}"));
    plot.await_status(&JOBS, "work", json!({"failed": 1}));
}

#[test]
fn the_success_policy_completes_once_the_other_pods_have_ended() {
    let spec = json!({"completionMode": "Indexed", "completions": 3, "parallelism": 3, "successPolicy": {"rules": [{"succeededIndexes": "1"}]}});
    let plot = submit("1", spec);
    plot.running(3);
    let slow = name(&pod_of_index(&plot, 0)).to_owned();
    plot.kubectl(&format!("annotate pod {slow} {LINGER}=yes"));
    plot.finish(&pod_of_index(&plot, 1), 0);
    plot.await_condition(&JOBS, "work", "SuccessCriteriaMet True SuccessPolicy: Matched rules at index 0");
    plot.await_status(&JOBS, "work", json!({"active": 0, "terminating": 1}));
    assert_eq!(condition_of(&plot.find(&JOBS, "work").unwrap(), "Complete"), Value::Null);
    plot.kubectl(&format!("annotate pod {slow} {LINGER}-"));
    plot.await_condition(&JOBS, "work", "Complete True SuccessPolicy");
    plot.await_status(&JOBS, "work", json!({"succeeded": 1, "failed": 0}));
}

#[test]
fn the_replacement_policy_says_whether_a_terminating_pod_is_waited_for() {
    let lingering = json!({"metadata": {"annotations": {LINGER: "yes"}}});
    let plots = ["TerminatingOrFailed", "Failed"]
        .map(|policy| submit("1", json!({"podReplacementPolicy": policy, "template": lingering})));
    let first = plots.each_ref().map(|plot| name(&plot.running(1)[0]).to_owned());
    plots.iter().for_each(|plot| drop(plot.kubectl("delete pods --all --wait=false")));
    plots[0].await_status(&JOBS, "work", json!({"terminating": 1, "active": 1, "failed": 1}));
    plots[1].await_status(&JOBS, "work", json!({"terminating": 1, "active": 0, "failed": 0}));
    plots[1].finish(&plots[1].find(&PODS, &first[1]).unwrap(), 137);
    plots[1].await_status(&JOBS, "work", json!({"terminating": 0, "active": 1, "failed": 1}));
}

#[test]
fn suspending_and_shrinking_count_no_failures_and_the_deadline_does() {
    let plot = submit("1", json!({"parallelism": 3, "suspend": true}));
    let edit = |spec: Value| plot.patch(&JOBS, "work", json!({"spec": spec}));
    plot.await_condition(&JOBS, "work", "Suspended True JobSuspended: Job suspended");
    plot.await_status(&JOBS, "work", json!({"startTime": 0, "active": 0}));
    for (spec, active) in [
        (json!({"suspend": false}), 3),
        (json!({"parallelism": 2}), 2),
        (json!({"suspend": true}), 0),
        (json!({"suspend": false}), 2),
    ] {
        edit(spec);
        plot.await_status(
            &JOBS,
            "work",
            json!({"active": active, "ready": active, "terminating": 0, "failed": 0}),
        );
    }
    plot.await_condition(&JOBS, "work", "Suspended False JobResumed: Job resumed");
    plot.await_event(&["Normal Resumed: Job resumed"]);
    edit(json!({"activeDeadlineSeconds": 4}));
    plot.await_condition(
        &JOBS,
        "work",
        "Failed True DeadlineExceeded: Job was active longer than specified deadline",
    );
    plot.await_status(&JOBS, "work", json!({"active": 0, "failed": 2}));
}

#[test]
fn a_job_of_another_manager_is_left_alone() {
    let plot = submit("1", json!({"managedBy": "example.com/elsewhere"}));
    plot.create(&JOBS, &job("ours", "exit-0", json!({"managedBy": "kubernetes.io/job-controller"})));
    plot.await_condition(&JOBS, "ours", "Complete True");
    assert_eq!((plot.find(&JOBS, "work").unwrap()["status"].take(), plot.names(&PODS).len()), (json!({}), 1));
    plot.estate.wait_for_metric(
        r#"job_controller_jobs_by_external_controller_total{controller_name="example.com/elsewhere"} 1"#,
    );
}

#[test]
fn the_pods_of_a_deleted_job_lose_their_finalizer() {
    for (cascade, left) in [("orphan", 2), ("background", 0), ("foreground", 0)] {
        let plot = submit("1", json!({"parallelism": 2}));
        plot.running(2);
        plot.kubectl(&format!("delete job/work --cascade={cascade} --timeout=120s"));
        await_release(&plot);
        wait_eq(|| plot.names(&PODS).len(), left);
    }
}

#[test]
fn a_finished_job_goes_with_its_pods_when_its_time_is_up() {
    let plot = submit("exit-0", json!({"ttlSecondsAfterFinished": 3600}));
    plot.create(&JOBS, &job("brief", "exit-0", json!({"ttlSecondsAfterFinished": 2})));
    plot.create(&JOBS, &job("running", "1", json!({"ttlSecondsAfterFinished": 0})));
    plot.await_condition(&JOBS, "work", "Complete True");
    wait_eq(|| plot.names(&JOBS), ["running", "work"]);
    plot.patch(&JOBS, "work", json!({"spec": {"ttlSecondsAfterFinished": 1}}));
    wait_eq(|| (plot.names(&JOBS).len(), plot.names(&PODS).len()), (1, 1));
    plot.estate.wait_for_metric("ttl_after_finished_controller_job_deletion_duration_seconds_count");
}

#[test]
fn a_job_can_fail_as_it_is_resumed() {
    let plot = submit("1", json!({}));
    plot.finish(&plot.running(1)[0], 1);
    plot.await_status(&JOBS, "work", json!({"failed": 1}));
    plot.patch(&JOBS, "work", json!({"spec": {"suspend": true}}));
    plot.await_condition(&JOBS, "work", "Suspended True");
    let started = plot.find(&JOBS, "work").unwrap()["status"]["startTime"].take();
    kcm_e2e::wait_until("another second", || started != kcm_e2e::objects::ago(0));
    plot.patch(&JOBS, "work", json!({"spec": {"suspend": false, "backoffLimit": 0}}));
    plot.await_condition(&JOBS, "work", "Failed True BackoffLimitExceeded");
}
