//! Where the garbage collector does better than upstream's.

use kcm_e2e::objects::{self, CONFIG_MAPS, LEASES, PODS, RCS, SECRETS, dangling};
use kcm_e2e::proxy::{Action, Gate};
use kcm_e2e::{wait_eq, wait_until};
use serde_json::json;

use crate::estate::{Estate, HOLD};

#[test]
fn a_cascade_costs_one_request_a_pod_and_a_settled_cluster_none() {
    let plot = Estate::start().plot();
    plot.create(&RCS, &objects::rc("web", 100));
    wait_eq(|| plot.find(&RCS, "web").unwrap()["status"]["replicas"].take(), 100);
    let requests = |method: &str| {
        let by_collector = |agent: &str| agent.ends_with(":generic-garbage-collector");
        plot.estate.proxy.seen(|seen| by_collector(&seen.user_agent) && seen.method == method).len()
    };
    let reads = requests("GET");
    assert_eq!(requests("DELETE"), 0);
    plot.kubectl("delete rc web");
    wait_eq(|| plot.names(&PODS).len(), 0);
    assert_eq!([requests("GET") - reads, requests("DELETE"), requests("PATCH")], [1, 100, 0]);
    wait_eq(|| plot.estate.plan(&[]).0, Some(0));
    assert!(!plot.estate.log().contains("WARN"), "{}", plot.estate.log());
}

#[test]
fn a_404_that_names_no_object_does_not_prove_an_owner_gone() {
    let plot = Estate::start().plot();
    let proxy = &plot.estate.proxy;
    for (name, code) in [("bare", 404), ("hollow", 200)] {
        let mut owner = dangling(&SECRETS);
        owner["name"] = name.into();
        proxy.intercept(move |seen| match seen.is("GET", name) {
            true => Action::refuse(code, "NotFound", "the server could not find the requested resource"),
            false => Action::Forward,
        });
        plot.add(&CONFIG_MAPS, "kept", &[&owner]);
        wait_until("retries", || proxy.seen(|seen| seen.is("GET", name)).len() >= 3);
        assert_eq!(plot.names(&CONFIG_MAPS), ["kept"]);
        proxy.stop_intercepting();
        wait_eq(|| plot.names(&CONFIG_MAPS).len(), 0);
    }
}

#[test]
fn a_cycle_whose_members_all_wait_for_each_other_is_broken() {
    let plot = Estate::prepare().plot();
    let b = plot.add(&CONFIG_MAPS, "b", &[&plot.add(&CONFIG_MAPS, "a", &[])]);
    plot.set_metadata(&CONFIG_MAPS, "a", "ownerReferences", json!([b]));
    plot.kubectl("delete configmap a b --cascade=foreground --wait=false");

    plot.estate.start_manager(&["--enable-garbage-collector=false"]);
    wait_until("the other controllers", || plot.find(&CONFIG_MAPS, "kube-root-ca.crt").is_some());
    assert!(
        plot.estate.log().contains("--enable-garbage-collector is false")
            && plot.names(&CONFIG_MAPS) == ["a", "b"]
    );
    plot.estate.start_manager(&[]);
    wait_eq(|| plot.names(&CONFIG_MAPS).len(), 0);
}

#[test]
fn a_foreground_deletion_keeps_its_order_while_caches_fill() {
    let plot = Estate::prepare().plot();
    let child = plot.add(&CONFIG_MAPS, "child", &[&plot.add(&CONFIG_MAPS, "owner", &[])]);
    plot.add(&SECRETS, "grandchild", &[&child]);
    plot.set_metadata(&SECRETS, "grandchild", "finalizers", json!([HOLD]));
    plot.kubectl("delete configmap owner --cascade=foreground --wait=false");
    let gate = Gate::shut();
    let delayed = Action::ForwardAfter(gate.clone());
    plot.estate
        .proxy
        .intercept(move |seen| if seen.is_snapshot("secrets") { delayed.clone() } else { Action::Forward });
    plot.estate.start_manager(&[]);
    plot.collect_garbage();
    gate.open();
    wait_until("the grandchild's deletion", || {
        plot.metadata(&SECRETS, "grandchild", "deletionTimestamp").is_string()
    });
    assert_eq!(plot.names(&CONFIG_MAPS), ["child", "owner"]);
}

#[test]
fn many_orphanings_share_their_lists() {
    let plot = Estate::prepare().plot();
    for number in 0..60 {
        plot.add(&SECRETS, &format!("s{number}"), &[&plot.add(&CONFIG_MAPS, &format!("c{number}"), &[])]);
    }
    plot.kubectl("delete configmaps --all --cascade=orphan --wait=false");
    plot.estate.start_manager(&[]);
    wait_eq(|| plot.names(&CONFIG_MAPS).len(), 0);
    let path = format!("/namespaces/{}/secrets", plot.name);
    assert_eq!(
        (plot.names(&SECRETS).len(), plot.estate.proxy.seen(|seen| seen.path.ends_with(&path)).len()),
        (60, 1)
    );
}

#[test]
fn a_standby_takes_over_the_garbage_after_the_api_server_has_restarted() {
    let plot = Estate::prepare().plot();
    let estate = &plot.estate;
    let spec = json!({"holderIdentity": "other", "leaseDurationSeconds": 3600, "renewTime": "2020-01-01T00:00:00.000000Z"});
    estate.api.create(
        &LEASES,
        "kube-system",
        &json!({"metadata": {"name": "kube-controller-manager"}, "spec": spec}),
    );
    let widgets = objects::widgets("kept.example.com");
    estate.api.define(&widgets);
    for name in ["going", "staying"] {
        plot.add(&CONFIG_MAPS, &format!("of-{name}"), &[&plot.add(&widgets, name, &[])]);
    }
    estate.start_manager(&["--leader-elect=true", "--controllers=*,bootstrapsigner,tokencleaner"]);
    wait_eq(|| estate.fetch("/readyz").0, 200);
    estate.plane.kill_api_server();
    estate.plane.start_api_server();
    plot.kubectl("delete widget going");
    assert!(estate.proxy.seen(|seen| seen.method != "GET").is_empty());

    estate.api.patch(
        &LEASES,
        "kube-system",
        "kube-controller-manager",
        json!({"spec": {"holderIdentity": ""}}),
    );
    wait_eq(|| plot.names(&CONFIG_MAPS), ["of-staying"]);
    plot.kubectl("delete widget staying --cascade=orphan --timeout=120s");
    plot.collect_garbage();
    assert_eq!(plot.names(&CONFIG_MAPS), ["of-staying"]);
}
