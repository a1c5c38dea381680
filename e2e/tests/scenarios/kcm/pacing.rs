//! How many requests are sent, and how fast.

use std::time::Duration;

use kcm_e2e::objects;
use kcm_e2e::proxy::Seen;
use kcm_e2e::wait_eq;

use crate::scene::Scene;

/// The most requests that the proxy had in hand at one time.
fn most_in_flight(requests: &[Seen]) -> usize {
    let in_flight_at = |at| {
        requests.iter().filter(|r| r.started <= at && r.answered.is_none_or(|(end, _)| end > at)).count()
    };
    requests.iter().map(|request| in_flight_at(request.started)).max().unwrap_or_default()
}

#[test]
fn by_default_at_most_64_requests_are_in_flight() {
    let mut scene = Scene::prepare();
    scene.start_manager(&[]);
    scene.create_web(200);
    scene.settles_at(200, 200);
    scene.scale(0);
    scene.settles_at(0, 200);
    let most = most_in_flight(&scene.proxy.seen(|seen| !seen.is_watch()));
    assert!((8..=64).contains(&most), "{most} in flight");
}

#[test]
fn a_given_rate_is_kept() {
    let mut scene = Scene::prepare();
    scene.start_manager(&["--kube-api-qps=10", "--kube-api-burst=2"]);
    let start = std::time::Instant::now();
    scene.create_web(22);
    scene.settles_at(22, 22);
    assert!(scene.pod_requests("POST")[21].started - start >= Duration::from_secs(2));
}

#[test]
fn as_many_controllers_are_synced_at_once_as_the_flag_says() {
    let mut scene = Scene::prepare();
    scene.start_manager(&["--concurrent-rc-syncs=3"]);
    let gate = scene.gate_creates();
    for name in ["a", "b", "c", "d", "e", "f"] {
        scene.create_rc(&objects::rc(name, 1));
    }
    wait_eq(|| scene.pod_requests("POST").len(), 3);
    gate.open();
    wait_eq(|| scene.answered_creates(), 6);
    assert_eq!(most_in_flight(&scene.pod_requests("POST")), 3);
}
