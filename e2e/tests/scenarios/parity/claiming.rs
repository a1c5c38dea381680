//! Adopting and releasing pods.

use kcm_e2e::objects::{self, PODS, RCS, controlled_by, name};
use kcm_e2e::{Program, wait_eq, wait_until};
use serde_json::json;

use crate::scene::Scene;

fn reads_of_web(scene: &Scene) -> usize {
    scene.proxy.seen(|seen| seen.method == "GET" && seen.path.ends_with("/web")).len()
}

fn pod_writes(scene: &Scene) -> [usize; 3] {
    ["POST", "PATCH", "DELETE"].map(|method| scene.pod_requests(method).len())
}

#[test]
fn selected_orphans_are_adopted_and_counted() {
    let mut scene = Scene::prepare();
    for (name, app) in [("a", "web"), ("b", "web"), ("stranger", "db")] {
        scene.create_pod(&objects::pod(name, app));
    }
    scene.start_manager(Program::UNLIMITED);
    scene.proxy.watches("pods").hold();
    let first_sync = scene.gate_creates();
    let web = scene.create_web(3);
    wait_eq(|| pod_writes(&scene), [1, 2, 0]);
    assert_eq!(reads_of_web(&scene), 1);
    scene.proxy.watches("pods").release();
    first_sync.open();

    wait_eq(|| ["replicas", "fullyLabeledReplicas"].map(|field| scene.status(field)), [3, 1]);
    scene.provoke_sync();
    let owned = scene
        .pods()
        .iter()
        .map(|pod| pod["metadata"]["ownerReferences"] == controlled_by(&web))
        .collect::<Vec<_>>();
    assert_eq!(owned, [true, true, false, true]);
}

#[test]
fn an_orphan_that_gains_the_label_is_adopted() {
    let scene = Scene::start();
    scene.create_web(1);
    scene.settles_at(1, 1);
    let mut pod = objects::pod("late", "db");
    pod["metadata"]["annotations"] = json!({"controller.kubernetes.io/pod-deletion-cost": "9"});
    scene.create_pod(&pod);
    scene.api.patch(&PODS, &scene.namespace, "late", json!({"metadata": {"labels": {"app": "web"}}}));
    wait_eq(|| scene.live_pods(), ["late"]);
}

/// The manager's cache goes on showing a `web` that has been replaced, or is being deleted.
fn nothing_is_adopted_for_an_outdated_owner(recreate: bool) {
    let scene = Scene::start();
    let mut web = objects::rc("web", 0);
    web["metadata"]["finalizers"] = if recreate { json!([]) } else { json!(["example.com/keep"]) };
    scene.create_rc(&web);
    scene.settles_at(0, 0);
    let (reads, status_writes) = (reads_of_web(&scene), scene.status_writes().len());

    scene.proxy.watches("replicationcontrollers").hold();
    scene.api.delete(&RCS, &scene.namespace, "web");
    if recreate {
        scene.create_rc(&web);
    }
    scene.create_pod(&objects::pod("orphan", "web"));
    wait_until("retries", || reads_of_web(&scene) >= reads + 3);
    assert_eq!((pod_writes(&scene), scene.status_writes().len()), ([0, 0, 0], status_writes));
}

#[test]
fn nothing_is_adopted_for_a_replaced_owner() {
    nothing_is_adopted_for_an_outdated_owner(true);
}

#[test]
fn nothing_is_adopted_for_an_owner_just_deleted() {
    nothing_is_adopted_for_an_outdated_owner(false);
}

#[test]
fn relabelled_and_failed_pods_are_replaced_but_not_deleted() {
    let scene = Scene::start();
    let web = scene.create_web(3);
    scene.settles_at(3, 3);
    let pods = scene.live_pods();
    let owners =
        |pod: &str| scene.api.get(&PODS, &scene.namespace, pod)["metadata"]["ownerReferences"].take();

    scene.api.patch(&PODS, &scene.namespace, &pods[0], json!({"metadata": {"labels": {"app": "debug"}}}));
    wait_eq(|| (scene.live_pods().len(), owners(&pods[0])), (4, json!(null)));
    scene.provoke_sync();
    assert_eq!(pod_writes(&scene), [4, 1, 0]);

    scene.report(&pods[1], json!({"phase": "Failed"}));
    wait_eq(|| scene.live_pods().len(), 5);
    scene.provoke_sync();
    assert_eq!((pod_writes(&scene), owners(&pods[1])), ([5, 1, 0], controlled_by(&web)));
    wait_eq(|| scene.status("replicas"), 3);
}

#[test]
fn an_owner_being_deleted_only_reports() {
    let mut scene = Scene::prepare();
    let mut web = objects::rc("web", 3);
    web["metadata"]["finalizers"] = json!(["example.com/keep"]);
    let web = scene.create_rc(&web);
    scene.api.delete(&RCS, &scene.namespace, name(&web));
    for (name, app, owned) in
        [("owned", "web", true), ("relabelled", "debug", true), ("orphan", "web", false)]
    {
        let mut pod = objects::pod(name, app);
        pod["metadata"]["ownerReferences"] = if owned { controlled_by(&web) } else { json!([]) };
        scene.create_pod(&pod);
    }
    scene.start_manager(Program::UNLIMITED);
    wait_eq(|| scene.status("replicas"), 1);
    scene.provoke_sync();
    assert_eq!(pod_writes(&scene), [0, 0, 0]);
}
