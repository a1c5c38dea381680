//! Objects that we cannot decode, and fields that we do not know.

use kcm_e2e::objects;
use kcm_e2e::{Program, wait_eq, wait_until};
use serde_json::json;

use crate::scene::Scene;

#[test]
fn an_undecodable_pod_still_counts_and_stops_nothing() {
    let mut scene = Scene::start();
    scene.create_web(3);
    scene.settles_at(3, 3);
    // `status.reason`, given a wire type that does not exist.
    scene.proxy.rewrite(b"\x22\x07garbled", b"\x27\x07garbled");
    let garbled = scene.live_pods().remove(0);
    scene.report(&garbled, json!({"reason": "garbled"}));
    for replicas in [4, 5] {
        wait_until("a report", || scene.manager().log().contains("cannot decode an object"));
        assert!(scene.manager().log().contains(&garbled));
        scene.scale(replicas);
        scene.settles_at(replicas, replicas);
        // The second round meets it in a snapshot, with no earlier state to go by.
        scene.manager = None;
        scene.start_manager(Program::UNLIMITED);
    }
    scene.delete_pod(&garbled);
    scene.settles_at(5, 6);
}

#[test]
fn an_undecodable_controller_is_left_alone_and_stops_nothing() {
    let mut scene = Scene::start();
    scene.create_web(2);
    scene.settles_at(2, 2);
    scene.proxy.rewrite(br#""minReadySeconds":777"#, br#""minReadySeconds":"x""#);
    scene.edit("web", json!({"spec": {"minReadySeconds": 777}}));
    wait_until("a report", || scene.manager().log().contains("cannot decode an object"));
    scene.delete_pod(&scene.live_pods()[0]);
    scene.create_rc(&objects::rc("other", 1));
    wait_eq(|| scene.rc("other")["status"]["replicas"].take(), 1);
    assert_eq!(scene.pod_requests("POST").len(), 3);

    scene.api.delete(&objects::RCS, &scene.namespace, "other");
    scene.delete_pod(&scene.live_pods()[0]);
    scene.edit("web", json!({"spec": {"minReadySeconds": 0}}));
    scene.settles_at(2, 3);
}

#[test]
fn fields_from_a_newer_server_reach_the_pod_and_survive_a_status_write() {
    let scene = Scene::start();
    scene.proxy.rewrite(br#""dnsPolicy":"#, br#""futureField":{"n":9007199254740993},"dnsPolicy":"#);
    scene.create_web(1);
    scene.settles_at(1, 1);
    let expected = json!({"n": 9_007_199_254_740_993_u64});
    assert_eq!(scene.pod_requests("POST")[0].json()["spec"]["futureField"], expected);
    assert_eq!(scene.status_writes()[0].json()["spec"]["template"]["spec"]["futureField"], expected);
}
