//! From deleting a pod to seeing its replacement.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use kcm_client::{EventType, Request};
use kcm_e2e::Program;
use kcm_e2e::objects::{PODS, RCS, name};
use serde_json::{Value, json};

use crate::churn::{Churn, while_running};
use crate::cluster::Cluster;
use crate::report::{Report, Target, percentile};
use crate::workload;

/// Each probe is a controller of one pod, which is deleted at most once in a measurement.
const PROBES: usize = 200;
const IDLE_PAUSE: Duration = Duration::from_millis(30);
const BUSY_PAUSE: Duration = Duration::from_millis(150);

pub fn of_replacement(cluster: &Cluster, report: &mut Report) {
    let namespace = cluster.plane.namespace("probes");
    let create = |number| {
        Request::create(RCS.collection(&namespace), &workload::controller(&format!("probe-{number}"), 1))
    };
    cluster.api.send_all((0..PROBES).map(create), || {});

    let figures = report.compare("Replacing deleted pods", |program| {
        let _manager = cluster.start_manager(program, Program::UNLIMITED);
        let churn = Churn::prepare(cluster, 50);
        let idle = sample(cluster, &namespace, IDLE_PAUSE, &|| true);
        let busy = while_running(
            || churn.scale(100) + churn.scale(0),
            |running| sample(cluster, &namespace, BUSY_PAUSE, running),
        );
        churn.delete();
        [(&idle, 0.5), (&idle, 0.99), (&busy, 0.5), (&busy, 0.99)]
            .map(|(samples, rank)| percentile(samples.clone(), rank))
    });
    for (figure, which) in
        figures.into_iter().zip(["idle, median", "idle, p99", "under churn, median", "under churn, p99"])
    {
        report.add(&format!("Delete to replacement, {which}"), "ms", figure, Target::Better(1.0));
    }
}

/// Deletes pods at a steady pace, whether or not earlier ones have been replaced. Returns milliseconds.
fn sample(cluster: &Cluster, namespace: &str, pause: Duration, go_on: &dyn Fn() -> bool) -> Vec<f64> {
    let app = |pod: &Value| pod["metadata"]["labels"]["app"].to_string();
    cluster.await_status(namespace, PROBES, "replicas", 1);
    let mut watch = cluster.api.watch(&PODS, namespace);
    let pods: Vec<_> = watch.by_ref().take(PROBES).map(|(_, pod)| pod).collect();

    let (announce, deletes) = mpsc::channel::<(String, Instant)>();
    thread::scope(|scope| {
        let observer = scope.spawn(move || {
            let (mut replaced, mut latencies) = (HashMap::new(), Vec::new());
            for (probe, deleted) in deletes {
                while !replaced.contains_key(&probe) {
                    let new = watch.find(|(event, pod)| {
                        *event == EventType::Present && pod["metadata"]["deletionTimestamp"].is_null()
                    });
                    replaced.extend(new.map(|(_, pod)| (app(&pod), Instant::now())));
                }
                latencies.push((replaced[&probe] - deleted).as_secs_f64() * 1000.0);
            }
            latencies
        });
        for pod in pods.iter().take_while(|_| go_on()) {
            announce.send((app(pod), Instant::now())).expect("the observer failed");
            scope.spawn(|| {
                cluster.api.send(Request::delete_with(PODS.object(namespace, name(pod)), &json!({})))
            });
            thread::sleep(pause);
        }
        drop(announce);
        observer.join().expect("the observer failed")
    })
}
