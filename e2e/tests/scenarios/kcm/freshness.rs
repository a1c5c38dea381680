//! Stale caches and unknown outcomes, where upstream makes surplus pods.

use std::sync::Arc;
use std::time::Duration;

use kcm_client::{Patch, Request};
use kcm_e2e::objects::{self, PODS, RCS};
use kcm_e2e::proxy::{Action, Gate, Protocol, Seen};
use kcm_e2e::{ControlPlane, Program, User, wait_eq, wait_until, wait_within};
use serde_json::json;

use crate::scene::Scene;

/// How long upstream waits for pod events before it trusts its cache again.
const UPSTREAM_EXPECTATION_LIFETIME: Duration = Duration::from_secs(300);

fn fresh_reads(scene: &Scene) -> Vec<Seen> {
    scene.proxy.seen(|seen| seen.is("GET", "pods") && seen.query.contains("fieldSelector"))
}

fn names_sent(scene: &Scene) -> Vec<String> {
    scene.pod_requests("POST").iter().map(|seen| objects::name(&seen.json()).to_owned()).collect()
}

/// Named to start early, since it runs for over five minutes.
#[test]
fn a_hold_outlasts_upstreams_expectation_lifetime() {
    let scene = Scene::start();
    scene.proxy.watches("pods").hold();
    scene.create_web(10);
    wait_eq(|| scene.answered_creates(), 10);
    let lapse = scene.pod_requests("POST")[9].started + UPSTREAM_EXPECTATION_LIFETIME;
    wait_within(2 * UPSTREAM_EXPECTATION_LIFETIME, || match fresh_reads(&scene).last() {
        Some(read) if read.started > lapse => Ok(()),
        _ => Err("no fresh read after the lifetime".to_owned()),
    });
    scene.provoke_sync();
    assert_eq!(scene.pod_requests("POST").len(), 10);
    assert!(fresh_reads(&scene).len() <= 10, "fresh reads are paced");
    scene.proxy.watches("pods").release();
    scene.settles_at(10, 10);
}

#[test]
fn a_frozen_watch_is_replaced_when_writes_go_unseen() {
    let scene = Scene::start();
    scene.proxy.watches("pods").freeze();
    scene.create_web(10);
    scene.settles_at(10, 10);
    assert!(!fresh_reads(&scene).is_empty());
}

#[test]
fn a_frozen_watch_is_replaced_with_no_write_to_show_it() {
    let scene = Scene::start();
    scene.create_web(2);
    scene.settles_at(2, 2);
    scene.proxy.watches("pods").freeze();
    scene.delete_pod(&scene.live_pods()[0]);
    scene.settles_at(2, 3);
}

#[test]
fn a_pod_created_and_deleted_unseen_does_not_hold_its_owner() {
    let mut scene = Scene::prepare();
    // With its status already right, the sync writes nothing that would wake the owner again.
    scene.create_rc(&objects::rc("web", 1));
    let status = json!({"status": {"observedGeneration": 1}});
    scene.api.send(Request::patch(RCS.object(&scene.namespace, "web").join("status"), &Patch::Merge(status)));
    let gate = scene.gate_creates();
    scene.start_manager(Program::UNLIMITED);
    scene.proxy.watches("pods").freeze();
    gate.open();
    wait_eq(|| scene.answered_creates(), 1);
    scene.delete_pod(&scene.live_pods()[0]);
    scene.proxy.expire_watches("pods");
    scene.settles_at(1, 1);
    assert_eq!(scene.pod_requests("POST").len(), 2);
}

#[test]
fn a_delete_spares_another_pod_of_the_same_name() {
    let scene = Scene::start();
    scene.create_rc(&objects::rc("web", 1));
    scene.settles_at(1, 1);
    let gate = Gate::shut();
    let gated = Action::ForwardAfter(gate.clone());
    scene.intercept_pods("DELETE", move |_| gated.clone());
    scene.scale(0);
    wait_eq(|| scene.pod_requests("DELETE").len(), 1);
    let name = scene.live_pods().remove(0);
    scene.delete_pod(&name);
    scene.create_pod(&objects::pod(&name, "db"));
    gate.open();
    wait_eq(|| scene.status("replicas"), 0);
    assert_eq!((scene.pod_requests("DELETE")[0].code(), scene.live_pods()), (Some(409), vec![name]));
    assert!(!scene.status_writes().iter().any(|write| write.json().to_string().contains("FailedDelete")));
}

