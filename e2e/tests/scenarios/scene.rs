//! The usual setting of a scenario: a namespace of its own, and a manager behind a fault proxy.

use std::sync::Arc;

use kcm_e2e::objects::{self, EVENTS, PODS, RCS, name};
use kcm_e2e::proxy::{Action, Gate, Protocol, Proxy, Seen};
use kcm_e2e::{Api, ControlPlane, Process, Program, User, wait_eq};
use serde_json::{Value, json};

/// An empty ReplicationController whose status shows that the manager is at work.
const SENTINEL: &str = "sentinel";

pub const EMPTY_PLAN: &str = "Changes: 0. Retries: 0. Errors: 0.\n";

pub struct Scene {
    pub manager: Option<Process>,
    pub proxy: Proxy,
    pub api: Api,
    pub namespace: String,
    /// Whether every controller can get its pods in the end.
    pub can_settle: bool,
    pub plane: Arc<ControlPlane>,
}

impl Scene {
    /// A scene whose manager is running.
    pub fn start() -> Self {
        let mut scene = Self::prepare();
        scene.start_manager(Program::UNLIMITED);
        scene
    }

    /// A scene without a manager yet.
    pub fn prepare() -> Self {
        Self::on(ControlPlane::shared(), Protocol::Http2)
    }

    pub fn on(plane: Arc<ControlPlane>, protocol: Protocol) -> Self {
        let (api, namespace) = (plane.admin(), plane.namespace("scene"));
        api.create(&RCS, &namespace, &objects::rc(SENTINEL, 0));
        Self {
            manager: None,
            can_settle: true,
            proxy: Proxy::start(&plane, &namespace, protocol),
            api,
            namespace,
            plane,
        }
    }

    pub fn start_manager(&mut self, flags: &[&str]) {
        self.manager = Some(Program::under_test().start(self.proxy.kubeconfig(), flags));
        self.round_trip();
    }

    pub fn manager(&mut self) -> &mut Process {
        self.manager.as_mut().expect("no manager is running")
    }

    /// Returns when the manager has handled a change made now, and so has been offered all earlier ones.
    pub fn round_trip(&self) {
        let generation = self.rc(SENTINEL)["metadata"]["generation"].clone();
        let changed = self.edit(SENTINEL, json!({"spec": {"minReadySeconds": generation}}));
        wait_eq(
            || self.rc(SENTINEL)["status"]["observedGeneration"].take(),
            changed["metadata"]["generation"].clone(),
        );
    }

    /// Provokes another sync of `web` and gives it the chance to write, before a check that it did not.
    pub fn provoke_sync(&self) {
        self.edit("web", json!({"metadata": {"annotations": {"poked": uuid::Uuid::new_v4().to_string()}}}));
        self.round_trip();
        self.round_trip();
    }

    /// Creates `web`. A finalizer keeps its deleted pods around, so that `pods` returns all that ever existed.
    pub fn create_web(&self, replicas: usize) -> Value {
        let mut web = objects::rc("web", replicas);
        web["spec"]["template"]["metadata"]["finalizers"] = json!(["example.com/witness"]);
        self.create_rc(&web)
    }

    pub fn create_rc(&self, rc: &Value) -> Value {
        self.api.create(&RCS, &self.namespace, rc)
    }

    pub fn create_pod(&self, pod: &Value) -> Value {
        self.api.create(&PODS, &self.namespace, pod)
    }

    pub fn delete_pod(&self, name: &str) {
        self.api.delete(&PODS, &self.namespace, name);
    }

    pub fn report(&self, pod: &str, status: Value) {
        self.api.send(objects::report_status(&self.namespace, pod, status));
    }

    pub fn rc(&self, name: &str) -> Value {
        self.api.get(&RCS, &self.namespace, name)
    }

    pub fn edit(&self, rc: &str, patch: Value) -> Value {
        self.api.patch(&RCS, &self.namespace, rc, patch)
    }

    pub fn scale(&self, replicas: usize) {
        self.edit("web", json!({"spec": {"replicas": replicas}}));
    }

    /// A field of the status of `web`, where absent means 0.
    pub fn status(&self, field: &str) -> u64 {
        self.rc("web")["status"][field].as_u64().unwrap_or_default()
    }

