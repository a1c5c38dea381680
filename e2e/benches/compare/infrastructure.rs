//! A cluster with 1,000 nodes and 2,000 Services, at rest and with pods turning ready.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use kcm_e2e::Program;
use kcm_e2e::objects::{ENDPOINTS, RCS, SLICES, ago, report_status};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::report::{Report, Target, percentile};
use crate::shop::{self, APPS_IN_NAMESPACE, Size, ready_count};
use crate::waiting::{await_all, time};
use crate::workload;

const SIZE: Size = Size { nodes: 1000, apps: 2000, pods_each: PODS_EACH };
const PODS_EACH: usize = 15;
/// Those of the first namespace.
const PROBES: usize = APPS_IN_NAMESPACE;
const PROBE_PAUSE: Duration = Duration::from_millis(50);
const WARM_UP: Duration = Duration::from_secs(10);
const STEADY: Duration = Duration::from_secs(60);

fn service_of(slice: &Value) -> String {
    slice["metadata"]["labels"]["kubernetes.io/service-name"].as_str().unwrap_or_default().to_owned()
}

pub fn on_a_large_cluster(cluster: &Cluster, report: &mut Report) {
    let namespace = shop::build(cluster, SIZE, workload::controller, Program::Upstream);
    let [memory, cpu, median, p99] =
        report.compare("1,000 nodes, 2,000 Services and 30,000 pods", |program| {
            let manager = shop::start_manager(cluster, program, &[]);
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
