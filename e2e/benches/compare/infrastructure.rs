//! All 41 controllers, with nodes, Services and volumes.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use kcm_client::Request;
use kcm_e2e::objects::{
    CLAIMS, ENDPOINTS, NODES, PODS, RCS, SECRETS, SERVICES, SLICES, VOLUMES, ago, controlled_by, name,
    report_status, running_status,
};
use kcm_e2e::{Heartbeats, Process, Program};
use serde_json::{Value, json};

use crate::cluster::{Cluster, progress};
use crate::report::{Report, Target, percentile};
use crate::workload;
use crate::workloads::{await_all, time};

const NODE_COUNT: usize = 1000;
const NAMESPACES: usize = 10;
const APPS: usize = 2000;
const PODS_EACH: usize = 15;
/// Those of the first namespace.
const PROBES: usize = APPS / NAMESPACES;
const PROBE_PAUSE: Duration = Duration::from_millis(50);
const HEARTBEAT: Duration = Duration::from_secs(10);
const WARM_UP: Duration = Duration::from_secs(10);
const STEADY: Duration = Duration::from_secs(60);
const CLAIM_COUNT: usize = 1000;

fn start(cluster: &Cluster, program: Program) -> Process {
    let flags = cluster.plane.kubeadm_flags();
    let flags = Vec::from_iter(flags.iter().map(String::as_str).chain(Program::UNLIMITED.iter().copied()));
    let (manager, _) = cluster.start_manager(program, &flags);
    cluster.await_collector(&[SECRETS]);
    manager
}

fn node_name(number: usize) -> String {
    format!("worker-{:04}", number % NODE_COUNT)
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

fn ready_count(slice: &Value) -> usize {
    slice["endpoints"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|own| own["conditions"]["ready"] == true)
        .count()
}

fn service_of(slice: &Value) -> String {
    slice["metadata"]["labels"]["kubernetes.io/service-name"].as_str().unwrap_or_default().to_owned()
}

/// Returns the first namespace.
fn fill(cluster: &Cluster) -> String {
    let (api, since) = (&cluster.api, ago(600));
    let namespaces = Vec::from_iter((0..NAMESPACES).map(|_| cluster.plane.namespace("shop")));
    let namespace = |number: usize| &namespaces[number % APPS / PROBES];
    let create = |number| {
        api.create(&RCS, namespace(number), &workload::controller(&format!("app-{number}"), PODS_EACH))
    };
    let controllers = Vec::from_iter((0..APPS).map(create));
    let services = controllers
        .iter()
        .enumerate()
        .map(|(number, rc)| Request::create(SERVICES.collection(namespace(number)), &service(name(rc))));
    api.send_all(services, || {});
    let pods = || {
        (0..APPS * PODS_EACH).map(|number| {
            let (rc, replica) = (&controllers[number % APPS], number / APPS);
            let mut pod = rc["spec"]["template"].clone();
            pod["metadata"]["name"] = format!("{}-{replica}", name(rc)).into();
            pod["metadata"]["ownerReferences"] = controlled_by(rc);
            pod["spec"]["nodeName"] = node_name(number + replica).into();
            (number, pod)
        })
    };
    let bar = progress("Creating pods and their status", 2 * APPS * PODS_EACH);
    api.send_all(
        pods().map(|(number, pod)| Request::create(PODS.collection(namespace(number)), &pod)),
        || bar.inc(1),
    );
    let running = |(number, pod): (usize, Value)| {
        let (mut status, ip) =
            (running_status(&pod["spec"], &since), format!("10.244.{}.{}", number / 250, number % 250 + 1));
        (status["podIP"], status["podIPs"]) = (json!(ip), json!([{"ip": ip}]));
        report_status(namespace(number), name(&pod), status)
    };
    api.send_all(pods().map(running), || bar.inc(1));
    bar.finish();
    namespaces[0].clone()
}

pub fn on_a_large_cluster(cluster: &Cluster, report: &mut Report) {
    let (namespace, api) = (fill(cluster), &cluster.api);
    api.send_all((0..NODE_COUNT).map(|number| Request::create(NODES.collection(""), &node(number))), || {});
    let _heartbeats =
        Heartbeats::start(api, (0..NODE_COUNT).map(node_name).chain([workload::NODE.to_owned()]), HEARTBEAT);
    let settler = start(cluster, Program::Upstream);
    await_all(cluster, &RCS, "", APPS, |rc| rc["status"]["readyReplicas"] == PODS_EACH);
    await_all(cluster, &SLICES, "", APPS, |slice| ready_count(slice) == PODS_EACH);
    await_all(cluster, &ENDPOINTS, "", APPS, |own| own["subsets"][0]["addresses"].is_array());
    await_all(cluster, &NODES, "", NODE_COUNT, |node| {
        node["spec"]["podCIDR"].is_string() && node["spec"]["taints"].is_null()
    });
    drop(settler);

    let [memory, cpu, median, p99] =
        report.compare("1,000 nodes, 2,000 Services and 30,000 pods", |program| {
            let manager = start(cluster, program);
            // A new Service waits behind the first sync of all the others.
            let last = cluster.plane.namespace("last");
            api.create(&SERVICES, &last, &service("last"));
            [SLICES, ENDPOINTS].iter().for_each(|resource| await_all(cluster, resource, &last, 1, |_| true));
            thread::sleep(WARM_UP);
            let [_, cpu] = time(&manager, || thread::sleep(STEADY));
            let delays = turn_ready(cluster, &namespace);
            [manager.peak_memory(), cpu, percentile(delays.clone(), 0.5), percentile(delays, 0.99)]
        });
    report.add("Peak memory, 1,000 nodes, 2,000 Services, 30,000 pods", "MiB", memory, Target::Better(10.0));
    report.add("Own CPU in a steady minute on that cluster", "s", cpu, Target::Better(4.0));
    report.add("A ready pod to its EndpointSlice, median", "ms", median, Target::Better(1.0));
    report.add("A ready pod to its EndpointSlice, p99", "ms", p99, Target::Better(1.0));
}

/// Has one pod of each probed Service fail, and then turn ready at a steady pace. Returns milliseconds.
fn turn_ready(cluster: &Cluster, namespace: &str) -> Vec<f64> {
    let apps = || (0..PROBES).map(|number| format!("app-{number}"));
    let report = |app: &str, status| {
        report_status(
            namespace,
            &format!("{app}-0"),
            json!({"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": ago(0)}]}),
        )
    };
    cluster.api.send_all(apps().map(|app| report(&app, "False")), || {});
    await_all(cluster, &SLICES, namespace, PROBES, |slice| ready_count(slice) == PODS_EACH - 1);
    await_all(cluster, &ENDPOINTS, namespace, PROBES, |own| {
        own["subsets"][0]["notReadyAddresses"].is_array()
    });
    await_all(cluster, &RCS, namespace, PROBES, |rc| rc["status"]["readyReplicas"] == PODS_EACH - 1);
    let mut watch = cluster.api.watch(&SLICES, namespace);
    watch.nth(PROBES - 1);
    let (announce, sent) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            for app in apps() {
                let request = report(&app, "True");
                announce.send((app, Instant::now())).expect("the observer failed");
                scope.spawn(|| cluster.api.send(request));
                thread::sleep(PROBE_PAUSE);
            }
        });
        let whole = watch.filter(|(_, slice)| ready_count(slice) == PODS_EACH).take(PROBES);
        let arrivals: HashMap<_, _> = whole.map(|(_, slice)| (service_of(&slice), Instant::now())).collect();
        sent.iter().map(|(app, time)| (arrivals[&app] - time).as_secs_f64() * 1000.0).collect()
    })
}

