//! Starts a local cluster with `kcm` and shows it at work. With `--keep`, leaves the cluster to the user.

use kcm_e2e::objects::{self, NODES, PODS, RCS, SERVICE_ACCOUNTS};
use kcm_e2e::{Conduct, ControlPlane, Kubelet, Program, User, binary, runtime, wait_eq, wait_until};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

fn main() {
    // Listening from the start means that Ctrl-C always leads through the clean-up.
    let [mut interrupt, mut terminate] = runtime().block_on(async {
        [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).expect("no signals"))
    });

    println!("Starting etcd, kube-apiserver, a stand-in kubelet and kcm on 127.0.0.1");
    let plane = ControlPlane::start();
    let (api, flags) = (plane.admin(), plane.housekeeping_flags());
    api.create(&NODES, "", &json!({"metadata": {"name": "stand-in"}}));
    let _kubelet = Kubelet::start(&api, "", Conduct::Run);
    let manager = Program::Kcm
        .start(&plane.kubeconfig(User::Manager), &Vec::from_iter(flags.iter().map(String::as_str)));
    wait_until("the default service account", || api.find(&SERVICE_ACCOUNTS, "default", "default").is_some());

    if std::env::args().any(|argument| argument == "--keep") {
        println!(
            "\nThe cluster is up. Pods report as running, but no containers start. In another terminal:\n"
        );
        println!("  export KUBECONFIG={}", plane.kubeconfig(User::Admin).display());
        println!("  {} get rc,pods\n\nCtrl-C stops it.", binary("kubectl").display());
        runtime().block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        });
    } else {
        tour(&plane);
        println!("\nkcm's peak memory: {:.0} MiB (a debug build)", manager.peak_memory());
    }
    println!("Cleaning up");
}

fn tour(plane: &ControlPlane) {
    let api = plane.admin();
    let kubectl =
        |line: &str| print!("\n$ kubectl {line}\n{}", plane.kubectl(&line.split(' ').collect::<Vec<_>>()));
    let running = |count: usize| {
        wait_eq(
            || api.list(&PODS, "default").iter().filter(|pod| pod["status"]["phase"] == "Running").count(),
            count,
        );
        wait_eq(|| api.get(&RCS, "default", "web")["status"]["readyReplicas"].take(), count);
    };

    plane.write("web.json", &objects::rc("web", 3).to_string());
    kubectl("create -f web.json");
    running(3);
    kubectl("get rc,pods");

    kubectl("scale rc web --replicas=5");
    running(5);
    kubectl("get rc,pods");

    kubectl(&format!("delete pod {}", objects::name(&api.list(&PODS, "default")[0])));
    running(5);
    kubectl("get rc,pods");

    wait_eq(|| api.list(&objects::EVENTS, "default").len(), 6);
    kubectl("events --for rc/web");

    kubectl("delete rc web");
    wait_eq(|| api.list(&PODS, "default").len(), 0);
    println!("The garbage collector has deleted its pods.");
}
