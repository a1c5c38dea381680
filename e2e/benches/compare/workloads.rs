//! Deployments and Jobs, with the real scheduler and stand-in kubelets.

use std::thread;
use std::time::Duration;

use kcm_client::{Patch, Request};
use kcm_e2e::objects::{PODS, SECRETS, name, reference};
use kcm_e2e::workloads::{DEPLOYMENTS, JOBS, REPLICA_SETS, merged};
use kcm_e2e::{Process, Program};
use serde_json::{Value, json};

use crate::cluster::{Cluster, progress};
use crate::report::{Report, Target};
use crate::waiting::{await_all, count, poll_until, time};
use crate::workload;

const ROLLED: usize = 1000;
const COMPLETIONS: usize = 5000;
const PARALLELISM: usize = 500;
const WITH_HISTORY: usize = 3000;
const OLD_SETS: usize = 10;
const STRANGERS: usize = 10_000;
const ROLLED_AMONG_STRANGERS: usize = 50;

/// The benchmark's pod, left to the scheduler.
pub fn template(name: &str, tag: &str) -> Value {
    let mut template = workload::controller(name, 0)["spec"]["template"].take();
    template["spec"]["nodeName"].take();
    template["spec"]["containers"][0]["image"] =
        format!("registry.example.com/storefront/checkout:{tag}").into();
    template
}

pub fn deployment(number: usize, replicas: usize, history: usize) -> Value {
    let name = format!("checkout-{number}");
    let spec = json!({
        "replicas": replicas,
        "revisionHistoryLimit": history,
        "selector": {"matchLabels": {"app": name}},
        "template": template(&name, "first"),
    });
    json!({"metadata": {"name": name}, "spec": spec})
}

/// Starts a manager, and waits until it has synced a Deployment and then been idle for a second.
fn rested(cluster: &Cluster, program: Program) -> Process {
    let (manager, _) = cluster.start_manager(program, Program::UNLIMITED);
    cluster.await_collector(&[SECRETS]);
    let namespace = cluster.plane.namespace("last");
    cluster.api.create(&DEPLOYMENTS, &namespace, &deployment(0, 0, 0));
    await_all(cluster, &DEPLOYMENTS, &namespace, 1, is_rolled_out);
    let mut used = Duration::ZERO;
    while manager.cpu_time() - std::mem::replace(&mut used, manager.cpu_time()) > Duration::from_millis(50) {
        thread::sleep(Duration::from_secs(1));
    }
    manager
}

fn is_rolled_out(deployment: &Value) -> bool {
    let (status, wanted) = (&deployment["status"], deployment["spec"]["replicas"].as_u64());
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"]
            .iter()
            .all(|field| status[field].as_u64().or(Some(0)) == wanted)
}

/// Creates `count` Deployments of 3 pods, and returns a function that rolls them all. They keep no history, so
/// that every rollout starts from the same state.
fn deploy(cluster: &Cluster, namespace: &str, count: usize) -> impl Fn() {
    let _manager = cluster.start_manager(Program::Kcm, Program::UNLIMITED);
    let create = |number| Request::create(DEPLOYMENTS.collection(namespace), &deployment(number, 3, 0));
    cluster.api.send_all((0..count).map(create), || {});
    await_all(cluster, &DEPLOYMENTS, namespace, count, is_rolled_out);
    move || {
        let image = format!("registry.example.com/storefront/checkout:{}", fastrand::u32(..));
        let patch = Patch::Strategic(
            json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}}),
        );
        let edit =
            |number| Request::patch(DEPLOYMENTS.object(namespace, &format!("checkout-{number}")), &patch);
        cluster.api.send_all((0..count).map(edit), || {});
        await_all(cluster, &DEPLOYMENTS, namespace, count, is_rolled_out);
    }
}

pub fn rolling(cluster: &Cluster, report: &mut Report) {
    let (_fleet, namespace) = (cluster.start_fleet(), cluster.plane.namespace("rolling"));
    let roll = deploy(cluster, &namespace, ROLLED);
    let [wall, cpu] =
        report.compare("Rolling 1,000 Deployments", |program| time(&rested(cluster, program), &roll));
    report.add("Rolling 1,000 Deployments of 3 pods", "s", wall, Target::Better(1.0));
    report.add("Own CPU for those rollouts", "s", cpu, Target::Better(4.0));
}

