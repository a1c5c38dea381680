//! HorizontalPodAutoscalers, evaluated every second.

use kcm_client::{Patch, Request};
use kcm_e2e::objects::{self, DEFINITIONS, PODS, ago, name, widgets};
use kcm_e2e::wait_eq;
use kcm_e2e::workloads::{AUTOSCALERS, DEPLOYMENTS, app, merged};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};

const EXTERNAL: &str = "external.metrics.k8s.io";
const CUSTOM: &str = "custom.metrics.k8s.io";

fn deploy(replicas: usize, spec: Value) -> (Plot, Vec<Value>) {
    let plot = Estate::working().plot();
    plot.create(&DEPLOYMENTS, &app("web", "1", merged(json!({"replicas": replicas}), spec)));
    plot.await_rollout("deployment/web");
    let pods = plot.running(replicas);
    (plot, pods)
}

fn autoscale(plot: &Plot, name: &str, metrics: Value, spec: Value) {
    let base = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 8, "metrics": metrics});
    plot.create(&AUTOSCALERS, &json!({"metadata": {"name": name}, "spec": merged(base, spec)}));
}

fn report_use(plot: &Plot, pods: &[Value], containers: Value) {
    let item = |pod| json!({"metadata": {"name": name(pod)}, "timestamp": ago(0), "window": "0s", "containers": containers});
    plot.estate.metrics().set("metrics.k8s.io", &plot.name, "pods", pods.iter().map(item).collect());
}

fn report_queue(plot: &Plot, lengths: &[&str]) {
    let item = |length| json!({"metricName": "queue", "timestamp": ago(0), "value": length});
    plot.estate.metrics().set(EXTERNAL, &plot.name, "queue", lengths.iter().map(item).collect());
}

fn by_queue() -> Value {
    json!({"type": "External", "external": {"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": "10"}}})
}

#[track_caller]
fn await_size(plot: &Plot, replicas: usize) {
    plot.await_status(&AUTOSCALERS, "web", json!({"currentReplicas": replicas, "desiredReplicas": replicas}));
    plot.await_status(&DEPLOYMENTS, "web", json!({"replicas": replicas, "readyReplicas": replicas}));
}

#[track_caller]
fn await_reading(plot: &Plot, expected: Value) {
    plot.await_status(&AUTOSCALERS, "web", json!({"currentMetrics": [expected]}));
}

#[test]
fn cpu_scales_up_and_down_and_pods_without_a_sample_damp_both() {
    let (plot, pods) = deploy(2, json!({}));
    let cpu = |amount| json!([{"name": "app", "usage": {"cpu": amount}}]);
    report_use(&plot, &pods, cpu("100000000n"));
    plot.kubectl("autoscale deployment web --max=8 --cpu-percent=50");
    await_size(&plot, 4);
    await_reading(
        &plot,
        json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": 100, "averageValue": "100m"}}}),
    );
    let basis = "cpu resource utilization (percentage of request)";
    plot.await_event(&[&format!(
        "horizontal-pod-autoscaler Normal SuccessfulRescale: New size: 4; reason: {basis} above target"
    )]);
    let active = format!(
        "ScalingActive True ValidMetricFound: the HPA was able to successfully calculate a replica count from {basis}"
    );
    plot.await_condition(&AUTOSCALERS, "web", &active);

    report_use(&plot, &pods, cpu("1m"));
    await_reading(
        &plot,
        json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": 1, "averageValue": "1m"}}}),
    );
    plot.await_condition(&AUTOSCALERS, "web", "AbleToScale True ReadyForNewScale");
    report_use(&plot, &plot.running(4), cpu("0"));
    await_size(&plot, 1);
    plot.await_event(&["New size: 1; reason: All metrics below target"]);
    plot.await_condition(&AUTOSCALERS, "web", "ScalingLimited True TooFewReplicas: the desired replica count is less than the minimum replica count");
    plot.estate.wait_for_metric(r#"horizontal_pod_autoscaler_controller_metric_computation_total{action="scale_up",error="none",metric_type="Resource"}"#);
}

#[test]
fn the_cpu_of_a_pod_that_was_never_ready_does_not_count() {
    let (plot, pods) = deploy(2, json!({}));
    plot.report(
        &pods[1],
        json!({"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": ago(0)}]}),
    );
    plot.await_status(&DEPLOYMENTS, "web", json!({"readyReplicas": 1}));
    report_use(&plot, &pods, json!([{"name": "app", "usage": {"cpu": "150m"}}]));
    plot.kubectl("autoscale deployment web --max=8 --cpu-percent=50");
    plot.await_status(&AUTOSCALERS, "web", json!({"currentReplicas": 3, "desiredReplicas": 3}));
}

