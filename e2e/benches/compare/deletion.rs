//! Cascading deletion, and namespaces that come and go.

use std::time::Instant;

use kcm_client::{Path, Request, Resource};
use kcm_e2e::Program;
use kcm_e2e::objects::{CONFIG_MAPS, NAMESPACES, PODS, SECRETS, SERVICE_ACCOUNTS};
use serde_json::json;

use crate::churn::Churn;
use crate::cluster::Cluster;
use crate::report::{Report, Target};
use crate::waiting::{count, poll_until};

const CONTROLLERS: usize = 50;
const PODS_EACH: usize = 100;
const NAMESPACE_COUNT: usize = 1000;

pub fn of_pods(cluster: &Cluster, report: &mut Report) {
    let [seconds, requests] = report.compare("Cascading deletion of 5,000 pods", |program| {
        let _manager = cluster.start_manager(program, Program::UNLIMITED);
        let churn = Churn::prepare(cluster, CONTROLLERS);
        churn.scale(PODS_EACH);
        cluster.await_collector(&[SECRETS]);
        let any_pod = Request::get(PODS.collection(&churn.namespace)).query("limit", 1);
        let (before, start) = (workload_requests(cluster), Instant::now());
        churn.delete();
        let polls = poll_until(cluster, &any_pod, 0);
        let seconds = start.elapsed().as_secs_f64();
        [
            seconds,
            (workload_requests(cluster) - before - (CONTROLLERS + polls) as f64)
                / (CONTROLLERS * PODS_EACH) as f64,
        ]
    });
    report.add("Cascading deletion of 5,000 pods", "s", seconds, Target::Better(1.2));
    report.add("Requests for each of those pods", "requests", requests, Target::Under(1.1));
}

pub fn of_namespaces(cluster: &Cluster, report: &mut Report) {
    let [seconds] = report.compare("1,000 namespaces", |program| {
        let _manager = cluster.start_manager(program, Program::UNLIMITED);
        cluster.await_collector(&[SECRETS]);
        let names = || (0..NAMESPACE_COUNT).map(|number| format!("tenant-{number}"));
        let furniture = [(SERVICE_ACCOUNTS, "default"), (CONFIG_MAPS, "kube-root-ca.crt")];
        let all = |(resource, name): &(Resource, &str)| Request::get(resource.collection("")).named(name);
        let others = Request::get(NAMESPACES.collection("")).query("labelSelector", "!tenant");
        let others = count(cluster, &others);
        let await_furniture = |namespaces| {
            for piece in &furniture {
                poll_until(cluster, &all(piece), namespaces);
            }
        };
        await_furniture(others);

        let start = Instant::now();
        let create = |name| {
            Request::create(
                NAMESPACES.collection(""),
                &json!({"metadata": {"name": name, "labels": {"tenant": ""}}}),
            )
        };
        cluster.api.send_all(names().map(create), || {});
        await_furniture(others + NAMESPACE_COUNT);
        cluster.api.send_all(
            names().map(|name| Request::delete_with(NAMESPACES.object("", &name), &json!({}))),
            || {},
        );
        poll_until(
            cluster,
            &Request::get(NAMESPACES.collection("")).query("labelSelector", "tenant").query("limit", 1),
            0,
        );
        [start.elapsed().as_secs_f64()]
    });
    report.add("1,000 namespaces created, furnished and deleted", "s", seconds, Target::Better(1.0));
}

/// The server's count of all finished requests for pods and ReplicationControllers.
fn workload_requests(cluster: &Cluster) -> f64 {
    let metrics = cluster
        .api
        .try_send(Request::get(Path::root("metrics")))
        .expect("cannot read the server's metrics")
        .bytes;
    let is_workload = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && [r#",resource="pods""#, r#",resource="replicationcontrollers""#]
                .iter()
                .any(|label| line.contains(label))
    };
    String::from_utf8_lossy(&metrics)
        .lines()
        .filter(is_workload)
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
        .sum()
}
