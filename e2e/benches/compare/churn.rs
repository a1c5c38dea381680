//! Scaling controllers up and down again.

use std::thread;
use std::time::{Duration, Instant};

use kcm_client::{Accept, Patch, Request};
use kcm_e2e::objects::{PODS, RCS, ago, name, report_status, running_status};
use kcm_e2e::{Api, Program, User};
use serde_json::json;

use crate::cluster::Cluster;
use crate::report::{Report, Target, percentile};
use crate::workload;

const BYSTANDER_PAUSE: Duration = Duration::from_millis(20);

/// Empty controllers with fresh names, in a namespace of their own.
pub struct Churn<'a> {
    cluster: &'a Cluster,
    pub namespace: String,
    names: Vec<String>,
}

impl<'a> Churn<'a> {
    /// Needs a running manager, and waits until it has seen the controllers.
    pub fn prepare(cluster: &'a Cluster, controllers: usize) -> Self {
        let namespace = cluster.plane.namespace("churn");
        let names: Vec<_> = (0..controllers).map(|number| format!("{namespace}-{number}")).collect();
        let create =
            |name: &String| Request::create(RCS.collection(&namespace), &workload::controller(name, 0));
        cluster.api.send_all(names.iter().map(create), || {});
        cluster.await_status(&namespace, controllers, "replicas", 0);
        Self { cluster, namespace, names }
    }

    /// Returns the seconds until every controller reports `replicas`.
    pub fn scale(&self, replicas: usize) -> f64 {
        let (start, patch) = (Instant::now(), Patch::Merge(json!({"spec": {"replicas": replicas}})));
        let scale = |name: &String| Request::patch(RCS.object(&self.namespace, name), &patch);
        self.cluster.api.send_all(self.names.iter().map(scale), || {});
        self.cluster.await_status(&self.namespace, self.names.len(), "replicas", replicas);
        start.elapsed().as_secs_f64()
    }

    /// Up, running with full status, and down. Returns the seconds spent on scaling, then on the whole.
    fn cycle(&self, replicas: usize) -> [f64; 2] {
        let start = Instant::now();
        let up = self.scale(replicas);
        self.play_kubelets();
        self.cluster.await_status(&self.namespace, self.names.len(), "readyReplicas", replicas);
        [up + self.scale(0), start.elapsed().as_secs_f64()]
    }

    fn play_kubelets(&self) {
        let (api, spec) = (&self.cluster.api, &workload::controller("", 0)["spec"]["template"]["spec"]);
        let running = |pod| report_status(&self.namespace, name(pod), running_status(spec, &ago(0)));
        api.send_all(api.list(&PODS, &self.namespace).iter().map(running), || {});
    }

    pub fn delete(self) {
        let options = json!({"propagationPolicy": "Background"});
        let delete = |name: &String| Request::delete_with(RCS.object(&self.namespace, name), &options);
        self.cluster.api.send_all(self.names.iter().map(delete), || {});
    }
}

pub fn with_limit_lifted(cluster: &Cluster, report: &mut Report) {
    let [cpu, scaling, whole] = report.compare("Churn of 5,000 pods", |program| {
        let (manager, _) = cluster.start_manager(program, Program::UNLIMITED);
        let churn = Churn::prepare(cluster, 50);
        let before = manager.cpu_time();
        let [scaling, whole] = churn.cycle(100);
        let cpu = manager.cpu_time() - before;
        churn.delete();
        [cpu.as_secs_f64(), scaling, whole]
    });
    report.add("Own CPU, churn of 5,000 pods", "s", cpu, Target::Better(5.0));
    report.add("Wall time of its scaling up and down", "s", scaling, Target::Better(1.15));
    report.add("Wall time with the kubelets' status writes in between", "s", whole, Target::None);
}

pub fn at_default_flags(cluster: &Cluster, report: &mut Report) {
    let [scaling] = report.compare("Churn of 500 pods at default flags", |program| {
        let _manager = cluster.start_manager(program, &[]);
        let churn = Churn::prepare(cluster, 10);
        let [scaling, _] = churn.cycle(50);
        churn.delete();
        [scaling]
    });
    report.add("Wall time of scaling 500 pods, default flags", "s", scaling, Target::Better(20.0));

    let bystander = Api::new(&cluster.plane.kubeconfig(User::Scheduler));
    let [p99] = report.measure("Another client during churn", || {
        let _manager = cluster.start_manager(Program::Kcm, &[]);
        let churn = Churn::prepare(cluster, 50);
        let request = Request::get(RCS.object(&churn.namespace, &churn.names[0])).accept(Accept::Protobuf);
        let latencies = while_running(
            || churn.scale(100) + churn.scale(0),
            |running| {
                let get = || {
                    thread::sleep(BYSTANDER_PAUSE);
                    let start = Instant::now();
                    bystander.try_send(request.clone()).expect("the other client's GET failed");
                    start.elapsed().as_secs_f64() * 1000.0
                };
                std::iter::from_fn(|| running().then(get)).collect()
            },
        );
        churn.delete();
        [percentile(latencies, 0.99)]
    });
    report.add_limit(
        "Another client's GET during churn of 5,000 pods at default flags, p99",
        "ms",
        p99,
        1000.0,
    );
}

pub fn over_ten_rounds(cluster: &Cluster, report: &mut Report) {
    let [first, tenth] = report.measure("Ten rounds of churn", || {
        let (manager, _) = cluster.start_manager(Program::Kcm, &[]);
        let memory = [(); 10].map(|()| {
            let churn = Churn::prepare(cluster, 50);
            churn.cycle(20);
            churn.delete();
            manager.memory()
        });
        [memory[0], memory[9]]
    });
    report.add_growth("Memory after ten rounds of 1,000 fresh pods, against the first", first, tenth, 0.2);
}

/// Runs `work` beside `observer`, which can ask whether the work is still going on.
pub fn while_running<W: Send, O>(
    work: impl FnOnce() -> W + Send,
    observer: impl FnOnce(&dyn Fn() -> bool) -> O,
) -> O {
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        observer(&|| !worker.is_finished())
    })
}
