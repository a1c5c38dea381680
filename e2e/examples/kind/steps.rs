//! What is done to the cluster, in order. Each step leaves it settled.

use std::collections::BTreeSet;
use std::time::Duration;

use kcm_e2e::objects::{
    CLAIMS, CONFIG_MAPS, NODES, PODS, SERVICES, SIGNING_REQUESTS, SLICES, condition_of, is_live, is_ready,
    name, text,
};
use kcm_e2e::workloads::CRON_JOBS;
use kcm_e2e::{definitions, output_of, wait_eq, wait_eq_within, wait_for, wait_until};
use serde_json::Value;

use crate::cluster::Cluster;

const IMAGE: &str = concat!("localhost/kcm:", env!("CARGO_PKG_VERSION"));

/// The pods of `workloads.yaml` that are meant to run, less those of the CronJob.
fn servers(cluster: &Cluster) -> Vec<Value> {
    let mut pods = cluster.api().list(&PODS, "default");
    pods.retain(|pod| is_live(pod) && pod["metadata"]["labels"]["app"].is_string());
    pods
}

/// Waits until the ReplicationController's and the Deployment's pods are all ready on one node, and the others in their places.
#[track_caller]
fn await_servers_on(cluster: &Cluster, node: &str, is_worker_up: bool) {
    let (home, worker) = (cluster.control_plane(), cluster.worker());
    let place = |app: &str, node: &str| format!("{app} on {node}");
    let mut expected = ["old", "old", "web", "web", "web"].map(|app| place(app, node)).to_vec();
    expected.extend([place("db", &home), place("agent", &home)]);
    expected.extend(is_worker_up.then(|| place("agent", &worker)));
    expected.sort();
    let places = || {
        let ready = servers(cluster).into_iter().filter(is_ready);
        let mut places = Vec::from_iter(
            ready.map(|pod| place(&text(&pod["metadata"]["labels"]["app"]), &text(&pod["spec"]["nodeName"]))),
        );
        places.sort();
        places
    };
    wait_eq_within(Duration::from_mins(4), places, expected);
}

/// Waits until the Service has exactly the Deployment's pods, and one of them answers another pod through it.
#[track_caller]
fn await_service(cluster: &Cluster, answer: &str) {
    let api = cluster.api();
    let serving = || {
        let endpoints =
            api.list(&SLICES, "default").into_iter().filter(|slice| name(slice).starts_with("web-"));
        let endpoints =
            endpoints.flat_map(|slice| slice["endpoints"].as_array().cloned().unwrap_or_default());
        BTreeSet::from_iter(
            endpoints.filter(|own| own["conditions"]["ready"] == true).map(|own| text(&own["addresses"][0])),
        )
    };
    let pods = servers(cluster).into_iter().filter(|pod| name(pod).starts_with("web-"));
    wait_eq(serving, BTreeSet::from_iter(pods.map(|pod| text(&pod["status"]["podIP"]))));
    let address = text(&api.get(&SERVICES, "default", "web")["spec"]["clusterIP"]);
    wait_eq(
        || cluster.try_kubectl(&format!("exec db-0 -- wget -qO- -T2 {address}")),
        Some(format!("{answer}\n")),
    );
}

fn manager_version(cluster: &Cluster) -> String {
    let line = format!("-n kube-system exec {} -- kube-controller-manager --version", cluster.manager_pod());
    wait_for("the manager's pod", || cluster.try_kubectl(&line))
}

pub fn nodes_have_joined(cluster: &Cluster) {
    let api = cluster.api();
    cluster.kubectl("wait --for=condition=Ready nodes --all --timeout=180s");
    assert!(manager_version(cluster).starts_with("kcm "));
    let manager = api.get(&PODS, "kube-system", &cluster.manager_pod());
    assert_eq!(manager["status"]["containerStatuses"][0]["restartCount"], 0);

    let ranges = BTreeSet::from_iter(api.list(&NODES, "").iter().map(|node| text(&node["spec"]["podCIDR"])));
    assert_eq!(Vec::from_iter(ranges), ["10.244.0.0/24", "10.244.1.0/24"]);
    let info = api.get(&CONFIG_MAPS, "kube-public", "cluster-info");
    assert!(info["data"].to_string().contains("jws-kubeconfig-"), "no token has signed cluster-info");
    let is_of_join = |request: &Value| text(&request["spec"]["username"]).starts_with("system:bootstrap:");
    let request = api
        .list(&SIGNING_REQUESTS, "")
        .into_iter()
        .find(is_of_join)
        .expect("the worker has asked for nothing");
    assert_eq!(condition_of(&request, "Approved")["reason"], "AutoApproved");
    assert!(request["status"]["certificate"].is_string());
}

