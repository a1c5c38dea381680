//! Workloads pass from one manager to the other and back, and nothing is replaced.

use std::collections::BTreeSet;

use kcm_client::{Request, Resource};
use kcm_e2e::objects::{CLAIMS, NAMESPACES, PODS, SERVICE_ACCOUNTS, ago, is_live, is_ready, name, text};
use kcm_e2e::workloads::{
    AUTOSCALERS, BUDGETS, DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, REVISIONS, STATEFUL_SETS,
};
use kcm_e2e::{Program, wait_eq, wait_until};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};
use crate::scene::EMPTY_PLAN;
use crate::works::tag;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chart");
const ROLLED: [Resource; 3] = [DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS];

fn helm(plot: &Plot, tag: &str, more: &[&str]) {
    plot.estate.metrics().set(
        "external.metrics.k8s.io",
        &plot.name,
        "queue",
        json!([{"timestamp": ago(0), "value": "10"}]),
    );
    let image = format!("--set-string=tag={tag}");
    plot.estate.plane.run(
        "helm",
        &[&["upgrade", "--install", "all", CHART, "-n", &plot.name, "--timeout=120s", &image], more].concat(),
    );
}

/// Installs or upgrades the chart, and waits until all of it runs.
fn install(plot: &Plot, tag: &str) {
    helm(plot, tag, &[]);
    await_rollouts(plot);
    plot.await_condition(&AUTOSCALERS, "web", "ScalingActive True");
    plot.await_status(&BUDGETS, "web", json!({"currentHealthy": 4}));
}

fn rolled(plot: &Plot) -> impl Iterator<Item = (Resource, String)> {
    ROLLED
        .into_iter()
        .flat_map(|resource| plot.names(&resource).into_iter().map(move |name| (resource.clone(), name)))
}

fn await_rollouts(plot: &Plot) {
    rolled(plot).for_each(|(resource, name)| plot.await_rollout(&format!("{resource}/{name}")));
}

/// Every object that a controller makes, with what would show that it was remade, promoted or resized.
fn inventory(estate: &Estate) -> BTreeSet<String> {
    let show = |object: Value| {
        let (metadata, spec) = (&object["metadata"], &object["spec"]);
        let revision = &metadata["annotations"]["deployment.kubernetes.io/revision"];
        json!([
            name(&object),
            metadata["uid"],
            metadata["deletionTimestamp"],
            metadata["ownerReferences"],
            object["revision"],
            revision,
            spec["replicas"]
        ])
        .to_string()
    };
    [PODS, REPLICA_SETS, REVISIONS, JOBS, CLAIMS]
        .iter()
        .flat_map(|resource| estate.api.list(resource, ""))
        .map(show)
        .collect()
}

/// Waits until `kcm plan` is empty, swaps the manager, has it sync everything, and checks that nothing has changed.
#[track_caller]
fn hand_over(plots: &[&Plot], successor: Program) {
    let estate = &plots[0].estate;
    wait_until("the pods to start or go", || {
        estate
            .api
            .list(&PODS, "")
            .iter()
            .all(|pod| pod["status"]["phase"] != "Pending" && pod["metadata"]["deletionTimestamp"].is_null())
    });
    wait_eq(|| estate.plan(&[]), (Some(0), EMPTY_PLAN.to_owned()));
    let before = inventory(estate);
    estate.start_program(successor, &[]);
    for plot in plots {
        rolled(plot).for_each(|(resource, name)| plot.provoke_sync(&resource, &name));
    }
    plots[0].collect_garbage();
    let after = inventory(estate);
    assert_eq!(Vec::from_iter(before.symmetric_difference(&after)), [""; 0], "after {successor:?} took over");
}

