//! How time and memory grow with the cluster.

use std::time::Instant;

use kcm_e2e::{Process, Program, free_port, https, wait_until};

use crate::cluster::Cluster;
use crate::report::{Pair, Report, Target};
use crate::shop::{self, Size};
use crate::workload;

/// With 30 pods on a node, as at Kubernetes' limits of 5,000 nodes and 150,000 pods.
const SIZES: [(&str, Size); 2] = [
    ("10,000", Size { nodes: 333, apps: 500, pods_each: 20 }),
    ("100,000", Size { nodes: 3333, apps: 5000, pods_each: 20 }),
];
const GROWTH: f64 = 10.0;
/// Where 150,000 pods lie on the line through the two sizes.
const BEYOND: f64 = (150.0 - 10.0) / (100.0 - 10.0);
const FIGURES: [(&str, &str); 3] =
    [("Peak memory", "MiB"), ("Start to all synced", "s"), ("Own CPU until then", "s")];

/// Each size has a control plane of its own.
pub fn tenfold(report: &mut Report) {
    let [small, large] = SIZES.map(|(pods, size)| {
        let cluster = Cluster::start();
        shop::build(&cluster, size, workload::small_controller, Program::Kcm);
        report.compare(&format!("{pods} small pods"), |program| {
            let start = Instant::now();
            let manager = start_and_sync(&cluster, program);
            [manager.peak_memory(), start.elapsed().as_secs_f64(), manager.cpu_time().as_secs_f64()]
        })
    });
    for ((figure, unit), (small, large)) in FIGURES.into_iter().zip(small.into_iter().zip(large)) {
        for ((pods, _), pair) in SIZES.into_iter().zip([small, large]) {
            report.add(&format!("{figure}, {pods} small pods"), unit, pair, Target::None);
        }
        report.add_multiple(
            &format!("{figure}, ten times the cluster"),
            unit,
            [small.kcm, large.kcm],
            GROWTH,
        );
        let project = |small: f64, large: f64| small + (large - small) * BEYOND;
        let projected =
            Pair { upstream: project(small.upstream, large.upstream), kcm: project(small.kcm, large.kcm) };
        report.add(
            &format!("{figure}, 5,000 nodes and 150,000 pods (*a projection*)"),
            unit,
            projected,
            Target::None,
        );
    }
}

/// Returns when every queue of the manager is empty.
fn start_and_sync(cluster: &Cluster, program: Program) -> Process {
    let port = free_port();
    let serving = [
        &format!("--secure-port={port}"),
        "--bind-address=127.0.0.1",
        "--authorization-always-allow-paths=/metrics",
    ];
    let manager = shop::start_manager(cluster, program, &serving);
    wait_until("empty queues", || {
        let metrics = https::get(cluster.plane.folder(), port, "/metrics", &["-k"]).1;
        let depths = Vec::from_iter(metrics.lines().filter(|line| line.starts_with("workqueue_depth")));
        !depths.is_empty() && depths.iter().all(|line| line.ends_with(" 0"))
    });
    manager
}