pub fn workloads_run(cluster: &Cluster) {
    let api = cluster.api();
    cluster
        .kubectl(&format!("taint node {} node-role.kubernetes.io/control-plane-", cluster.control_plane()));
    cluster.kubectl("apply -f e2e/kind/workloads.yaml");
    await_servers_on(cluster, &cluster.worker(), true);
    await_service(cluster, "first");
    assert_eq!(api.get(&CLAIMS, "default", "data-db-0")["spec"]["volumeName"], "local");
    wait_until("a Job of the CronJob", || {
        api.get(&CRON_JOBS, "default", "tick")["status"]["lastSuccessfulTime"].is_string()
    });
    assert!(cluster.kubectl("logs -l job-name").starts_with("tick\n"));
    cluster.kubectl(r#"patch cronjob tick -p {"spec":{"suspend":true}}"#);
}

pub fn rollouts_finish(cluster: &Cluster) {
    for workload in ["deployment/web", "statefulset/db", "daemonset/agent"] {
        cluster.kubectl(&format!("set env {workload} TEXT=second"));
        cluster.kubectl(&format!("rollout status {workload} --timeout=120s"));
    }
    await_servers_on(cluster, &cluster.worker(), true);
    await_service(cluster, "second");
    assert!(cluster.kubectl("exec db-0 -- env").contains("TEXT=second\n"));
    assert_eq!(cluster.kubectl("exec db-0 -- cat /www/index.html"), "first\n");
}

pub fn a_drain_finishes(cluster: &Cluster) {
    let worker = cluster.worker();
    let printed = cluster.kubectl(&format!("drain {worker} --ignore-daemonsets --timeout=180s"));
    assert_eq!(printed.matches("pod/web-").count(), 3, "{printed}");
    await_servers_on(cluster, &cluster.control_plane(), true);
    await_service(cluster, "second");
    cluster.kubectl(&format!("uncordon {worker}"));
    wait_eq(|| cluster.api().get(&NODES, "", &worker)["spec"]["taints"].take(), Value::Null);
    cluster.kubectl("delete pods -l app=web");
    cluster.kubectl("delete pods -l app=old");
    await_servers_on(cluster, &worker, true);
}

pub fn pods_leave_a_stopped_worker(cluster: &Cluster) {
    let (api, worker) = (cluster.api(), cluster.worker());
    cluster.docker(&format!("stop -t 0 {worker}"));
    await_servers_on(cluster, &cluster.control_plane(), false);
    await_service(cluster, "second");
    cluster.docker(&format!("start {worker}"));
    await_servers_on(cluster, &cluster.control_plane(), true);
    wait_eq(|| api.get(&NODES, "", &worker)["spec"]["taints"].take(), Value::Null);
    wait_until("the evicted pods to go", || {
        api.list(&PODS, "default").iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null())
    });
}

fn upstream_image(cluster: &Cluster) -> String {
    let server =
        cluster.api().get(&PODS, "kube-system", &format!("kube-apiserver-{}", cluster.control_plane()));
    text(&server["spec"]["containers"][0]["image"]).replace("kube-apiserver", "kube-controller-manager")
}

/// Returns when the workload controllers have been at work.
fn probe(cluster: &Cluster) {
    cluster.kubectl("create deployment probe --image=busybox:1.37 -- httpd -f");
    cluster.kubectl("rollout status deployment/probe --timeout=120s");
    cluster.kubectl("delete deployment probe --cascade=foreground --timeout=120s");
}

pub fn swapping_restarts_nothing(cluster: &Cluster) {
    let containers = || {
        let pods = cluster.api().list(&PODS, "").into_iter().filter(|pod| name(pod) != cluster.manager_pod());
        let show = |pod: Value| {
            format!(
                "{} {} {}",
                name(&pod),
                is_live(&pod),
                pod["status"]["containerStatuses"][0]["containerID"]
            )
        };
        BTreeSet::from_iter(pods.map(show))
    };
    let (before, upstream) = (containers(), upstream_image(cluster));
    for (from, to, version) in [(IMAGE, &*upstream, "Kubernetes v"), (&upstream, IMAGE, "kcm ")] {
        cluster.edit_manager(from, to);
        wait_until(version, || manager_version(cluster).starts_with(version));
        probe(cluster);
        assert_eq!(containers(), before, "after swapping to {to}");
    }
    await_service(cluster, "second");
}

pub fn the_chart_runs_beside_upstream(cluster: &Cluster) {
    cluster.edit_manager(IMAGE, &upstream_image(cluster));
    cluster.edit_manager(",tokencleaner", ",tokencleaner,-replicationcontroller");
    output_of(&mut cluster.kind("load image-archive target/image/kcm.tar"));
    cluster.kubectl(&format!("create -f {}", definitions("verticalpodautoscalers.yaml")));
    let has_vpa = || {
        cluster.try_kubectl("get verticalpodautoscalers -o name").is_some_and(|names| names.contains("/web"))
    };

    let install = "upgrade --install beside deploy/chart --namespace kcm --create-namespace --wait --set";
    cluster.helm(&format!("{install} controllers={{vpa-butler}}"));
    wait_until("the add-on's work", has_vpa);

    cluster
        .helm(&format!("{install} grantManagerRights=true,controllers={{vpa-butler,replicationcontroller}}"));
    cluster.kubectl("scale rc old --replicas=3");
    wait_eq(
        || servers(cluster).iter().filter(|pod| name(pod).starts_with("old-") && is_ready(pod)).count(),
        3,
    );
    cluster.kubectl("delete verticalpodautoscalers --all --wait=false");
    wait_until("the add-on's work under its own account", has_vpa);
    cluster.helm("uninstall beside --namespace kcm --wait");
}
