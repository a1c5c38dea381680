//! A whole cluster of a chosen size: nodes, and applications that each have a controller, running pods and a Service.

use std::net::Ipv4Addr;

use kcm_client::Request;
use kcm_e2e::objects::{
    ENDPOINTS, NODES, PODS, RCS, SECRETS, SERVICES, SLICES, ago, controlled_by, name, report_status,
    running_status,
};
use kcm_e2e::{Process, Program};
use serde_json::{Value, json};

use crate::cluster::{Cluster, progress};
use crate::waiting::await_all;

pub const APPS_IN_NAMESPACE: usize = 200;
const FIRST_POD_IP: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);

#[derive(Clone, Copy)]
pub struct Size {
    pub nodes: usize,
    pub apps: usize,
    pub pods_each: usize,
}

/// Fills the cluster and has `settler` bring it to rest. Returns the first namespace.
pub fn build(
    cluster: &Cluster,
    size: Size,
    controller: fn(&str, usize) -> Value,
    settler: Program,
) -> String {
    let namespace = add_apps(cluster, size, controller);
    cluster
        .api
        .send_all((0..size.nodes).map(|number| Request::create(NODES.collection(""), &node(number))), || {});
    cluster.keep_alive((0..size.nodes).map(node_name));
    let _settler = cluster.start_manager(settler, Program::UNLIMITED);
    await_all(cluster, &RCS, "", size.apps, |rc| rc["status"]["readyReplicas"] == size.pods_each);
    await_all(cluster, &SLICES, "", size.apps, |slice| ready_count(slice) == size.pods_each);
    await_all(cluster, &ENDPOINTS, "", size.apps, |own| own["subsets"][0]["addresses"].is_array());
    await_all(cluster, &NODES, "", size.nodes, |node| {
        node["spec"]["podCIDR"].is_string() && node["spec"]["taints"].is_null()
    });
    namespace
}

/// Returns when the manager has loaded everything and served a new Service.
pub fn start_manager(cluster: &Cluster, program: Program, flags: &[&str]) -> Process {
    let (manager, _) = cluster.start_manager(program, &[Program::UNLIMITED, flags].concat());
    cluster.await_collector(&[SECRETS]);
    let last = cluster.plane.namespace("last");
    cluster.api.create(&SERVICES, &last, &service("last"));
    [SLICES, ENDPOINTS].iter().for_each(|resource| await_all(cluster, resource, &last, 1, |_| true));
    manager
}

fn node_name(number: usize) -> String {
    format!("worker-{number:04}")
}

fn node(number: usize) -> Value {
    let (name, since) = (node_name(number), ago(0));
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/zone": format!("zone-{}", number % 3),
    });
    let conditions = [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")]
        .map(|(r#type, status)| json!({"type": r#type, "status": status, "lastHeartbeatTime": since, "lastTransitionTime": since}));
    let image = |number| json!({"names": [format!("registry.example.com/storefront/part-{number}:2.14.3")], "sizeBytes": 90_000_000});
    json!({
        "metadata": {"name": name, "labels": labels, "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}},
        "status": {"capacity": {"cpu": "16", "memory": "64Gi", "pods": "110"}, "conditions": conditions, "images": Value::from_iter((0..20).map(image))},
    })
}

fn service(app: &str) -> Value {
    json!({"metadata": {"name": app}, "spec": {"selector": {"app": app}, "ports": [{"port": 80, "targetPort": "http"}]}})
}

pub fn ready_count(slice: &Value) -> usize {
    slice["endpoints"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|own| own["conditions"]["ready"] == true)
        .count()
}

fn add_apps(
    cluster: &Cluster,
    Size { nodes, apps, pods_each }: Size,
    controller: fn(&str, usize) -> Value,
) -> String {
    let (api, since) = (&cluster.api, ago(600));
    let namespaces =
        Vec::from_iter((0..apps.div_ceil(APPS_IN_NAMESPACE)).map(|_| cluster.plane.namespace("shop")));
    let namespace = |number: usize| &namespaces[number % apps / APPS_IN_NAMESPACE];
    let create =
        |number| api.create(&RCS, namespace(number), &controller(&format!("app-{number}"), pods_each));
    let controllers = Vec::from_iter((0..apps).map(create));
    let services = controllers
        .iter()
        .enumerate()
        .map(|(number, rc)| Request::create(SERVICES.collection(namespace(number)), &service(name(rc))));
    api.send_all(services, || {});
    let pods = || {
        (0..apps * pods_each).map(|number| {
            let (rc, replica) = (&controllers[number % apps], number / apps);
            let mut pod = rc["spec"]["template"].clone();
            pod["metadata"]["name"] = format!("{}-{replica}", name(rc)).into();
            pod["metadata"]["ownerReferences"] = controlled_by(rc);
            pod["spec"]["nodeName"] = node_name((number + replica) % nodes).into();
            (number, pod)
        })
    };
    let bar = progress("Creating pods and their status", 2 * apps * pods_each);
    api.send_all(
        pods().map(|(number, pod)| Request::create(PODS.collection(namespace(number)), &pod)),
        || bar.inc(1),
    );
    let running = |(number, pod): (usize, Value)| {
        let (mut status, ip) = (
            running_status(&pod["spec"], &since),
            Ipv4Addr::from_bits(FIRST_POD_IP.to_bits() + number as u32),
        );
        (status["podIP"], status["podIPs"]) = (json!(ip), json!([{"ip": ip}]));
        report_status(namespace(number), name(&pod), status)
    };
    api.send_all(pods().map(running), || bar.inc(1));
    bar.finish();
    namespaces[0].clone()
}
