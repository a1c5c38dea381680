//! The faults of upstream's node controllers that we do not have.

use kcm_e2e::objects::NODES;
use kcm_e2e::proxy::{Action, Gate};
use kcm_e2e::{wait_eq, wait_until};
use serde_json::json;

use crate::estate::Estate;
use crate::pasture::Pasture;

#[test]
fn pods_are_not_ready_once_a_node_that_was_not_ready_falls_silent() {
    let pasture = Pasture::with(&["a-0", "a-1"]);
    pasture.add_pod("web", "a-0", None);
    pasture.start(&[]);
    pasture.set_conditions("a-0", &[("Ready", "False")]);
    wait_eq(|| pasture.evicting(), ["a-0"]);
    pasture.heartbeats.set("a-0", false);
    wait_eq(|| pasture.readiness("a-0"), "Unknown");
    pasture.await_ready_pods(&[]);
}

#[test]
fn a_restart_part_way_through_marking_pods_leaves_none_ready() {
    let pasture = Pasture::with(&["a-0", "a-1"]);
    ["one", "two", "three"].iter().for_each(|pod| pasture.add_pod(pod, "a-0", None));
    pasture.estate.refuse(|seen| seen.is("PATCH", "pods") && seen.path.contains("/pods/t"));
    pasture.start(&[]);
    pasture.heartbeats.set("a-0", false);
    pasture.await_ready_pods(&["three", "two"]);
    pasture.estate.stop_manager();
    pasture.estate.proxy.stop_intercepting();
    pasture.start(&[]);
    pasture.await_ready_pods(&[]);
}

#[test]
fn a_stalled_watch_marks_no_healthy_node_and_a_dead_one_is_still_found() {
    let nodes = ["a-0", "a-1", "a-2"];
    let pasture = Pasture::with(&nodes);
    pasture.start(&[]);
    pasture.await_passes();
    pasture.estate.proxy.watches("leases").hold();
    wait_until("a fresh read", || {
        !pasture.estate.proxy.seen(|seen| seen.path.ends_with("kube-node-lease/leases")).is_empty()
    });
    pasture.heartbeats.set("a-1", false);
    wait_eq(|| nodes.map(|node| pasture.readiness(node)), ["True", "Unknown", "True"]);
    wait_eq(|| pasture.evicting(), ["a-1"]);
    assert_eq!(
        pasture
            .estate
            .proxy
            .seen(|seen| seen.is("PATCH", "nodes")
                && seen.path.ends_with("status")
                && !seen.path.contains("a-1"))
            .len(),
        0
    );
}

#[test]
fn nodes_that_fall_silent_together_lose_no_pod() {
    let nodes = ["a-0", "a-1", "b-0"];
    let pasture = Pasture::with(&nodes);
    nodes.iter().for_each(|node| pasture.add_pod(node, node, Some(0)));
    pasture.start(&[]);
    pasture.await_passes();
    pasture.heartbeats.set("a-0", false);
    pasture.await_passes();
    nodes.iter().for_each(|node| pasture.heartbeats.set(node, false));
    wait_eq(|| nodes.map(|node| pasture.readiness(node)), ["Unknown"; 3]);
    pasture.await_passes();
    assert_eq!(pasture.live_pods(), nodes);
}

#[test]
fn a_stale_node_cache_evicts_nothing() {
    let pasture = Pasture::with(&["a-0"]);
    pasture.start(&[]);
    let (estate, taint) = (&pasture.estate, |taints| json!({"spec": {"taints": taints}}));
    estate.api.patch(&NODES, "", "a-0", taint(json!([{"key": "example.com/own", "effect": "NoExecute"}])));
    pasture.add_pod("first", "a-0", Some(0));
    wait_until("an eviction", || pasture.live_pods().is_empty());
    let reads = || estate.proxy.seen(|seen| seen.is("GET", "nodes") && seen.query.contains("a-0")).len();
    let before = reads();
    estate.proxy.watches("nodes").hold();
    estate.api.patch(&NODES, "", "a-0", taint(json!([])));
    pasture.add_pod("second", "a-0", Some(0));
    wait_until("fresh reads", || reads() > before + 2);
    assert_eq!(pasture.live_pods(), ["second"]);
}

#[test]
fn a_range_whose_write_is_in_doubt_goes_to_no_other_node() {
    let (estate, gate) = (Estate::prepare(), Gate::shut());
    let (late, mut is_first) = (gate.clone(), true);
    estate.proxy.intercept(move |seen| match seen.is("PATCH", "nodes") && seen.path.ends_with("stand-in") {
        true if std::mem::take(&mut is_first) => Action::LandLate(late.clone()),
        true => Action::refuse(500, "InternalError", "not now"),
        false => Action::Forward,
    });
    estate.start_manager(&["--controllers=nodeipam", "--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/23"]);
    wait_until("several tries", || estate.proxy.seen(|seen| seen.is("PATCH", "nodes")).len() > 1);
    let range = |node| estate.api.get(&NODES, "", node)["spec"]["podCIDR"].take();
    estate.api.create(&NODES, "", &json!({"metadata": {"name": "second"}}));
    wait_eq(|| range("second"), "10.0.1.0/24");
    gate.open();
    wait_eq(|| range("stand-in"), "10.0.0.0/24");
}
