//! InstanceSets beside StatefulSets, both under `kcm`.

use std::thread;
use std::time::Duration;

use kcm_client::{Request, Resource};
use kcm_e2e::databases::{Hosts, INSTANCES, SETS, Start};
use kcm_e2e::objects::SECRETS;
use kcm_e2e::proxy::{Protocol, Proxy, Seen};
use kcm_e2e::workloads::{STATEFUL_SETS, claim_templates};
use kcm_e2e::{Program, definitions};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::report::Report;
use crate::waiting::{await_all, time};
use crate::workloads::template;

const COUNT: usize = 500;
const ADDON: &[&str] = &["--controllers=instanceset"];
const BINDER: &str = "persistent-volume-binder";
const QUIET: Duration = Duration::from_secs(70);

/// The same spec does for both kinds.
fn manifest(resource: &Resource, number: usize) -> Value {
    let name = format!("db-{number}");
    let spec = json!({
        "replicas": 3,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": {"app": name}},
        "template": template(&name, "first"),
        "volumeClaimTemplates": claim_templates(),
    });
    json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}, "spec": spec})
}

/// Returns the namespace, and the time from the first create until every set says that its pods are available.
fn converge(cluster: &Cluster, resource: &Resource) -> (String, f64) {
    let role = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/instanceset.yaml").to_owned();
    for file in [role, definitions("instancesets.yaml"), definitions("instances.yaml")] {
        cluster.plane.kubectl(&["create", "-f", &file]);
    }
    [SETS, INSTANCES].iter().for_each(|resource| cluster.api.await_served(resource));
    cluster.add_node("stand-in");
    let (manager, _) = cluster.start_manager(Program::Kcm, ADDON);
    cluster.await_collector(&[SECRETS]);
    let namespace = cluster.plane.namespace("databases");
    let _hosts = Hosts::start(&cluster.api, &namespace, Start::AtOnce(|_| None));
    let [seconds, _] = time(&manager, || {
        thread::scope(|scope| {
            scope.spawn(|| {
                await_all(cluster, resource, &namespace, COUNT, |set| set["status"]["availableReplicas"] == 3)
            });
            let create =
                |number| Request::create(resource.collection(&namespace), &manifest(resource, number));
            cluster.api.send_all((0..COUNT).map(create), || {});
        });
    });
    (namespace, seconds)
}

/// Each measurement has a control plane of its own.
pub fn beside_stateful_sets(cluster: &Cluster, report: &mut Report) {
    let times = report.measure("500 sets of each kind", || {
        [STATEFUL_SETS, SETS].map(|resource| converge(&Cluster::start(), &resource).1)
    });
    report.add_multiple("500 InstanceSets of 3 become available, against 500 StatefulSets", "s", times, 2.0);

    let ((namespace, _), proxy) =
        (converge(cluster, &SETS), Proxy::start(&cluster.plane, "", Protocol::Http2));
    let _manager = cluster.start_manager_at(proxy.kubeconfig(), Program::Kcm, ADDON);
    thread::sleep(QUIET);
    assert!(!proxy.seen(|seen| seen.is_snapshot("instancesets") && seen.code() == Some(200)).is_empty());
    // The claims get no volumes, and the binder keeps saying so, as upstream's does.
    let is_reminder = |seen: &Seen| seen.path.contains("/events") && seen.user_agent.ends_with(BINDER);
    let requests = proxy.seen(|seen| seen.path.contains(&namespace) && !is_reminder(seen)).len();
    report.add_count("Requests for those sets in the 70 s after a restart", requests, 0);
}
