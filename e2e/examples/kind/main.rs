//! Boots a kind cluster whose only controller manager is `kcm`, and puts real containers through it.

mod cluster;
mod steps;

use std::time::Instant;

use clap::Parser;
use cluster::Cluster;

#[derive(Parser)]
struct Options {
    /// The image of kind's nodes
    #[arg(long)]
    node_image: String,
    /// A file with more of kind's configuration
    #[arg(long)]
    additions: Option<String>,
    /// Leave the cluster running
    #[arg(long)]
    keep: bool,
}

type Step = fn(&Cluster);

const STEPS: [(&str, Step); 7] = [
    ("kubeadm's init and join complete", steps::nodes_have_joined),
    ("every kind of workload runs containers", steps::workloads_run),
    ("a rollout finishes, and a volume keeps its data", steps::rollouts_finish),
    ("a drain finishes", steps::a_drain_finishes),
    ("pods leave a stopped worker", steps::pods_leave_a_stopped_worker),
    ("swapping to upstream and back restarts no workload", steps::swapping_restarts_nothing),
    ("the Helm chart runs chosen controllers beside upstream", steps::the_chart_runs_beside_upstream),
];

fn main() {
    let options = Options::parse();
    let cluster = Cluster::create(&options.node_image, options.additions.as_deref(), options.keep);
    for (claim, step) in STEPS {
        let start = Instant::now();
        step(&cluster);
        println!("ok: {claim} ({} s)", start.elapsed().as_secs());
    }
}
