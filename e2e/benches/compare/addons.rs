//! What the add-ons cost beside the other controllers.

use std::collections::{HashMap, HashSet};
use std::thread;
use std::time::Duration;

use kcm_client::{Patch, Request, Resource};
use kcm_e2e::objects::{NODES, SECRETS};
use kcm_e2e::proxy::{Protocol, Proxy, Seen};
use kcm_e2e::workloads::{AUTOSCALERS, DEPLOYMENTS};
use kcm_e2e::{Fleet, Program, wait_until};
use serde_json::json;

use crate::cluster::Cluster;
use crate::large_cluster::{fill, load};
use crate::report::Report;
use crate::workloads::deployment;

const ADDONS: [&str; 4] = ["hpa-replicas-syncer", "vpa-butler", "machinedeployment", "instanceset"];
const VPAS: Resource =
    Resource::new("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "verticalpodautoscalers");
const POOLS: Resource = Resource::new("cluster.k8s.io/v1alpha1", "MachineDeployment", "machinedeployments");
const WORKLOADS: usize = 2000;
const NODE_COUNT: usize = 500;
const OTHERS: usize = 100;
/// Longer than the longest pause between two of the butler's passes.
const QUIET: Duration = Duration::from_secs(70);

/// Installs the roles and definitions, and returns the flag that turns the add-ons on.
fn install(cluster: &Cluster) -> String {
    let here = env!("CARGO_MANIFEST_DIR");
    for file in ADDONS.map(|name| format!("../deploy/{name}.yaml")).into_iter().chain(["crds".to_owned()]) {
        cluster.plane.kubectl(&["create", "-f", &format!("{here}/{file}")]);
    }
    [VPAS, POOLS].iter().for_each(|resource| cluster.api.await_served(resource));
    format!("--controllers={}", ADDONS.join(","))
}

pub fn on_the_large_cluster(cluster: &Cluster, report: &mut Report) {
    let (all_on, namespace) = (install(cluster), fill(cluster, |_, _| {}));
    let [without, with] = report.measure("30,000 pods with add-ons", || {
        [&[][..], &[&*all_on]].map(|flags| load(cluster, &namespace, Program::Kcm, flags)[0])
    });
    report.add_growth("Peak memory at 30,000 pods with all add-ons, against none", without, with, 0.1);

    let proxy = Proxy::start(&cluster.plane, "", Protocol::Http2);
    let _manager = cluster.start_manager_at(proxy.kubeconfig(), Program::Kcm, &[&all_on]);
    cluster.await_collector(&[SECRETS, VPAS, POOLS]);
    let watches =
        proxy.seen(|seen| seen.is_watch() && seen.code() == Some(200) && !seen.query.contains("Selector="));
    let resources: HashSet<_> = watches.iter().map(|watch| &watch.path).collect();
    assert!(resources.iter().any(|path| path.ends_with("/machinesets")));
    report.add_count(
        "Second unfiltered watches of a resource, with all add-ons",
        watches.len() - resources.len(),
        0,
    );
}

pub fn at_work(cluster: &Cluster, report: &mut Report) {
    let (api, all_on, namespace) = (&cluster.api, install(cluster), cluster.plane.namespace("served"));
    (0..NODE_COUNT).for_each(|number| Fleet::add_node(api, &format!("node-{number}"), json!({}), json!([])));
    assert!(api.get(&NODES, "", "node-0")["status"]["allocatable"]["memory"].is_string());
    let create = |number| Request::create(DEPLOYMENTS.collection(&namespace), &deployment(number, 0, 0));
    api.send_all((0..WORKLOADS).map(create), || {});
    for name in (0..OTHERS).map(|number| format!("checkout-{number}")) {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        let metadata = json!({"name": name, "labels": {"propagationpolicy.karmada.io/name": name}});
        api.create(
            &AUTOSCALERS,
            &namespace,
            &json!({"metadata": metadata, "spec": {"scaleTargetRef": target, "maxReplicas": 9}}),
        );
        let status = Patch::Merge(json!({"status": {"desiredReplicas": 2}}));
        api.send(Request::patch(AUTOSCALERS.object(&namespace, &name).join("status"), &status));
        let spec = json!({"replicas": 3, "selector": {"matchLabels": {"pool": name}}, "template": {"metadata": {"labels": {"pool": name}}}});
        api.create(&POOLS, &namespace, &json!({"apiVersion": POOLS.api_version, "kind": POOLS.kind, "metadata": {"name": name}, "spec": spec}));
    }

    let proxy = Proxy::start(&cluster.plane, "", Protocol::Http2);
    let _manager = Program::Kcm.start(proxy.kubeconfig(), &[&all_on]);
    let writes = || proxy.seen(|seen| seen.method != "GET");
    wait_until("every VPA", || {
        let vpas = api.list(&VPAS, &namespace);
        let is_capped = |vpa: &&serde_json::Value| {
            vpa["spec"]["resourcePolicy"]["containerPolicies"][0]["maxAllowed"].is_object()
        };
        let pools = api.list(&POOLS, &namespace);
        vpas.iter().filter(is_capped).count() == WORKLOADS
            && pools.iter().all(|pool| pool["status"]["replicas"] == 3)
    });
    let mut settled = 0;
    while std::mem::replace(&mut settled, writes().len()) != settled {
        thread::sleep(Duration::from_secs(1));
    }
    thread::sleep(QUIET);

    let (writes, mut by_vpa) = (writes(), HashMap::<String, usize>::new());
    for write in writes.iter().filter(|write| write.path.contains(&*VPAS.plural)) {
        *by_vpa.entry(name_of(write)).or_default() += 1;
    }
    report.add_count(
        "Most writes for one VPA, 2,000 workloads on 500 nodes",
        by_vpa.into_values().max().unwrap_or(usize::MAX),
        2,
    );
    report.add_count("Writes by the add-ons in 70 s once that cluster is settled", writes.len() - settled, 0);
}

fn name_of(write: &Seen) -> String {
    let from_path = || write.path.rsplit('/').next().unwrap_or_default().to_owned();
    write.json()["metadata"]["name"].as_str().map_or_else(from_path, str::to_owned)
}
