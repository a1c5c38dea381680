//! Faults after which both managers reach the exact count.

use hyper::Version;
use kcm_e2e::proxy::{Action, Protocol};
use kcm_e2e::{ControlPlane, Program, wait_eq};

use crate::scene::Scene;

#[test]
fn watches_are_cut_again_and_again() {
    let scene = Scene::start();
    let gate = scene.gate_creates();
    scene.create_web(40);
    for created in (10..=40).step_by(10) {
        gate.admit(10);
        wait_eq(|| scene.answered_creates(), created);
        scene.proxy.watches("pods").cut();
        scene.proxy.watches("replicationcontrollers").cut();
    }
    scene.settles_at(40, 40);
}

#[test]
fn a_relist_after_410_shows_what_was_missed() {
    let scene = Scene::start();
    scene.create_rc(&kcm_e2e::objects::rc("web", 5));
    scene.settles_at(5, 5);
    scene.proxy.watches("pods").freeze();
    scene.delete_pod(&scene.live_pods()[0]);
    scene.delete_pod(&scene.live_pods()[0]);
    scene.proxy.expire_watches("pods");
    scene.settles_at(5, 5);
    assert_eq!(scene.pod_requests("POST").len(), 7);
}

#[test]
fn a_storm_of_429s_is_waited_out() {
    let scene = Scene::start();
    let mut number = 0;
    scene.proxy.intercept(move |_| {
        number += 1;
        if number < 4 || (number < 120 && number % 3 > 0) {
            Action::refuse(429, "TooManyRequests", "busy")
        } else {
            Action::Forward
        }
    });
    scene.proxy.watches("pods").cut();
    scene.create_web(30);
    wait_eq(|| scene.live_pods().len(), 30);
    scene.proxy.stop_intercepting();
    scene.settles_at(30, 30);
    assert!(scene.proxy.seen(|seen| seen.code() == Some(429)).len() > 30);
}

#[test]
fn a_dead_connection_is_noticed_by_pings() {
    let scene = Scene::start();
    scene.proxy.black_out();
    scene.create_web(3);
    scene.settles_at(3, 3);
}

#[test]
fn the_manager_is_killed_in_mid_scale() {
    let mut scene = Scene::start();
    let in_flight = scene.gate_creates();
    in_flight.admit(15);
    scene.create_web(40);
    wait_eq(|| scene.pod_requests("POST").len(), 31);
    scene.manager = None;
    in_flight.open();
    wait_eq(|| scene.answered_creates(), 31);
    scene.start_manager(Program::UNLIMITED);
    scene.settles_at(40, 40);
}

#[test]
fn pods_that_land_after_a_kill_are_the_only_surplus() {
    let mut scene = Scene::start();
    let in_flight = scene.gate_creates();
    in_flight.admit(3);
    scene.create_web(10);
    wait_eq(|| scene.pod_requests("POST").len(), 7);
    scene.manager = None;
    scene.proxy.stop_intercepting();
    scene.start_manager(Program::UNLIMITED);
    scene.settles_at(10, 10);
    in_flight.open();
    wait_eq(|| scene.answered_creates(), 14);
    scene.settles_at(10, 14);
}

#[test]
fn a_proxy_that_offers_only_http1_will_do() {
    let mut scene = Scene::on(ControlPlane::shared(), Protocol::Http1);
    scene.start_manager(Program::UNLIMITED);
    scene.create_web(20);
    scene.settles_at(20, 20);
    assert!(scene.proxy.seen(|seen| seen.version != Version::HTTP_11).is_empty());
}
