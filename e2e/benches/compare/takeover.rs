//! From ending a leader to its standby's first pod, at the default lease flags.

use std::time::{Duration, Instant};

use kcm_e2e::objects::RCS;
use kcm_e2e::{Process, Program, User, wait_until};
use nix::sys::signal::Signal;

use crate::cluster::Cluster;
use crate::report::{Report, Target};
use crate::workload;

const LEASE_SECONDS: f64 = 15.0;
/// A standby that uses less CPU than this in a second has done whatever it does to get ready.
const QUIET: Duration = Duration::from_millis(20);

pub fn compare(cluster: &Cluster, report: &mut Report) {
    let [terminated, killed] = report.compare("Taking over 30,000 pods", |program| {
        let (kubeconfig, (lease, _)) = (cluster.plane.kubeconfig(User::Manager), cluster.witness());
        let start = || cluster.candidate(program, &kubeconfig, &lease, Program::UNLIMITED);
        let mut leader = start();
        await_new_pod(cluster);
        [Signal::SIGTERM, Signal::SIGKILL].map(|signal| {
            let standby = start();
            await_quiet(&standby);
            let began = Instant::now();
            leader.signal(signal);
            // Asked for only now, so that the pod cannot be the old leader's.
            leader.wait();
            await_new_pod(cluster);
            leader = standby;
            began.elapsed().as_secs_f64()
        })
    });
    report.add("SIGTERM to the standby's first pod", "s", terminated, Target::Under(1.0));
    report.add("SIGKILL to the standby's first pod", "s", killed, Target::Under(LEASE_SECONDS + 3.0));
}

fn await_new_pod(cluster: &Cluster) {
    let (namespace, mut pods) = cluster.witness();
    cluster.api.create(&RCS, &namespace, &workload::controller("witness", 1));
    pods.next();
}

fn await_quiet(process: &Process) {
    wait_until("the standby to get ready", || {
        let before = process.cpu_time();
        std::thread::sleep(Duration::from_secs(1));
        process.cpu_time() - before < QUIET
    });
}