/// Each measurement has a control plane of its own.
pub fn binding(report: &mut Report) {
    let [seconds, cpu] = report.compare("Binding 1,000 claims", |program| {
        let cluster = Cluster::start();
        let (manager, namespace) = (start(&cluster, program), cluster.plane.namespace("claims"));
        let size = |number: usize| json!({"storage": format!("{}Gi", 1 << (number % 4))});
        let volume = |number| {
            let csi = json!({"driver": "csi.example.com", "volumeHandle": format!("disk-{number}")});
            let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": size(number), "csi": csi});
            Request::create(
                VOLUMES.collection(""),
                &json!({"metadata": {"name": format!("disk-{number}")}, "spec": spec}),
            )
        };
        let claim = |number| {
            let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": size(number)}});
            Request::create(
                CLAIMS.collection(&namespace),
                &json!({"metadata": {"name": format!("data-{number}")}, "spec": spec}),
            )
        };
        let await_phase = |resource, namespace, phase: &str| {
            await_all(&cluster, &resource, namespace, CLAIM_COUNT, |own| own["status"]["phase"] == phase);
        };
        cluster.api.send_all((0..CLAIM_COUNT).map(volume), || {});
        await_phase(VOLUMES, "", "Available");
        time(&manager, || {
            cluster.api.send_all((0..CLAIM_COUNT).map(claim), || {});
            await_phase(CLAIMS, &namespace, "Bound");
            await_phase(VOLUMES, "", "Bound");
        })
    });
    report.add("1,000 claims bound to existing volumes", "s", seconds, Target::Better(1.0));
    report.add("Own CPU for those bindings", "s", cpu, Target::None);
}
