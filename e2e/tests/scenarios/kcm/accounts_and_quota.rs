//! Where the account and quota controllers do better than upstream's.

use kcm_e2e::objects::{self, CONFIG_MAPS, PODS, QUOTAS, SECRETS};
use kcm_e2e::{wait_eq, wait_until};
use serde_json::json;

use crate::estate::Estate;

#[test]
fn a_pod_that_outstays_its_grace_period_stops_counting_at_once() {
    let plot = Estate::shared().plot();
    let mut pod = objects::pod("lost", "x");
    pod["spec"]["nodeName"] = "stand-in".into();
    plot.create(&PODS, &pod);
    plot.kubectl("create quota q --hard=pods=3");
    let used = || plot.find(&QUOTAS, "q").unwrap()["status"]["used"]["pods"].take();
    wait_eq(used, "1");
    plot.kubectl("delete pod lost --grace-period=5 --wait=false");
    wait_eq(used, "0");
}

#[test]
fn files_with_a_byte_order_mark_work_and_no_key_is_published() {
    let plot = Estate::prepare().plot();
    let plane = &plot.estate.plane;
    let read = |file: &str| std::fs::read_to_string(plane.folder().join(file)).unwrap();
    let flags = [
        ("root-ca-file", read("ca.crt") + &read("ca.key")),
        ("service-account-private-key-file", read("sa.key")),
    ]
    .map(|(flag, pem)| format!("--{flag}={}", plane.write(flag, &format!("\u{feff}{pem}")).display()));
    let metadata = json!({"name": "token", "annotations": {"kubernetes.io/service-account.name": "default"}});
    plot.create(&SECRETS, &json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"}));
    let plan = plot.estate.plan(&[]).1;
    assert!(plan.contains(r#""token": "(hidden)""#), "{plan}");

    plot.estate.start_manager(&flags.each_ref().map(String::as_str));
    let published =
        || plot.find(&CONFIG_MAPS, "kube-root-ca.crt").unwrap_or_default()["data"]["ca.crt"].take();
    wait_eq(published, read("ca.crt"));
    wait_until("a token", || plot.find(&SECRETS, "token").unwrap()["data"]["token"].is_string());

    // Without the flag it is the kubeconfig's.
    plot.estate.stop_manager();
    plot.kubectl("delete configmap kube-root-ca.crt");
    plot.estate.start_manager(&["--root-ca-file="]);
    wait_eq(published, read("ca.crt"));
}
