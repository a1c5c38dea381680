//! Pods that kubelets reject.

use std::time::Duration;

use kcm_e2e::{Conduct, Kubelet, wait_eq, wait_for};
use serde_json::json;

use crate::scene::Scene;

const WINDOW: Duration = Duration::from_secs(20);

#[test]
fn rejected_pods_are_replaced_with_back_off_until_the_template_changes() {
    let scene = Scene::start();
    let kubelet = Kubelet::start(&scene.api, &scene.namespace, Conduct::Reject);
    scene.create_web(2);
    let pause_of = |length: &str| {
        let events = scene.events("ReplacementBackOff");
        events
            .into_iter()
            .find(|event| event["message"].as_str().unwrap().ends_with(&format!(" for {length}")))
    };
    // The pauses before this one add up to more than the window.
    let event = wait_for("a long pause", || pause_of("32s"));
    assert!(event["type"] == "Warning" && event["message"].as_str().unwrap().contains("(OutOfcpu)"));
    let creates = scene.pod_requests("POST");
    let in_window = creates.iter().filter(|seen| seen.started - creates[0].started < WINDOW).count();
    assert!((3..=15).contains(&in_window), "{in_window} pods in {WINDOW:?}");

    wait_eq(|| scene.status("replicas"), 0);
    drop(kubelet);
    let _kubelet = Kubelet::start(&scene.api, &scene.namespace, Conduct::Run);
    let edited = scene.edit("web", json!({"spec": {"template": {"spec": {"hostname": "new"}}}}));
    // The sync that first reports on the new template has already made a pod from it.
    wait_eq(|| scene.status("observedGeneration"), edited["metadata"]["generation"].as_u64().unwrap());
    assert!(scene.pods().iter().any(|pod| pod["spec"]["hostname"] == "new"));
    wait_eq(|| scene.status("readyReplicas"), 2);
}

#[test]
fn the_first_rejected_pod_is_replaced_without_a_pause() {
    let scene = Scene::start();
    scene.create_web(1);
    scene.settles_at(1, 1);
    scene.report(&scene.live_pods()[0], json!({"phase": "Failed", "reason": "OutOfcpu"}));
    // Events are written in order, so a pause would have been announced by now.
    wait_eq(|| scene.events("SuccessfulCreate").len(), 2);
    assert!(scene.events("ReplacementBackOff").is_empty());
}
