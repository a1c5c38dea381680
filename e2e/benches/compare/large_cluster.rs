//! Holding 30,000 running pods.

use kcm_client::Request;
use kcm_e2e::objects::{PODS, RCS, SECRETS, ago, controlled_by, report_status, running_status};
use kcm_e2e::proxy::{Protocol, Proxy};
use kcm_e2e::{Program, wait_until};
use serde_json::Value;

use crate::cluster::{Cluster, progress};
use crate::report::{Report, Target};
use crate::{takeover, workload};

const CONTROLLERS: usize = 300;
const PODS_EACH: usize = 100;

pub fn of_replicas(cluster: &Cluster, report: &mut Report) {
    let namespace = fill(cluster, |_, _| {});
    let [memory, start] = report.compare("30,000 pods", |program| load(cluster, &namespace, program, &[]));
    report.add("Peak memory, 30,000 running pods", "MiB", memory, Target::Better(15.0));
    report.add("Start to first pod on that cluster", "s", start, Target::Better(1.5));

    takeover::compare(cluster, report);

    let [steady, peak] = report.measure("A relist of 30,000 pods", || relist(cluster));
    report.add_growth("Peak memory during a relist, against steady state", steady, peak, 0.2);
}

pub fn of_distinct_pods(cluster: &Cluster, report: &mut Report) {
    let namespace = fill(cluster, workload::make_distinct);
    let [memory, _] =
        report.compare("30,000 distinct pods", |program| load(cluster, &namespace, program, &[]));
    report.add("Peak memory, every pod's labels and resources different", "MiB", memory, Target::Better(6.0));
}

/// Makes the controllers and their running pods, and has upstream bring their status up to date.
pub fn fill(cluster: &Cluster, vary: fn(&mut Value, usize)) -> String {
    let (api, namespace) = (&cluster.api, cluster.plane.namespace("large"));
    let create = |number| {
        api.create(&RCS, &namespace, &workload::controller(&format!("checkout-{number}"), PODS_EACH))
    };
    let controllers: Vec<_> = (0..CONTROLLERS).map(create).collect();
    let pods = || {
        (0..CONTROLLERS * PODS_EACH).map(|number| {
            let rc = &controllers[number % CONTROLLERS];
            let mut pod = rc["spec"]["template"].clone();
            let prefix = format!("{}-", kcm_e2e::objects::name(rc));
            pod["metadata"]["name"] = format!("{prefix}{number:05}").into();
            pod["metadata"]["generateName"] = prefix.into();
            pod["metadata"]["ownerReferences"] = controlled_by(rc);
            vary(&mut pod, number);
            pod
        })
    };
    let (bar, since) = (progress("Creating pods and their status", 2 * CONTROLLERS * PODS_EACH), ago(600));
    api.send_all(pods().map(|pod| Request::create(PODS.collection(&namespace), &pod)), || bar.inc(1));
    let running = |pod: Value| {
        report_status(&namespace, kcm_e2e::objects::name(&pod), running_status(&pod["spec"], &since))
    };
    api.send_all(pods().map(running), || bar.inc(1));
    bar.finish();

    let _settler = cluster.start_manager(Program::Upstream, Program::UNLIMITED);
    cluster.await_status(&namespace, CONTROLLERS, "readyReplicas", PODS_EACH);
    namespace
}

/// Peak memory once every controller has been synced, and the time to the first pod.
pub fn load(cluster: &Cluster, namespace: &str, program: Program, flags: &[&str]) -> [f64; 2] {
    let (manager, start) = cluster.start_manager(program, &[Program::UNLIMITED, flags].concat());
    let touch = |rc: &Value| {
        let patch = serde_json::json!({"spec": {"minReadySeconds": u8::from(rc["spec"]["minReadySeconds"].is_null())}});
        Request::patch(RCS.object(namespace, kcm_e2e::objects::name(rc)), &kcm_client::Patch::Merge(patch))
    };
    cluster.api.send_all(cluster.api.list(&RCS, namespace).iter().map(touch), || {});
    cluster.await_status(namespace, CONTROLLERS, "availableReplicas", PODS_EACH);
    cluster.await_collector(&[SECRETS]);
    [manager.peak_memory(), start.as_secs_f64()]
}

/// The memory of `kcm` at rest, and its peak while a 410 makes it fetch every pod again.
fn relist(cluster: &Cluster) -> [f64; 2] {
    let proxy = Proxy::start(&cluster.plane, "", Protocol::Http2);
    let (manager, _) = cluster.start_manager_at(proxy.kubeconfig(), Program::Kcm, &[]);
    let snapshots = || proxy.seen(|seen| seen.is_snapshot("pods")).len();
    let (steady, before) = (manager.memory(), snapshots());
    manager.reset_peak_memory();
    proxy.expire_watches("pods");
    wait_until("the relist to begin", || snapshots() > before);

    // A status that counts a pod made from now on can only come after the relist.
    let namespace = cluster.plane.namespace("relist");
    cluster.api.create(&RCS, &namespace, &workload::controller("after", 1));
    cluster.await_status(&namespace, 1, "replicas", 1);
    [steady, manager.peak_memory()]
}