#[test]
fn one_container_can_decide() {
    let containers = json!([{"name": "app", "image": "example.com/app:1"}, {"name": "proxy", "image": "example.com/proxy:1"}]);
    let (plot, pods) = deploy(1, json!({"template": {"spec": {"containers": containers}}}));
    report_use(
        &plot,
        &pods,
        json!([{"name": "app", "usage": {"memory": "9Gi"}}, {"name": "proxy", "usage": {"memory": "307200Ki"}}]),
    );
    let metric = |target| json!([{"type": "ContainerResource", "containerResource": {"name": "memory", "container": "proxy", "target": target}}]);
    autoscale(&plot, "web", metric(json!({"type": "Utilization", "averageUtilization": 50})), json!({}));
    plot.await_event(&["Warning FailedGetContainerResourceMetric: failed to get memory utilization: missing request for memory in container proxy of Pod web-"]);
    plot.patch(
        &AUTOSCALERS,
        "web",
        json!({"spec": {"metrics": metric(json!({"type": "AverageValue", "averageValue": "100Mi"}))}}),
    );
    await_size(&plot, 3);
    let current = json!({"name": "memory", "container": "proxy", "current": {"averageValue": "300Mi"}});
    await_reading(&plot, json!({"type": "ContainerResource", "containerResource": current}));
}

#[test]
fn custom_metrics_of_pods_and_of_an_object() {
    let (plot, pods) = deploy(2, json!({}));
    let (server, metric) =
        (plot.estate.metrics(), json!({"name": "load", "selector": {"matchLabels": {"verb": "GET"}}}));
    let item = |name: &str, value| json!({"describedObject": {"name": name}, "metric": {"name": "load"}, "timestamp": ago(0), "value": value});
    server.set(
        CUSTOM,
        &plot.name,
        "pods/*/load",
        json!([item(name(&pods[0]), "1"), item(name(&pods[1]), "2")]),
    );
    autoscale(
        &plot,
        "web",
        json!([{"type": "Pods", "pods": {"metric": metric, "target": {"type": "AverageValue", "averageValue": "1"}}}]),
        json!({}),
    );
    await_size(&plot, 3);
    await_reading(
        &plot,
        json!({"type": "Pods", "pods": {"metric": metric, "current": {"averageValue": "1500m"}}}),
    );
    let asked = server.front.seen(|seen| seen.path.contains(&plot.name)).remove(0).query;
    assert!(
        asked.contains("labelSelector=app%3Dweb") && asked.contains("metricLabelSelector=verb%3DGET"),
        "{asked}"
    );

    let ingress = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "front"});
    server.set(CUSTOM, &plot.name, "ingresses.networking.k8s.io/front/load", json!([item("front", "2k")]));
    let source =
        json!({"metric": metric, "describedObject": ingress, "target": {"type": "Value", "value": "1k"}});
    plot.patch(
        &AUTOSCALERS,
        "web",
        json!({"spec": {"maxReplicas": 5, "metrics": [{"type": "Object", "object": source}]}}),
    );
    await_size(&plot, 5);
    await_reading(
        &plot,
        json!({"type": "Object", "object": {"metric": metric, "describedObject": ingress, "current": {"value": "2k"}}}),
    );
    plot.await_condition(&AUTOSCALERS, "web", "ScalingLimited True TooManyReplicas");
}

#[test]
fn a_metric_that_cannot_be_read_allows_growth_and_prevents_shrinking() {
    let (plot, _) = deploy(2, json!({}));
    report_queue(&plot, &["25", "5"]);
    let absent = merged(by_queue(), json!({"external": {"metric": {"name": "absent"}}}));
    autoscale(
        &plot,
        "web",
        json!([absent, by_queue()]),
        json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}}}),
    );
    await_size(&plot, 3);
    plot.await_event(&["New size: 3; reason: external metric queue(nil) above target"]);
    report_queue(&plot, &["0"]);
    plot.await_condition(&AUTOSCALERS, "web", "ScalingActive False FailedGetExternalMetric: the HPA was unable to compute the replica count: unable to get external metric");
    plot.await_event(&["Warning FailedComputeMetricsReplicas: invalid metrics (1 invalid out of 2), first error is: failed to get absent external metric value: "]);
    let reading = json!({"type": "External", "external": {"metric": {"name": "queue"}, "current": {"averageValue": "0"}}});
    plot.await_status(&AUTOSCALERS, "web", json!({"currentMetrics": [{"type": ""}, reading]}));
    await_size(&plot, 3);
}

