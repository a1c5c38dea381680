//! Where the workload controllers do better than upstream's.

use kcm_client::Resource;
use kcm_e2e::objects::{EVENTS, PODS, ago, name};
use kcm_e2e::proxy::{Action, Protocol, Proxy};
use kcm_e2e::workloads::{AUTOSCALERS, CRON_JOBS, DEPLOYMENTS, JOBS, REPLICA_SETS, app, job};
use kcm_e2e::{wait_eq, wait_until};
use serde_json::json;

use crate::estate::Estate;
use crate::works::tag;

#[test]
fn a_webhook_that_edits_templates_costs_one_more_replica_set() {
    use base64::Engine;
    let (plot, encode) =
        (Estate::working().plot(), |text: String| base64::prelude::BASE64_STANDARD.encode(text));
    let (estate, webhook) = (&plot.estate, Proxy::start(&plot.estate.plane, "", Protocol::Http1));
    webhook.intercept(move |seen| {
        let (request, path) = (&seen.json()["request"], "/spec/template/spec/containers/0/env");
        let patch = encode(json!([{"op": "add", "path": path, "value": [{"name": "INJECTED", "value": request["uid"]}]}]).to_string());
        let response = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Action::Answer(json!({"code": 200, "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
    });
    let hook = json!({
        "name": "inject.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"url": webhook.url(), "caBundle": encode(estate.plane.authority.certificate())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": plot.name}},
        "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["replicasets"]}],
    });
    let hooks = Resource::new(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    );
    estate.api.create(&hooks, "", &json!({"metadata": {"name": plot.name}, "webhooks": [hook]}));
    let probe =
        kcm_client::Request::create(REPLICA_SETS.collection(&plot.name), &app("probe", "1", json!({})))
            .query("dryRun", "All");
    wait_until("the webhook", || estate.api.send(probe.clone()).to_string().contains("INJECTED"));

    plot.create(&DEPLOYMENTS, &app("web", "1", json!({"replicas": 2})));
    plot.await_event(&["Warning ReplicaSetTemplateModified: "]);
    plot.await_rollout("deployment/web");
    plot.provoke_sync(&DEPLOYMENTS, "web");
    assert_eq!(plot.names(&REPLICA_SETS).len(), 2);
    plot.set_image("deployment/web", "2");
    plot.await_rollout("deployment/web");
    plot.provoke_sync(&DEPLOYMENTS, "web");
    assert!(plot.names(&REPLICA_SETS).len() == 3 && plot.running(2).iter().all(|pod| tag(pod) == "2"));
}

#[test]
fn a_job_counts_exactly_through_lost_replies_refusals_and_kills() {
    let plot = Estate::prepare_for_work().plot();
    let (estate, mut random) = (&plot.estate, fastrand::Rng::with_seed(1));
    estate.proxy.intercept(move |seen| match random.u8(..12) {
        _ if seen.method == "GET" || !seen.user_agent.contains("job-controller") => Action::Forward,
        0 => Action::LoseReply,
        1 => Action::refuse(500, "InternalError", "unlucky"),
        _ => Action::Forward,
    });
    for (name, mode) in [("plain", "NonIndexed"), ("indexed", "Indexed")] {
        plot.create(
            &JOBS,
            &job(name, "exit-0", json!({"completions": 60, "parallelism": 7, "completionMode": mode})),
        );
    }
    for pods in [20, 50, 90] {
        estate.start_manager(&[]);
        wait_until("more pods", || plot.names(&PODS).len() >= pods);
        estate.stop_manager();
        wait_eq(|| estate.proxy.seen(|seen| seen.method != "GET" && seen.answered.is_none()).len(), 0);
    }
    estate.start_manager(&[]);
    for name in ["plain", "indexed"] {
        plot.await_condition(&JOBS, name, "Complete True");
        plot.await_status(&JOBS, name, json!({"succeeded": 60, "failed": 0}));
    }
    assert_eq!(
        plot.list(&PODS).iter().filter(|pod| pod["metadata"]["finalizers"].is_null()).map(name).count(),
        120
    );
}

#[test]
fn an_absurd_metric_scales_to_the_maximum() {
    let plot = Estate::working().plot();
    let item = json!({"timestamp": ago(0), "value": "9E"});
    plot.estate.metrics().set("external.metrics.k8s.io", &plot.name, "queue", json!([item, item]));
    plot.create(&DEPLOYMENTS, &app("web", "1", json!({"replicas": 2})));
    let metric = json!({"type": "External", "external": {"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": "1m"}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    plot.create(&AUTOSCALERS, &json!({"metadata": {"name": "web"}, "spec": {"scaleTargetRef": target, "maxReplicas": 5, "metrics": [metric]}}));
    plot.await_status(&DEPLOYMENTS, "web", json!({"replicas": 5}));
    plot.await_condition(&AUTOSCALERS, "web", "ScalingLimited True TooManyReplicas");
}

#[test]
fn a_replaced_job_is_not_reported_as_unexpected() {
    let plot = Estate::working().plot();
    let template = json!({"spec": job("cron", "1", json!({}))["spec"]});
    let spec = json!({"schedule": "@every 2s", "concurrencyPolicy": "Replace", "jobTemplate": template});
    plot.create(&CRON_JOBS, &json!({"metadata": {"name": "cron"}, "spec": spec}));
    plot.await_event(&["Normal SuccessfulDelete: Deleted job cron-"]);
    // Events arrive in order, so this one comes after any from the replacing sync.
    plot.patch(&CRON_JOBS, "cron", json!({"spec": {"suspend": true}}));
    wait_until("the new Job", || !plot.names(&JOBS).is_empty());
    plot.kubectl("delete jobs --all");
    plot.await_event(&["Normal MissingJob: "]);
    assert!(plot.list(&EVENTS).iter().all(|event| event["reason"] != "UnexpectedJob"));
}
