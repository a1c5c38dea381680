//! Writing status.

use jiff::Timestamp;
use kcm_client::{Patch, Request};
use kcm_e2e::objects::{self, RCS, ago, running_status};
use kcm_e2e::proxy::{Action, Gate, Seen};
use kcm_e2e::{Program, wait_eq};
use serde_json::{Value, json};

use crate::scene::Scene;

#[test]
fn pods_become_available_with_no_further_event() {
    let scene = Scene::start();
    scene.create_web(2);
    scene.edit("web", json!({"spec": {"minReadySeconds": 10}}));
    scene.settles_at(2, 2);
    let mut changes = scene.api.watch(&RCS, &scene.namespace);
    let since = [ago(7), ago(0)];
    for (pod, since) in scene.live_pods().iter().zip(&since) {
        scene.report(pod, running_status(&Value::Null, since));
    }
    for (available, since) in (1..).zip(since) {
        let reported = changes
            .find_map(|(_, rc)| rc["status"]["availableReplicas"].as_u64().filter(|&n| n >= available));
        assert_eq!(reported, Some(available));
        assert!(Timestamp::now().duration_since(since.parse().unwrap()).as_secs() >= 10);
    }
    assert_eq!(scene.status("readyReplicas"), 2);
}

#[test]
fn a_conflict_is_retried_once_with_the_generation_acted_on() {
    let scene = Scene::start();
    scene.create_web(0);
    scene.settles_at(0, 0);
    let (gate, before) = (Gate::shut(), scene.status_writes().len());
    let gated = Action::ForwardAfter(gate.clone());
    scene.proxy.intercept(move |seen| if seen.method == "PUT" { gated.clone() } else { Action::Forward });
    let bump = |seconds: u32| scene.edit("web", json!({"spec": {"minReadySeconds": seconds}}));
    let codes = || scene.status_writes()[before..].iter().map(Seen::code).collect::<Vec<_>>();

    bump(1);
    wait_eq(codes, [None]);
    scene.proxy.watches("replicationcontrollers").hold();
    // Both tries of the first sync conflict, so only its retry can go on.
    for (seconds, expected) in [(2, vec![Some(409), None]), (3, vec![Some(409), Some(409), None])] {
        bump(seconds);
        gate.admit(1);
        wait_eq(codes, expected);
    }
    gate.admit(2);
    wait_eq(|| scene.status("observedGeneration"), 2);
    assert_eq!(scene.rc("web")["metadata"]["generation"], 4);

    gate.open();
    scene.proxy.watches("replicationcontrollers").release();
    wait_eq(|| scene.status("observedGeneration"), 4);
}

#[test]
fn a_status_write_keeps_metadata_and_other_conditions() {
    let mut scene = Scene::prepare();
    let mut web = objects::rc("web", 1);
    web["metadata"] = json!({"name": "web", "annotations": {"a": "b"}, "finalizers": ["example.com/keep"]});
    let before = scene.create_rc(&web);
    let conditions =
        json!([{"type": "Audited", "status": "True", "lastTransitionTime": ago(60), "reason": "Fine"}]);
    let patch = Patch::Merge(json!({"status": {"conditions": conditions}}));
    scene.api.send(Request::patch(RCS.object(&scene.namespace, "web").join("status"), &patch));

    scene.start_manager(Program::UNLIMITED);
    wait_eq(|| scene.status("replicas"), 1);
    let after = scene.rc("web");
    assert_eq!((&after["spec"], &after["status"]["conditions"]), (&before["spec"], &conditions));
    assert!(
        ["labels", "annotations", "finalizers"].iter().all(|f| after["metadata"][f] == before["metadata"][f])
    );
    assert!(
        after["metadata"]["managedFields"]
            .as_array()
            .unwrap()
            .contains(&before["metadata"]["managedFields"][0])
    );
}