#[test]
fn policies_and_windows_slow_a_change() {
    let (plot, _) = deploy(1, json!({}));
    report_queue(&plot, &["80"]);
    let behavior = json!({"scaleUp": {"policies": [{"type": "Pods", "value": 2, "periodSeconds": 1800}]}, "scaleDown": {"stabilizationWindowSeconds": 3600}});
    autoscale(&plot, "web", json!([by_queue()]), json!({"behavior": behavior}));
    await_size(&plot, 3);
    plot.await_condition(&AUTOSCALERS, "web", "ScalingLimited True ScaleUpLimit: the desired replica count is increasing faster than the maximum scale rate");
    report_queue(&plot, &["1"]);
    plot.await_condition(&AUTOSCALERS, "web", "AbleToScale True ScaleDownStabilized");
    await_size(&plot, 3);
    let brisk = json!({"stabilizationWindowSeconds": 0, "policies": [{"type": "Percent", "value": 100, "periodSeconds": 1}]});
    plot.patch(&AUTOSCALERS, "web", json!({"spec": {"behavior": {"scaleDown": brisk}}}));
    await_size(&plot, 1);
}

#[test]
fn bounds_zero_a_missing_target_and_a_rival_need_no_metrics() {
    let (plot, _) = deploy(1, json!({}));
    autoscale(&plot, "web", json!([by_queue()]), json!({"minReplicas": 2}));
    plot.await_event(&["New size: 2; reason: Current number of replicas below Spec.MinReplicas"]);
    autoscale(&plot, "rival", json!([by_queue()]), json!({}));
    plot.await_condition(
        &AUTOSCALERS,
        "web",
        "ScalingActive False AmbiguousSelector: pods by selector app=web are controlled by multiple HPAs: [",
    );
    plot.kubectl("scale deployment/web --replicas=0");
    plot.await_condition(&AUTOSCALERS, "web", "ScalingActive False ScalingDisabled: scaling is disabled since the replica count of the target is zero");
    plot.kubectl("delete deployment/web");
    plot.await_condition(
        &AUTOSCALERS,
        "web",
        "AbleToScale False FailedGetScale: the HPA controller was unable to get the target's current scale: ",
    );
}

#[test]
fn any_kind_with_a_scale_subresource_is_autoscaled_and_budgeted() {
    let (plot, widgets) = (Estate::working().plot(), widgets("scaled.example.com"));
    let mut definition = objects::definition(&widgets);
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size", "labelSelectorPath": ".status.selector"});
    definition["spec"]["versions"][0]["subresources"] = json!({"scale": scale});
    plot.estate.api.create(&DEFINITIONS, "", &definition);
    plot.estate.api.await_served(&widgets);
    let widget = merged(
        objects::owned(&widgets, "web", &[]),
        json!({"spec": {"size": 1}, "status": {"size": 1, "selector": "app in (web"}}),
    );
    let owner =
        merged(objects::reference(&widgets, &plot.create(&widgets, &widget)), json!({"controller": true}));
    report_queue(&plot, &["30"]);
    autoscale(
        &plot,
        "web",
        json!([by_queue()]),
        json!({"scaleTargetRef": {"apiVersion": widgets.api_version, "kind": "Widget"}}),
    );
    plot.await_condition(&AUTOSCALERS, "web", "AbleToScale False FailedGetScale");
    plot.await_event(&[
        "Warning FailedGetScale: ",
        "failed to parse target selector: couldn't parse the selector string \"app in (web\"",
    ]);
    plot.estate.api.send(Request::patch(
        widgets.object(&plot.name, "web"),
        &Patch::Merge(json!({"status": {"selector": "app in (web)"}})),
    ));
    wait_eq(|| plot.find(&widgets, "web").unwrap()["spec"]["size"].take(), json!(3));

    plot.create(
        &PODS,
        &merged(objects::pod("only", "web"), json!({"metadata": {"ownerReferences": [owner]}})),
    );
    plot.kubectl("create poddisruptionbudget web --selector=app=web --max-unavailable=1");
    plot.await_status(
        &kcm_e2e::workloads::BUDGETS,
        "web",
        json!({"expectedPods": 3, "desiredHealthy": 2, "currentHealthy": 1}),
    );
}