#[test]
fn a_delete_that_was_confirmed_but_never_happened_is_settled_by_a_fresh_read() {
    let scene = Scene::start();
    scene.create_web(2);
    scene.settles_at(2, 2);
    let success = json!({"apiVersion": "v1", "kind": "Status", "status": "Success", "code": 200});
    scene.intercept_pods(
        "DELETE",
        move |n| if n == 0 { Action::Answer(success.clone()) } else { Action::Forward },
    );
    scene.scale(1);
    scene.settles_at(1, 2);
    let deletes = scene.pod_requests("DELETE");
    assert!(deletes.len() == 2 && fresh_reads(&scene)[0].started < deletes[1].started);
}

#[test]
fn a_create_whose_reply_is_lost_is_not_made_twice() {
    let scene = Scene::start();
    scene.proxy.watches("pods").hold();
    scene.intercept_pods("POST", |n| if n == 0 { Action::LoseReply } else { Action::Forward });
    scene.create_web(3);
    wait_eq(|| scene.answered_creates(), 4);
    assert_eq!(names_sent(&scene)[0], names_sent(&scene)[1]);
    scene.proxy.watches("pods").release();
    scene.settles_at(3, 3);
}

#[test]
fn a_create_that_lands_late_makes_no_surplus_even_if_retries_were_refused() {
    let scene = Scene::start();
    let webhook = Gate::shut();
    let late = Action::LandLate(webhook.clone());
    scene.intercept_pods("POST", move |n| match n {
        0 => late.clone(),
        1 | 2 => Action::refuse(403, "Forbidden", "over quota"),
        _ => Action::Forward,
    });
    scene.create_web(3);
    scene.settles_at(3, 3);
    webhook.open();
    wait_eq(|| scene.pod_requests("POST")[0].code(), Some(409));
    scene.settles_at(3, 3);
}

#[test]
fn a_delete_whose_reply_is_lost_costs_no_second_pod() {
    let scene = Scene::start();
    scene.create_web(2);
    scene.settles_at(2, 2);
    let lost = Gate::shut();
    let late = Action::LandLate(lost.clone());
    scene.intercept_pods("DELETE", move |n| {
        if n == 0 { late.clone() } else { Action::refuse(403, "Forbidden", "no") }
    });
    scene.scale(1);
    wait_until("a retry", || scene.pod_requests("DELETE").len() > 1);

    // From now on the ranking prefers the other pod.
    let victim = scene.pod_requests("DELETE")[0].path.clone();
    let survivor = scene.live_pods().into_iter().find(|name| !victim.ends_with(name)).unwrap();
    let cheap = json!({"controller.kubernetes.io/pod-deletion-cost": "-1"});
    let patch = json!({"metadata": {"annotations": cheap, "labels": {"tier": null}}});
    scene.api.patch(&PODS, &scene.namespace, &survivor, patch);
    wait_eq(|| scene.status("fullyLabeledReplicas"), 1);
    scene.proxy.stop_intercepting();
    scene.provoke_sync();
    wait_eq(|| scene.live_pods().len(), 1);
    lost.open();
    scene.settles_at(1, 2);
    assert_eq!(scene.live_pods(), [survivor]);
    assert!(scene.pod_requests("DELETE").iter().all(|seen| seen.path == victim));
}

#[test]
fn the_api_server_is_restarted_in_mid_scale() {
    let mut scene = Scene::on(Arc::new(ControlPlane::start()), Protocol::Http2);
    scene.manager = Some(Program::Kcm.start(&scene.plane.kubeconfig(User::Manager), &[]));
    let mut pods = scene.api.watch(&PODS, &scene.namespace);
    scene.create_web(1000);
    pods.nth(150);
    scene.plane.kill_api_server();
    wait_until("the manager to notice", || scene.manager().log().contains("sync failed"));
    scene.plane.start_api_server();
    scene.settles_at(1000, 1000);
}
