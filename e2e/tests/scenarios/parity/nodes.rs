//! The health of nodes, evictions, address ranges and the TTL.

use kcm_e2e::objects::{NODES, PODS, condition_of, text};
use kcm_e2e::{wait_eq, wait_for};
use serde_json::{Value, json};

use crate::estate::Estate;
use crate::pasture::Pasture;

const NONE: [&str; 0] = [];

#[test]
fn a_silent_node_is_marked_and_emptied_and_comes_back() {
    let pasture = Pasture::with(&["a-0", "a-1"]);
    [("brief", "a-0", Some(1)), ("lasting", "a-0", None), ("other", "a-1", Some(0))]
        .iter()
        .for_each(|&(pod, node, seconds)| pasture.add_pod(pod, node, seconds));
    pasture.set_conditions("a-0", &[("Ready", "True"), ("DiskPressure", "False")]);
    pasture.start(&[]);
    pasture.heartbeats.set("a-0", false);
    wait_eq(|| pasture.taints("a-0"), ["unreachable NoExecute", "unreachable NoSchedule"]);
    let node = pasture.node("a-0");
    let reasons =
        ["Ready", "DiskPressure", "PIDPressure"].map(|r#type| text(&condition_of(&node, r#type)["reason"]));
    assert_eq!(reasons, ["NodeStatusUnknown", "NodeStatusUnknown", "NodeStatusNeverUpdated"]);
    assert!(node["spec"]["taints"].as_array().unwrap().iter().all(|taint| taint["timeAdded"].is_string()));
    pasture.await_ready_pods(&["other"]);
    wait_eq(|| pasture.live_pods(), ["lasting", "other"]);
    pasture.await_condition(
        &PODS,
        "brief",
        "DisruptionTarget True DeletionByTaintManager: Taint manager: deleting due to NoExecute taint",
    );
    pasture.await_event(&[
        "taint-eviction-controller Normal TaintManagerEviction: Marking for deletion Pod",
        "/brief",
    ]);
    pasture.await_event(&["node-controller Warning NodeNotReady: Node is not ready"]);
    let events = pasture.estate.default_plot();
    events.await_event(&["node-controller Normal NodeNotReady: Node a-0 status is now: NodeNotReady"]);
    events.await_event(&["Normal RegisteredNode: Node a-1 event: Registered Node a-1 in Controller"]);
    pasture.estate.wait_for_metric("node_collector_unhealthy_nodes_in_zone{zone=\":\0:a\"} 1");
    pasture.estate.wait_for_metric("taint_eviction_controller_pod_deletions_total 1");

    pasture.heartbeats.set("a-0", true);
    pasture.set_conditions("a-0", &[("Ready", "False")]);
    wait_eq(|| pasture.taints("a-0"), ["not-ready NoExecute", "not-ready NoSchedule"]);
    pasture.set_conditions("a-0", &[("Ready", "True")]);
    wait_eq(|| pasture.taints("a-0"), NONE);
}

#[test]
fn conditions_become_taints_and_a_lifted_taint_spares_its_pods() {
    let pasture = Pasture::with(&["a-0"]);
    pasture.add_pod("patient", "a-0", Some(3600));
    pasture.start(&["--controllers=ttl", "--node-startup-grace-period=1s"]);
    let (api, own) =
        (&pasture.estate.api, json!({"key": "example.com/own", "value": "v", "effect": "NoExecute"}));
    api.patch(&NODES, "", "a-0", json!({"spec": {"unschedulable": true, "taints": [own]}}));
    pasture.set_conditions(
        "a-0",
        &[
            ("Ready", "True"),
            ("MemoryPressure", "True"),
            ("NetworkUnavailable", "True"),
            ("PIDPressure", "False"),
        ],
    );
    wait_eq(
        || pasture.taints("a-0"),
        [
            "memory-pressure NoSchedule",
            "network-unavailable NoSchedule",
            "own NoExecute",
            "unschedulable NoSchedule",
        ],
    );
    assert_eq!(pasture.node("a-0")["spec"]["taints"][0], own);
    wait_eq(|| pasture.node("a-0")["metadata"]["labels"]["beta.kubernetes.io/os"].take(), "linux");
    wait_eq(|| pasture.node("a-0")["metadata"]["annotations"]["node.alpha.kubernetes.io/ttl"].take(), "0");

    pasture.create(&PODS, &json!({"metadata": {"name": "late"}, "spec": {"nodeName": "a-0", "containers": [{"name": "a", "image": "a"}]}}));
    wait_eq(|| pasture.live_pods(), ["patient"]);
    api.patch(&NODES, "", "a-0", json!({"spec": {"unschedulable": false, "taints": []}}));
    pasture.await_event(&["Normal TaintManagerEviction: Cancelling deletion of Pod", "/patient"]);

    api.create(&NODES, "", &json!({"metadata": {"name": "mute"}}));
    wait_eq(
        || condition_of(&pasture.node("mute"), "Ready")["message"].take(),
        "Kubelet never posted node status.",
    );
    api.delete(&NODES, "", "mute");
    pasture
        .estate
        .default_plot()
        .await_event(&["Normal RemovingNode: Node mute event: Removing Node mute from Controller"]);
}

#[test]
fn a_kubelet_speaks_for_its_pods_and_a_second_taint_takes_no_time_from_them() {
    let pasture = Pasture::with(&["a-0", "a-1"]);
    let toleration = |key, seconds| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
    let tolerations = [toleration("node.kubernetes.io/not-ready", 3600), toleration("example.com/own", 0)];
    let spec =
        json!({"nodeName": "a-0", "containers": [{"name": "a", "image": "a"}], "tolerations": tolerations});
    pasture.make_ready(&pasture.create(&PODS, &json!({"metadata": {"name": "patient"}, "spec": spec})));
    pasture.start(&[]);
    pasture.await_passes();
    pasture.set_conditions("a-0", &[("Ready", "False")]);
    wait_eq(|| pasture.evicting(), ["a-0"]);
    pasture.await_passes();
    pasture.estate.plane.kubectl(&["taint", "node", "a-0", "example.com/own:NoExecute"]);
    pasture.await_passes();
    pasture.await_ready_pods(&["patient"]);
    assert_eq!(pasture.live_pods(), ["patient"]);
    pasture.estate.plane.kubectl(&["taint", "node", "a-0", "example.com/other:NoExecute"]);
    wait_eq(|| pasture.live_pods(), NONE);
}

#[test]
fn zones_set_the_pace_and_nothing_is_evicted_when_all_are_lost() {
    let sick = ["sick-0", "sick-1", "sick-2", "sick-3", "sick-4", "sick-5"];
    let pasture = Pasture::with(&[&sick[..], &["slow-0", "slow-1", "slow-2"]].concat());
    let fail =
        |nodes: &[&str]| nodes.iter().for_each(|node| pasture.set_conditions(node, &[("Ready", "False")]));
    fail(&["slow-0"]);
    pasture.start(&["--node-eviction-rate=0.001"]);
    wait_eq(|| pasture.evicting(), ["slow-0"]);
    fail(&["slow-1"]);
    pasture.await_passes();
    assert_eq!(pasture.evicting(), ["slow-0"]);

    pasture.start(&[]);
    fail(&sick[..3]);
    let evicting = [&sick[..3], &["slow-0", "slow-1"]].concat();
    wait_eq(|| pasture.evicting(), &*evicting);
    // Three of five are too many for a small zone.
    pasture.estate.api.delete(&NODES, "", "sick-5");
    pasture.await_passes();
    fail(&["sick-3"]);
    pasture.await_passes();
    assert_eq!(pasture.evicting(), evicting);
    // The last to fail is in the zone that taints nothing, so that no taint is on its way when all are lost.
    fail(&["slow-2"]);
    wait_eq(|| pasture.evicting().len(), evicting.len() + 1);
    fail(&["sick-4"]);
    wait_eq(|| pasture.evicting(), NONE);
    pasture.await_passes();
    assert_eq!(pasture.evicting(), NONE);
}

#[test]
fn ranges_skip_those_of_services_and_are_never_given_twice() {
    let estate = Estate::prepare();
    let flags = [
        "--controllers=nodeipam",
        "--allocate-node-cidrs",
        "--cluster-cidr=10.96.0.0/22,fd00:1::/48",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--node-cidr-mask-size-ipv6=56",
    ];
    let add = |name: &str| drop(estate.api.create(&NODES, "", &json!({"metadata": {"name": name}})));
    let ranges = |name| {
        wait_for("ranges", || {
            Some(estate.api.get(&NODES, "", name)["spec"]["podCIDRs"].take()).filter(Value::is_array)
        })
    };
    estate.start_manager(&flags);
    assert_eq!(ranges("stand-in"), json!(["10.96.1.0/24", "fd00:1::/56"]));
    add("second");
    assert_eq!(ranges("second"), json!(["10.96.2.0/24", "fd00:1:0:100::/56"]));
    estate.stop_manager();
    add("third");
    estate.start_manager(&flags);
    assert_eq!(ranges("third"), json!(["10.96.3.0/24", "fd00:1:0:200::/56"]));
    add("fourth");
    estate
        .default_plot()
        .await_event(&["cidrAllocator Normal CIDRNotAvailable: Node fourth status is now: CIDRNotAvailable"]);
    estate.api.delete(&NODES, "", "second");
    assert_eq!(ranges("fourth")[0], "10.96.2.0/24");
    estate.wait_for_metric(r#"node_ipam_controller_cidrset_usage_cidrs{clusterCIDR="10.96.0.0/22"} 1"#);
}
