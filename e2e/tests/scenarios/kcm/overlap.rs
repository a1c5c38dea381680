//! Controllers whose selectors overlap.

use kcm_e2e::objects::{self, PODS, RCS, controlled_by};
use kcm_e2e::{Program, wait_eq};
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