/// The text of each revision's `data`, and the name of each of the StatefulSet's.
fn revision_bytes(plot: &Plot) -> BTreeSet<String> {
    let read = |revision: &String| {
        let whole =
            plot.estate.api.try_send(Request::get(REVISIONS.object(&plot.name, revision))).unwrap().bytes;
        let data = String::from_utf8_lossy(&whole).split_once(r#""data":{"spec""#).unwrap().1.to_owned();
        if revision.starts_with("db-") { format!("{revision} {data}") } else { data }
    };
    plot.names(&REVISIONS).iter().map(read).collect()
}

#[test]
fn settled_workloads_pass_both_ways_and_revisions_have_upstreams_bytes() {
    let estate = Estate::prepare_for_work();
    let (plot, twin) = (estate.plot(), estate.plot());
    let advance_job = |done: usize| {
        plot.await_status(&JOBS, "work", json!({"ready": 1}));
        plot.finish(
            plot.list(&PODS).iter().find(|pod| is_live(pod) && name(pod).starts_with("work-")).unwrap(),
            0,
        );
        plot.await_status(&JOBS, "work", json!({"succeeded": done, "failed": 0, "ready": 1}));
    };
    estate.start_program(Program::Upstream, &[]);
    helm(&plot, "1", &["--wait"]);
    install(&plot, "1");
    install(&twin, "1");
    install(&twin, "2");
    advance_job(1);

    hand_over(&[&plot, &twin], Program::Kcm);
    helm(&plot, "2", &["--wait"]);
    await_rollouts(&plot);
    advance_job(2);
    assert_eq!(revision_bytes(&plot), revision_bytes(&twin));
    assert!(
        revision_bytes(&plot)
            .iter()
            .all(|data| data.contains(r"\u003cb\u003eR\u0026D") && data.contains("日本語"))
    );

    hand_over(&[&plot, &twin], Program::Upstream);
    advance_job(3);
    // Each finds the other's earlier revisions again.
    for (tag, next) in [("1", Program::Kcm), ("2", Program::Upstream)] {
        install(&plot, tag);
        assert_eq!([REPLICA_SETS, REVISIONS].map(|resource| plot.names(&resource).len()), [3, 4]);
        hand_over(&[&plot], next);
    }
}

#[test]
fn a_rollout_that_one_manager_began_is_finished_by_the_other() {
    let plot = Estate::prepare_for_work().plot();
    plot.estate.start_program(Program::Upstream, &[]);
    install(&plot, "1");
    for (stalling, successor) in [("unready-a", Program::Kcm), ("unready-b", Program::Upstream)] {
        let new_pods = || {
            Vec::from_iter(
                plot.list(&PODS)
                    .into_iter()
                    .filter(|pod| tag(pod) == stalling && pod["status"]["phase"] == "Running"),
            )
        };
        helm(&plot, stalling, &[]);
        wait_eq(|| new_pods().len(), 2 + 1 + 1);
        let begun = new_pods();
        hand_over(&[&plot], successor);
        wait_until("the rollouts", || {
            new_pods()
                .iter()
                .filter(|pod| is_live(pod) && !is_ready(pod))
                .for_each(|pod| plot.make_ready(pod));
            new_pods().iter().filter(|pod| is_ready(pod)).count() == 4 + 2 + 3
        });
        await_rollouts(&plot);
        assert!(begun.iter().all(|pod| plot.metadata(&PODS, name(pod), "uid") == pod["metadata"]["uid"]));
    }
}

#[test]
fn revisions_with_the_bytes_of_1_33_are_the_same_revisions() {
    let plot = Estate::prepare_for_work().plot();
    plot.estate.start_program(Program::Upstream, &[]);
    install(&plot, "1");
    wait_eq(|| plot.estate.plan(&[]), (Some(0), EMPTY_PLAN.to_owned()));
    plot.estate.stop_manager();
    for mut revision in plot.list(&REVISIONS) {
        plot.estate.api.delete(&REVISIONS, &plot.name, name(&revision));
        revision["data"]["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
        revision["metadata"]["resourceVersion"].take();
        plot.create(&REVISIONS, &revision);
    }
    assert!(revision_bytes(&plot).iter().all(|data| data.contains(r#""creationTimestamp":null"#)));
    hand_over(&[&plot], Program::Kcm);

    install(&plot, "2");
    for object in ["statefulset/db", "daemonset/agent"] {
        plot.kubectl(&format!("rollout undo {object}"));
        plot.await_rollout(object);
    }
    let mut numbers =
        Vec::from_iter(plot.list(&REVISIONS).iter().map(|revision| text(&revision["revision"])));
    numbers.sort();
    assert_eq!(numbers, ["2", "2", "3", "3"]);
}

/// `KCM_E2E_MANIFESTS` names a folder of further manifests to do this with.
#[test]
fn whatever_is_applied_passes_both_ways() {
    let estate = Estate::prepare_for_work();
    estate.start_program(Program::Upstream, &[]);
    let own = estate.plot();
    own.kubectl("create deployment web --image=example.com/app:1");
    let files = std::env::var_os("KCM_E2E_MANIFESTS")
        .into_iter()
        .flat_map(|folder| std::fs::read_dir(folder).unwrap());
    for file in files
        .map(|entry| entry.unwrap().path())
        .filter(|file| file.extension().is_some_and(|extension| extension == "yaml"))
    {
        let (home, objects) = (
            estate.plane.namespace("app"),
            serde_saphyr::from_multiple::<Value>(&std::fs::read_to_string(file).unwrap()).unwrap(),
        );
        // No container runs here that could answer a webhook.
        let items = Vec::from_iter(
            objects
                .into_iter()
                .filter(|object| object.is_object() && object["kind"] != "ValidatingWebhookConfiguration"),
        );
        let namespace =
            items.iter().find_map(|object| object["metadata"]["namespace"].as_str()).unwrap_or(&home);
        let _ = estate
            .api
            .try_send(Request::create(NAMESPACES.collection(""), &json!({"metadata": {"name": namespace}})));
        for account in items
            .iter()
            .filter_map(|object| object["spec"]["template"]["spec"]["serviceAccountName"].as_str())
        {
            let _ = estate.api.try_send(Request::create(
                SERVICE_ACCOUNTS.collection(namespace),
                &json!({"metadata": {"name": account}}),
            ));
        }
        let list = estate
            .plane
            .write("list.json", &json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
        estate.plane.kubectl(&["apply", "-n", namespace, "-f", list.to_str().unwrap()]);
    }
    let plots = Vec::from_iter(
        estate
            .api
            .list(&NAMESPACES, "")
            .iter()
            .map(|namespace| Plot { estate: estate.clone(), name: name(namespace).to_owned() }),
    );
    let all = Vec::from_iter([&own].into_iter().chain(plots.iter().filter(|plot| plot.name != own.name)));
    all.iter().for_each(|plot| await_rollouts(plot));
    hand_over(&all, Program::Kcm);
    for plot in &all {
        rolled(plot)
            .for_each(|(resource, name)| drop(plot.kubectl(&format!("rollout restart {resource}/{name}"))));
        await_rollouts(plot);
    }
    hand_over(&all, Program::Upstream);
}
