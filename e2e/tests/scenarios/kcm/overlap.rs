//! Controllers whose selectors overlap.

use kcm_e2e::objects::{self, PODS, RCS, controlled_by};
use kcm_e2e::proxy::Action;
use kcm_e2e::{Program, wait_eq, wait_until};
use serde_json::json;

use crate::scene::Scene;

#[test]
fn orphans_go_to_the_first_live_controller() {
    let mut scene = Scene::prepare();
    // Age and name give the same order, so it does not matter whether a second passes in between.
    let rcs = ["a", "b", "c", "d", "e"].map(|name| {
        let mut rc = objects::rc("web", 8);
        rc["metadata"] = json!({"name": name, "finalizers": ["example.com/keep"]});
        scene.create_rc(&rc)
    });
    scene.api.delete(&RCS, &scene.namespace, "a");
    let orphans = ["p", "q", "r", "s", "t", "u", "v", "w"];
    for name in orphans {
        scene.create_pod(&objects::pod(name, "web"));
    }
    scene.start_manager(Program::UNLIMITED);
    for name in orphans {
        wait_eq(
            || scene.api.get(&PODS, &scene.namespace, name)["metadata"]["ownerReferences"].take(),
            controlled_by(&rcs[1]),
        );
    }
    wait_eq(|| scene.pods().len(), 32);
    assert_eq!(scene.pod_requests("PATCH").len(), 8);
}

#[test]
fn an_orphan_passes_on_when_the_winner_is_deleted_before_it_adopts() {
    let scene = Scene::start();
    let [_, runner_up] = ["a", "b"].map(|name| {
        let mut rc = objects::rc("web", 0);
        rc["metadata"]["name"] = json!(name);
        scene.create_rc(&rc)
    });
    scene.round_trip();
    scene.intercept_pods("PATCH", |_| Action::refuse(403, "Forbidden", "not now"));
    scene.create_pod(&objects::pod("orphan", "web"));
    wait_until("the winner to try", || !scene.pod_requests("PATCH").is_empty());
    scene.api.delete(&RCS, &scene.namespace, "a");
    let uid = runner_up["metadata"]["uid"].as_str().unwrap();
    wait_until("the runner-up to try", || {
        scene.pod_requests("PATCH").iter().any(|patch| patch.json().to_string().contains(uid))
    });
}