    /// The reason and message of the ReplicaFailure condition of `web`.
    pub fn failure(&self) -> Option<(Value, Value)> {
        failure_of(&self.rc("web"))
    }

    pub fn pods(&self) -> Vec<Value> {
        self.api.list(&PODS, &self.namespace)
    }

    /// The names of the pods that are not being deleted, sorted.
    pub fn live_pods(&self) -> Vec<String> {
        let pods = self.pods();
        pods.iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .map(|pod| name(pod).to_owned())
            .collect()
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        self.api
            .list(&EVENTS, &self.namespace)
            .into_iter()
            .filter(|event| event["reason"] == reason)
            .collect()
    }

    /// The manager's `method` requests for pods.
    pub fn pod_requests(&self, method: &str) -> Vec<Seen> {
        self.proxy.seen(|seen| seen.is(method, "pods"))
    }

    /// How many pod creates the server has answered.
    pub fn answered_creates(&self) -> usize {
        self.pod_requests("POST").iter().filter(|seen| seen.answered.is_some()).count()
    }

    pub fn status_writes(&self) -> Vec<Seen> {
        self.proxy.seen(|seen| seen.path.ends_with("/web/status"))
    }

    /// Applies `rule` to the manager's `method` requests for pods, which it is given by number from 0.
    pub fn intercept_pods(&self, method: &'static str, rule: impl Fn(usize) -> Action + Send + 'static) {
        let mut numbers = 0..;
        self.proxy.intercept(move |seen| match seen.is(method, "pods") {
            true => rule(numbers.next().unwrap_or_default()),
            false => Action::Forward,
        });
    }

    /// Makes pod creates wait at the returned gate.
    pub fn gate_creates(&self) -> Gate {
        let gate = Gate::shut();
        let action = Action::ForwardAfter(gate.clone());
        self.intercept_pods("POST", move |_| action.clone());
        gate
    }

    /// Waits until `web` has `replicas` pods, and checks that `ever` is how many were made for it in all.
    #[track_caller]
    pub fn settles_at(&self, replicas: usize, ever: usize) {
        let state = || {
            let mut web = self.rc("web");
            (
                web["status"]["replicas"].take(),
                web["status"]["observedGeneration"] == web["metadata"]["generation"],
            )
        };
        wait_eq(state, (json!(replicas), true));
        wait_eq(|| self.live_pods().len(), replicas);
        self.provoke_sync();
        assert_eq!(
            (self.live_pods().len(), self.pods().len()),
            (replicas, ever),
            "live pods, and all ever made"
        );
    }

    /// What `kcm plan` says about this namespace. It goes through a proxy of its own, and must send no write.
    pub fn plan(&self, flags: &[&str]) -> (Option<i32>, String) {
        let proxy = Proxy::start(&self.plane, &self.namespace, Protocol::Http2);
        let config = self.plane.kubeconfig_for(User::Planner, proxy.url());
        let plan = Program::plan(
            &self.plane.save_kubeconfig(&config),
            &[&["--controllers=replicationcontroller"], flags].concat(),
        );
        assert!(proxy.seen(|seen| seen.method != "GET").is_empty());
        plan
    }
}

pub fn failure_of(rc: &Value) -> Option<(Value, Value)> {
    let failure = rc["status"]["conditions"].as_array()?.iter().find(|c| c["type"] == "ReplicaFailure")?;
    assert_eq!(failure["status"], "True");
    Some((failure["reason"].clone(), failure["message"].clone()))
}

impl Drop for Scene {
    fn drop(&mut self) {
        // The standing check: whatever upstream has settled, we would leave alone.
        if Program::under_test() == Program::Upstream && self.can_settle && !std::thread::panicking() {
            self.proxy.stop_intercepting();
            ["pods", "replicationcontrollers"].iter().for_each(|plural| self.proxy.watches(plural).release());
            wait_eq(|| self.plan(&[]), (Some(0), EMPTY_PLAN.to_owned()));
        }
        if let Some(manager) = self.manager.as_ref().filter(|_| std::thread::panicking()) {
            println!("The manager's log:\n{}", manager.log());
        }
    }
}
