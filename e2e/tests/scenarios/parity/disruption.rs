//! PodDisruptionBudgets, and `kubectl drain`.

use kcm_client::{Patch, Request};
use kcm_e2e::objects::{self, PODS, ago, is_ready, name, text};
use kcm_e2e::workloads::{BUDGETS, DEPLOYMENTS, JOBS, STATEFUL_SETS, app, job, merged};
use serde_json::{Value, json};

use crate::estate::Estate;

#[test]
fn a_drain_never_takes_more_than_the_budget_allows() {
    let plot = Estate::working().plot();
    let node = plot.add_node("a");
    plot.create(&DEPLOYMENTS, &app("web", "1", json!({"replicas": 3, "template": plot.on_own_nodes()})));
    plot.kubectl("create poddisruptionbudget web --selector=app=web --min-available=50%");
    plot.await_status(
        &BUDGETS,
        "web",
        json!({"expectedPods": 3, "desiredHealthy": 2, "currentHealthy": 3, "disruptionsAllowed": 1}),
    );
    plot.await_condition(&BUDGETS, "web", "DisruptionAllowed True SufficientPods");
    let (mut pods, other) = (plot.film(&PODS), plot.add_node("b"));
    plot.kubectl(&format!("drain {node} --timeout=120s --pod-selector=app=web"));
    assert!(plot.running(3).iter().all(|pod| text(&pod["spec"]["nodeName"]) == other));
    plot.await_status(&BUDGETS, "web", json!({"disruptionsAllowed": 1, "disruptedPods": 0}));
    pods.replay(&plot, |pods| assert!(pods.into_iter().filter(|pod| is_ready(pod)).count() >= 2));
}

#[test]
fn a_share_is_of_what_the_owners_ask_for_and_an_owner_without_a_size_allows_nothing() {
    let plot = Estate::working().plot();
    let in_team = |spec| merged(spec, json!({"template": {"metadata": {"labels": {"team": "a"}}}}));
    plot.kubectl("create poddisruptionbudget share --selector=team=a --max-unavailable=30%");
    plot.create(&BUDGETS, &json!({"metadata": {"name": "none"}, "spec": {"minAvailable": 1}}));
    plot.await_status(&BUDGETS, "none", json!({"desiredHealthy": 1, "observedGeneration": 1}));
    plot.await_event(&["controllermanager Normal NoPods: No matching pods found"]);
    plot.create(&DEPLOYMENTS, &app("web", "1", in_team(json!({"replicas": 3}))));
    plot.create(&STATEFUL_SETS, &app("db", "unready", in_team(json!({"replicas": 2}))));
    plot.await_status(
        &BUDGETS,
        "share",
        json!({"expectedPods": 5, "desiredHealthy": 3, "currentHealthy": 3, "disruptionsAllowed": 0}),
    );
    plot.await_condition(&BUDGETS, "share", "DisruptionAllowed False InsufficientPods");

    plot.create(&PODS, &merged(objects::pod("bare", "bare"), json!({"metadata": {"labels": {"team": "a"}}})));
    plot.await_event(&["Warning UnmanagedPods: Pods selected by this PodDisruptionBudget (selector: &LabelSelector{MatchLabels:map[string]string{team: a,}"]);
    plot.await_status(&BUDGETS, "share", json!({"expectedPods": 5, "disruptionsAllowed": 1}));
    plot.create(&JOBS, &job("work", "1", in_team(json!({}))));
    plot.await_condition(
        &BUDGETS,
        "share",
        "DisruptionAllowed False SyncFailed: jobs.batch does not implement the scale subresource",
    );
    plot.await_event(&["Warning CalculateExpectedPodCountFailed: Failed to calculate the number of expected pods: jobs.batch"]);
    plot.await_status(&BUDGETS, "share", json!({"disruptionsAllowed": 0}));
}

#[test]
fn an_eviction_that_was_granted_or_announced_lapses_after_two_minutes() {
    let plot = Estate::working().plot();
    ["late", "recent"].iter().for_each(|name| drop(plot.create(&PODS, &objects::pod(name, "web"))));
    plot.create(&BUDGETS, &json!({"metadata": {"name": "all"}, "spec": {"minAvailable": 0, "selector": {}}}));
    plot.await_status(&BUDGETS, "all", json!({"expectedPods": 2, "disruptionsAllowed": 2}));
    let (recent, late) = (ago(-3600), ago(117));
    let granted = json!({"status": {"disruptedPods": {"late": late, "recent": recent, "gone": recent}}});
    plot.estate
        .api
        .send(Request::patch(BUDGETS.object(&plot.name, "all").join("status"), &Patch::Merge(granted)));
    plot.await_status(&BUDGETS, "all", json!({"currentHealthy": 1, "disruptedPods": {"recent": recent}}));
    plot.await_event(&["Warning NotDeleted: Pod was expected by PDB "]);

    for (pod, since) in plot.running(2).iter().rev().zip([&recent, &late]) {
        let target = json!({"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI", "lastTransitionTime": since});
        let patch = Patch::Strategic(json!({"status": {"conditions": [target]}}));
        plot.estate.api.send(Request::patch(PODS.object(&plot.name, name(pod)).join("status"), &patch));
    }
    plot.await_condition(&PODS, "late", "DisruptionTarget False null: null");
    plot.await_condition(&PODS, "recent", "DisruptionTarget True");

    plot.kubectl("create poddisruptionbudget second --selector=app=web --min-available=1");
    plot.await_status(&BUDGETS, "second", json!({"expectedPods": 2}));
    plot.set_metadata(&PODS, "late", "labels", Value::from_iter([("poked", "yes")]));
    plot.await_event(&[
        "Warning MultiplePodDisruptionBudgets: Pod \"",
        "matches multiple PodDisruptionBudgets.  Chose",
    ]);
}