pub fn among_strangers(cluster: &Cluster, report: &mut Report) {
    let (_fleet, namespace) = (cluster.start_fleet(), cluster.plane.namespace("crowded"));
    let roll = deploy(cluster, &namespace, ROLLED_AMONG_STRANGERS);
    let cpu = |report: &Report, label| {
        report.compare(label, |program| [time(&rested(cluster, program), &roll)[1]])[0]
    };
    let alone = cpu(report, "Rolling 50 Deployments");

    // Orphans are the worst neighbours, since any owner might adopt them. No scheduler takes these.
    let stranger = |number| {
        let own =
            json!({"metadata": {"name": format!("stranger-{number}")}, "spec": {"schedulerName": "none"}});
        Request::create(PODS.collection(&namespace), &merged(template("stranger", "1"), own))
    };
    cluster.api.send_all((0..STRANGERS).map(stranger), || {});
    let crowded = cpu(report, "Rolling them among 10,000 other pods");
    report.add_increase(
        "Own CPU, rolling 50 Deployments among 10,000 unrelated pods",
        "s",
        alone,
        crowded,
        0.1,
    );
}

pub fn large_job(cluster: &Cluster, report: &mut Report) {
    let (_fleet, api) = (cluster.start_fleet(), &cluster.api);
    let [wall, cpu] = report.compare("A Job of 5,000 completions", |program| {
        let (manager, namespace) = (rested(cluster, program), cluster.plane.namespace("job"));
        let template = merged(template("batch", "exit-0"), json!({"spec": {"restartPolicy": "Never"}}));
        let spec = json!({"completions": COMPLETIONS, "parallelism": PARALLELISM, "template": template});
        let times = time(&manager, || {
            api.create(&JOBS, &namespace, &json!({"metadata": {"name": "batch"}, "spec": spec}));
            await_all(cluster, &JOBS, &namespace, 1, |job| job["status"]["completionTime"].is_string());
        });
        // Upstream now and then runs a few pods too many.
        if program == Program::Kcm {
            assert_eq!(api.get(&JOBS, &namespace, "batch")["status"]["succeeded"], COMPLETIONS);
        }
        api.delete(&JOBS, &namespace, "batch");
        poll_until(cluster, &Request::get(PODS.collection(&namespace)).query("limit", 1), 0);
        times
    });
    report.add("A Job of 5,000 completions", "s", wall, Target::Better(1.0));
    report.add("Own CPU for that Job", "s", cpu, Target::Better(4.0));
}

pub fn with_history(cluster: &Cluster, report: &mut Report) {
    let (api, namespace) = (&cluster.api, cluster.plane.namespace("history"));
    let create =
        |number| Request::create(DEPLOYMENTS.collection(&namespace), &deployment(number, 0, OLD_SETS));
    api.send_all((0..WITH_HISTORY).map(create), || {});
    let old_set = |owner: &Value, revision: usize| {
        let (hash, app) = (format!("7c9f8d{revision:04}"), name(owner));
        let template = merged(
            template(app, &revision.to_string()),
            json!({"metadata": {"labels": {"pod-template-hash": hash}}}),
        );
        let metadata = json!({
            "name": format!("{app}-{hash}"),
            "labels": template["metadata"]["labels"],
            "annotations": {
                "deployment.kubernetes.io/revision": revision.to_string(),
                "deployment.kubernetes.io/desired-replicas": "3",
                "deployment.kubernetes.io/max-replicas": "4",
            },
            "ownerReferences": [merged(reference(&DEPLOYMENTS, owner), json!({"controller": true}))],
        });
        let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": app, "pod-template-hash": hash}}, "template": template});
        Request::create(REPLICA_SETS.collection(&namespace), &json!({"metadata": metadata, "spec": spec}))
    };
    let (owners, bar) =
        (api.list(&DEPLOYMENTS, &namespace), progress("Creating old ReplicaSets", WITH_HISTORY * OLD_SETS));
    api.send_all(
        owners.iter().flat_map(|owner| (1..=OLD_SETS).map(|revision| old_set(owner, revision))),
        || bar.inc(1),
    );
    bar.finish();
    drop(rested(cluster, Program::Kcm));
    let sets = count(cluster, &Request::get(REPLICA_SETS.collection(&namespace)));
    assert_eq!(sets, WITH_HISTORY * (OLD_SETS + 1), "each Deployment should have got its current ReplicaSet");

    let [memory] =
        report.compare("3,000 Deployments with history", |program| [rested(cluster, program).peak_memory()]);
    report.add(
        "Peak memory, 3,000 Deployments with 10 old ReplicaSets each",
        "MiB",
        memory,
        Target::Better(5.0),
    );
}
