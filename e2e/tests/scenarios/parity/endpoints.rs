//! Endpoints, EndpointSlices, mirroring and the ranges of Services. A slice holds three endpoints here.

use std::sync::Weak;

use kcm_client::Request;
use kcm_e2e::objects::{
    ENDPOINTS, NODES, PODS, SERVICE_RANGES, SERVICES, SLICES, ago, name, running_status, text,
};
use kcm_e2e::workloads::merged;
use kcm_e2e::{ControlPlane, Fleet, server_is_at_least, wait_eq, wait_until};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::estate::{Estate, Plot, share};

const NONE: [&str; 0] = [];

fn plot() -> Plot {
    static SHARED: Mutex<Weak<Estate>> = Mutex::new(Weak::new());
    let controllers = "--controllers=endpoint,endpointslice,endpointslicemirroring,service-cidr-controller";
    share(&SHARED, || {
        let estate = Estate::on(ControlPlane::start_dual_stack());
        estate.start_manager(&[
            controllers,
            "--max-endpoints-per-slice=3",
            "--mirroring-max-endpoints-per-subset=3",
        ]);
        estate
    })
    .plot()
}

fn add_service(plot: &Plot, more: Value) {
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    plot.create(
        &SERVICES,
        &merged(json!({"metadata": {"name": "web", "labels": {"team": "a"}}, "spec": spec}), more),
    );
}

/// The pod `p<number>`, with addresses that end in its number.
fn add_pod(plot: &Plot, number: u8, is_ready: bool, spec: Value) {
    let spec = merged(json!({"nodeName": "stand-in", "containers": [{"name": "a", "image": "a"}]}), spec);
    let pod = plot.create(
        &PODS,
        &json!({"metadata": {"name": format!("p{number}"), "labels": {"app": "web"}}, "spec": spec}),
    );
    let [v4, v6] = [format!("10.1.0.{number}"), format!("fd00:1::{number}")];
    let ready = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": ago(0)}]);
    plot.report(
        &pod,
        merged(
            running_status(&pod["spec"], &ago(0)),
            json!({"podIP": v4, "podIPs": [{"ip": v4}, {"ip": v6}], "conditions": ready}),
        ),
    );
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn sorted(words: impl Iterator<Item = String>) -> Vec<String> {
    let mut words = Vec::from_iter(words);
    words.sort();
    words
}

fn ports(holder: &Value) -> String {
    sorted(
        list(&holder["ports"])
            .map(|port| format!("{}:{}", port["name"].as_str().unwrap_or_default(), port["port"])),
    )
    .join(",")
}

/// Each subset as its ports, its ready addresses, a bar and the others.
fn subsets(plot: &Plot) -> Vec<String> {
    let ips = |addresses: &Value| sorted(list(addresses).map(|address| text(&address["ip"]))).join(" ");
    let show = |subset: &Value| {
        format!("[{}] {} | {}", ports(subset), ips(&subset["addresses"]), ips(&subset["notReadyAddresses"]))
    };
    sorted(list(&plot.find(&ENDPOINTS, "web").unwrap_or_default()["subsets"]).map(show))
}

/// Each slice as its family, its ports and its addresses, with a letter for each condition that holds.
fn slices(plot: &Plot) -> Vec<String> {
    let endpoint = |endpoint: &Value| {
        let holding = ["ready", "serving", "terminating"]
            .into_iter()
            .filter(|condition| endpoint["conditions"][condition] == true);
        format!(
            "{}/{}",
            text(&endpoint["addresses"][0]),
            String::from_iter(holding.map(|condition| &condition[..1]))
        )
    };
    let show = |slice: &Value| {
        format!(
            "{} [{}] {}",
            text(&slice["addressType"]),
            ports(slice),
            sorted(list(&slice["endpoints"]).map(endpoint)).join(" ")
        )
    };
    sorted(plot.list(&SLICES).iter().map(show))
}

fn endpoints(plot: &Plot) -> Vec<Value> {
    let mut endpoints =
        Vec::from_iter(plot.list(&SLICES).iter().flat_map(|slice| list(&slice["endpoints"])).cloned());
    endpoints.sort_by_key(|endpoint| text(&endpoint["addresses"][0]));
    endpoints
}

#[test]
fn pods_come_turn_ready_terminate_and_go() {
    let plot = plot();
    add_service(&plot, json!({}));
    wait_eq(|| slices(&plot), ["IPv4 [] "]);
    add_pod(&plot, 1, true, json!({"hostname": "one", "subdomain": "web"}));
    add_pod(&plot, 2, false, json!({"hostname": "two", "subdomain": "other"}));
    wait_eq(
        || (subsets(&plot), slices(&plot)),
        (vec!["[:80] 10.1.0.1 | 10.1.0.2".to_owned()], vec!["IPv4 [:80] 10.1.0.1/rs 10.1.0.2/".to_owned()]),
    );
    let target = json!({"kind": "Pod", "namespace": plot.name, "name": "p1", "uid": plot.metadata(&PODS, "p1", "uid")});
    let (own, slice) = (plot.find(&ENDPOINTS, "web").unwrap(), plot.list(&SLICES).remove(0));
    assert_eq!(
        own["subsets"][0]["addresses"],
        json!([{"ip": "10.1.0.1", "hostname": "one", "nodeName": "stand-in", "targetRef": target}])
    );
    assert_eq!(
        own["metadata"]["labels"],
        json!({"team": "a", "endpoints.kubernetes.io/managed-by": "endpoint-controller"})
    );
    let conditions = json!({"ready": true, "serving": true, "terminating": false});
    let first = json!({"addresses": ["10.1.0.1"], "conditions": conditions, "hostname": "one", "nodeName": "stand-in", "targetRef": target});
    assert_eq!((&endpoints(&plot)[0], &endpoints(&plot)[1]["hostname"]), (&first, &Value::Null));
    let labels = json!({"team": "a", "kubernetes.io/service-name": "web", "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"});
    assert_eq!(
        (&slice["metadata"]["labels"], &slice["metadata"]["ownerReferences"][0]["kind"]),
        (&labels, &json!("Service"))
    );

    let soon = ago(-60);
    plot.set_status(
        &PODS,
        "p2",
        json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": soon}]}),
    );
    wait_eq(
        || {
            plot.list(&SLICES)[0]["metadata"]["annotations"]["endpoints.kubernetes.io/last-change-trigger-time"].clone()
        },
        soon.as_str(),
    );
    plot.kubectl("delete pod p1 --wait=false");
    wait_eq(
        || (subsets(&plot), slices(&plot)),
        (vec!["[:80] 10.1.0.2 | ".to_owned()], vec!["IPv4 [:80] 10.1.0.1/st 10.1.0.2/rs".to_owned()]),
    );
    plot.patch(
        &SERVICES,
        "web",
        json!({"metadata": {"labels": {"team": null}}, "spec": {"publishNotReadyAddresses": true}}),
    );
    wait_eq(
        || (subsets(&plot), slices(&plot)),
        (
            vec!["[:80] 10.1.0.1 10.1.0.2 | ".to_owned()],
            vec!["IPv4 [:80] 10.1.0.1/rst 10.1.0.2/rs".to_owned()],
        ),
    );
    assert_eq!(
        [
            &plot.list(&SLICES)[0]["metadata"]["labels"]["team"],
            &plot.metadata(&ENDPOINTS, "web", "labels")["team"]
        ],
        [&Value::Null; 2]
    );
    plot.set_status(&PODS, "p1", json!({"phase": "Failed"}));
    plot.set_metadata(&PODS, "p2", "labels", json!({"app": "other"}));
    wait_eq(|| (subsets(&plot).len(), slices(&plot)), (0, vec!["IPv4 [] ".to_owned()]));
    plot.kubectl("delete service web");
    wait_eq(|| [plot.names(&ENDPOINTS), plot.names(&SLICES)].concat(), NONE);
}

#[test]
fn named_ports_and_both_families() {
    let plot = plot();
    let named = json!([{"name": "web", "port": 80, "targetPort": "http", "appProtocol": "http"}, {"name": "dns", "port": 53, "protocol": "UDP", "targetPort": "dns"}]);
    add_service(
        &plot,
        json!({"spec": {"ports": named, "ipFamilyPolicy": "RequireDualStack", "ipFamilies": ["IPv6", "IPv4"]}}),
    );
    let container = |name, port, number, protocol| json!({"name": name, "image": "a", "ports": [{"name": port, "containerPort": number, "protocol": protocol}]});
    let sidecar = merged(container("side", "dns", 5353, "UDP"), json!({"restartPolicy": "Always"}));
    add_pod(
        &plot,
        1,
        true,
        json!({"containers": [container("a", "http", 8080, "TCP")], "initContainers": [sidecar]}),
    );
    add_pod(
        &plot,
        2,
        true,
        json!({"containers": [container("a", "http", 8080, "TCP"), container("b", "dns", 53, "TCP")]}),
    );
    add_pod(&plot, 3, true, json!({}));
    wait_eq(|| subsets(&plot), ["[dns:5353] fd00:1::1 | ", "[web:8080] fd00:1::1 fd00:1::2 | "]);
    wait_eq(
        || slices(&plot),
        [
            "IPv4 [] 10.1.0.3/rs",
            "IPv4 [dns:5353,web:8080] 10.1.0.1/rs",
            "IPv4 [web:8080] 10.1.0.2/rs",
            "IPv6 [] fd00:1::3/rs",
            "IPv6 [dns:5353,web:8080] fd00:1::1/rs",
            "IPv6 [web:8080] fd00:1::2/rs",
        ],
    );
    assert!(
        plot.list(&SLICES)
            .iter()
            .flat_map(|slice| list(&slice["ports"]))
            .all(|port| (port["appProtocol"] == "http") == (port["name"] == "web"))
    );
}

#[test]
fn a_headless_service_needs_no_ports() {
    let plot = plot();
    (1..=2).for_each(|number| add_pod(&plot, number, true, json!({})));
    add_service(&plot, json!({"spec": {"clusterIP": "None", "ports": null}}));
    wait_eq(|| subsets(&plot), ["[] 10.1.0.1 10.1.0.2 | "]);
    wait_eq(|| slices(&plot), ["IPv4 [] 10.1.0.1/rs 10.1.0.2/rs"]);
    let all = [plot.list(&SLICES), plot.list(&ENDPOINTS)].concat();
    assert!(all.iter().all(|own| own["metadata"]["labels"]["service.kubernetes.io/headless"] == ""));
}

#[test]
fn a_change_touches_one_slice_and_what_is_deleted_comes_back() {
    let plot = plot();
    (1..=5).for_each(|number| add_pod(&plot, number, true, json!({})));
    add_service(&plot, json!({}));
    let sizes =
        || sorted(plot.list(&SLICES).iter().map(|slice| list(&slice["endpoints"]).count().to_string()));
    wait_eq(|| (sizes(), subsets(&plot).len()), (vec!["2".to_owned(), "3".to_owned()], 1));
    let before = plot.list(&SLICES);
    add_pod(&plot, 6, true, json!({}));
    wait_eq(sizes, ["3", "3"]);
    assert_eq!(plot.list(&SLICES).iter().filter(|slice| before.contains(slice)).count(), 1);

    plot.estate.api.delete(&SLICES, &plot.name, name(&before[0]));
    plot.estate.api.delete(&ENDPOINTS, &plot.name, "web");
    wait_eq(|| (sizes().len(), subsets(&plot).len()), (2, 1));
    for metric in [
        "endpoints_desired",
        "num_endpoint_slices",
        "desired_endpoint_slices",
        "endpointslices_changed_per_sync",
    ] {
        assert!(
            plot.estate.fetch("/metrics").1.contains(&format!("\nendpoint_slice_controller_{metric}")),
            "{metric}"
        );
    }
}

/// The only scenario here with ready nodes, which are all that hints go by.
#[test]
fn hints_follow_the_distribution_or_the_size_of_zones() {
    let plot = plot();
    for zone in ["a", "b"] {
        Fleet::add_node(&plot.estate.api, zone, json!({"topology.kubernetes.io/zone": zone}), json!([]));
    }
    [("a", true), ("a", true), ("a", true), ("b", true), ("b", false)]
        .into_iter()
        .zip(1..)
        .for_each(|((node, is_ready), number)| add_pod(&plot, number, is_ready, json!({"nodeName": node})));
    let hints = |kind: &str| {
        let hint = |endpoint: &Value| endpoint["hints"][kind][0]["name"].as_str().unwrap_or("-").to_owned();
        String::from_iter(endpoints(&plot).iter().map(hint))
    };
    add_service(&plot, json!({"spec": {"trafficDistribution": "PreferClose"}}));
    wait_eq(|| [hints("forZones"), hints("forNodes")], ["aaab-", "-----"]);
    assert_eq!(endpoints(&plot)[3]["zone"], "b");
    if server_is_at_least(34) {
        plot.patch(&SERVICES, "web", json!({"spec": {"trafficDistribution": "PreferSameNode"}}));
        wait_eq(|| [hints("forZones"), hints("forNodes")], ["aaab-", "aaab-"]);
    }
    plot.patch(&SERVICES, "web", json!({"spec": {"trafficDistribution": null}}));
    wait_eq(|| hints("forZones"), "-----");

    plot.set_metadata(
        &SERVICES,
        "web",
        "annotations",
        json!({"service.kubernetes.io/topology-mode": "Auto"}),
    );
    wait_eq(|| sorted(hints("forZones").chars().map(String::from)).concat(), "-aabb");
    plot.await_event(&["endpoint-slice-controller Normal TopologyAwareHintsEnabled: Topology Aware Hints has been enabled, addressType: IPv4"]);
    plot.set_metadata(&SERVICES, "web", "annotations", json!({"service.kubernetes.io/topology-mode": null}));
    plot.await_event(&["Warning TopologyAwareHintsDisabled: Topology Aware Hints has been disabled"]);
    plot.set_metadata(
        &SERVICES,
        "web",
        "annotations",
        json!({"service.kubernetes.io/topology-mode": "Auto"}),
    );
    plot.estate.api.delete(&PODS, &plot.name, "p1");
    wait_eq(|| hints("forZones"), "----");
    plot.await_event(&[
        "Warning TopologyAwareHintsDisabled: Unable to allocate minimum required endpoints",
        "(3 endpoints, 2 zones), addressType: IPv4",
    ]);
    plot.estate.api.patch(
        &NODES,
        "",
        "b",
        json!({"metadata": {"labels": {"topology.kubernetes.io/zone": null}}}),
    );
    add_pod(&plot, 1, true, json!({"nodeName": "a"}));
    plot.await_event(&["Warning TopologyAwareHintsDisabled: Insufficient Node information"]);
    plot.kubectl("delete service web");
}

#[test]
fn endpoints_without_a_selector_are_mirrored() {
    let plot = plot();
    let ips = |ips: &[&str]| Value::from_iter(ips.iter().map(|ip| json!({"ip": ip})));
    let subsets = json!([
        {"addresses": ips(&["10.2.0.1", "fd00:2::1"]), "notReadyAddresses": ips(&["10.2.0.2", "10.2.0.3"]), "ports": [{"name": "a", "port": 1}]},
        {"addresses": [{"ip": "10.2.0.4", "hostname": "four"}], "ports": [{"name": "a", "port": 2}]},
    ]);
    add_service(&plot, json!({"spec": {"selector": null}}));
    plot.create(&ENDPOINTS, &json!({"metadata": {"name": "web", "labels": {"own": "x"}, "annotations": {"note": "y"}}, "subsets": subsets}));
    let mirrored = ["IPv4 [a:1] 10.2.0.1/r 10.2.0.2/", "IPv4 [a:2] 10.2.0.4/r", "IPv6 [a:1] fd00:2::1/r"];
    wait_eq(|| slices(&plot), mirrored);
    plot.await_event(&[
        "Warning TooManyAddressesToMirror: A max of 3 addresses can be mirrored",
        "1 addresses were skipped",
    ]);
    let metadata = plot.list(&SLICES)[0]["metadata"].clone();
    let labels = json!({"own": "x", "kubernetes.io/service-name": "web", "endpointslice.kubernetes.io/managed-by": "endpointslicemirroring-controller.k8s.io"});
    assert_eq!(
        json!([metadata["labels"], metadata["annotations"], metadata["ownerReferences"][0]["kind"]]),
        json!([labels, {"note": "y"}, "Endpoints"])
    );
    assert_eq!(
        endpoints(&plot)[2],
        json!({"addresses": ["10.2.0.4"], "conditions": {"ready": true}, "hostname": "four"})
    );

    for (skip, expected) in [(json!("true"), &[][..]), (Value::Null, &mirrored)] {
        plot.set_metadata(
            &ENDPOINTS,
            "web",
            "labels",
            json!({"endpointslice.kubernetes.io/skip-mirror": skip}),
        );
        wait_eq(|| slices(&plot), expected);
    }
    plot.patch(&SERVICES, "web", json!({"spec": {"selector": {"app": "web"}}}));
    wait_eq(|| slices(&plot), ["IPv4 [] "]);
}

#[test]
fn subsets_are_packed_before_they_are_mirrored() {
    let plot = plot();
    let subset = |port: &str, number, unready: Value| json!({"addresses": [{"ip": "10.2.0.1"}, {"ip": "10.2.0.2"}], "notReadyAddresses": unready, "ports": [{"name": port, "port": number}]});
    add_service(&plot, json!({"spec": {"selector": null}}));
    let subsets = [
        subset("a", 1, Value::Null),
        subset("b", 2, Value::Null),
        subset("c", 3, json!([{"ip": "10.2.0.2"}])),
    ];
    plot.create(&ENDPOINTS, &json!({"metadata": {"name": "web"}, "subsets": subsets}));
    wait_eq(|| slices(&plot), ["IPv4 [a:1,b:2] 10.2.0.1/r 10.2.0.2/r", "IPv4 [c:3] 10.2.0.1/r 10.2.0.2/"]);
}

#[test]
fn a_range_stays_while_it_alone_covers_a_service() {
    let (plot, ranges) = (plot(), SERVICE_RANGES);
    let api = &plot.estate.api;
    let state = |name| {
        api.find(&ranges, "", name).map(|range| {
            format!(
                "{} {}",
                text(&range["status"]["conditions"][0]["status"]),
                range["metadata"]["finalizers"]
            )
        })
    };
    let expect = |name, status| {
        wait_eq(|| state(name), Some(format!(r#"{status} ["networking.k8s.io/service-cidr-finalizer"]"#)))
    };
    let add = |name, cidr| {
        drop(api.create(&ranges, "", &json!({"metadata": {"name": name}, "spec": {"cidrs": [cidr]}})))
    };
    add("small", "192.168.0.0/28");
    expect("small", "True");
    let service =
        json!({"metadata": {"name": "web"}, "spec": {"clusterIP": "192.168.0.5", "ports": [{"port": 1}]}});
    wait_until("the range to be used", || {
        api.try_send(Request::create(SERVICES.collection(&plot.name), &service)).is_ok()
    });
    api.delete(&ranges, "", "small");
    expect("small", "False");
    assert_eq!(api.get(&ranges, "", "small")["status"]["conditions"][0]["reason"], "Terminating");
    add("large", "192.168.0.0/24");
    wait_eq(|| state("small"), None);
    expect("large", "True");
}
