//! The setting for controllers that see the whole cluster: a control plane, and one manager that runs them all.

use std::sync::{Arc, Weak};

use kcm_client::{Patch, Request, Resource};
use kcm_e2e::objects::{self, CONFIG_MAPS, DEFINITIONS, NAMESPACES, NODES, name};
use kcm_e2e::proxy::{Action, Protocol, Proxy, Seen};
use kcm_e2e::{
    Api, ControlPlane, Fleet, MetricsServer, Process, Program, User, free_port, https, wait_eq, wait_until,
    workloads,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::scene::EMPTY_PLAN;

pub const HOLD: &str = "example.com/hold";

type Refusal = Box<dyn Fn(&Seen) -> bool + Send>;

pub struct Estate {
    /// With the flags that it was started with.
    manager: Mutex<Option<(Process, Vec<String>)>>,
    port: u16,
    refusals: Arc<Mutex<Vec<Refusal>>>,
    /// What workloads need.
    works: Option<(Fleet, MetricsServer)>,
    pub proxy: Proxy,
    pub api: Api,
    pub plane: ControlPlane,
}

/// One namespace of an estate.
pub struct Plot {
    pub estate: Arc<Estate>,
    pub name: String,
}

/// The thing that other scenarios are using, or else a new one, which lives for as long as some do.
pub fn share<T>(shared: &Mutex<Weak<T>>, start: impl FnOnce() -> Arc<T>) -> Arc<T> {
    let mut shared = shared.lock();
    let thing = shared.upgrade().unwrap_or_else(start);
    *shared = Arc::downgrade(&thing);
    thing
}

impl Estate {
    /// An estate of its own, for a scenario that upsets the whole cluster. No manager runs yet.
    pub fn prepare() -> Arc<Self> {
        Self::on(ControlPlane::start())
    }

    pub fn on(plane: ControlPlane) -> Arc<Self> {
        let (api, proxy) = (plane.admin(), Proxy::start(&plane, "", Protocol::Http2));
        api.create(&NODES, "", &json!({"metadata": {"name": "stand-in"}}));
        Arc::new(Self {
            manager: Mutex::default(),
            port: free_port(),
            refusals: Arc::default(),
            works: None,
            proxy,
            api,
            plane,
        })
    }

    /// Like [`Estate::prepare`], with three nodes and metrics. Its managers also run the workload controllers.
    pub fn prepare_for_work() -> Arc<Self> {
        let plane = ControlPlane::start();
        let (api, proxy) = (plane.admin(), Proxy::start(&plane, "", Protocol::Http2));
        let works = Some((Fleet::start(&plane, 3), MetricsServer::start(&plane)));
        Arc::new(Self {
            manager: Mutex::default(),
            port: free_port(),
            refusals: Arc::default(),
            works,
            proxy,
            api,
            plane,
        })
    }

    pub fn start() -> Arc<Self> {
        let estate = Self::prepare();
        estate.start_manager(&[]);
        estate
    }

    /// An estate that lives for as long as some scenario uses it.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Estate>> = Mutex::new(Weak::new());
        Self::share(&SHARED, Self::prepare)
    }

    /// Likewise, for workloads.
    pub fn working() -> Arc<Self> {
        static SHARED: Mutex<Weak<Estate>> = Mutex::new(Weak::new());
        Self::share(&SHARED, Self::prepare_for_work)
    }

    fn share(shared: &Mutex<Weak<Self>>, prepare: fn() -> Arc<Self>) -> Arc<Self> {
        share(shared, || {
            let estate = prepare();
            estate.start_manager(&[]);
            estate
        })
    }

    /// From now on the manager may not make the requests that `is_refused` passes, nor those refused before.
    pub fn refuse(&self, is_refused: impl Fn(&Seen) -> bool + Send + 'static) {
        let refusals = self.refusals.clone();
        refusals.lock().push(Box::new(is_refused));
        self.proxy.intercept(move |seen| match refusals.lock().iter().any(|is_refused| is_refused(seen)) {
            true => Action::refuse(403, "Forbidden", "against policy"),
            false => Action::Forward,
        });
    }

    pub fn metrics(&self) -> &MetricsServer {
        &self.works.as_ref().expect("this estate has no workloads").1
    }

    /// Kills the manager, if one is running, and starts another.
    pub fn start_manager(&self, more: &[&str]) {
        self.start_program(Program::under_test(), more);
    }

    pub fn start_program(&self, program: Program, more: &[&str]) {
        self.stop_manager();
        let port = format!("--secure-port={}", self.port);
        let serving = [&port, "--bind-address=127.0.0.1", "--authorization-always-allow-paths=/*"];
        let mut flags = self.controller_flags();
        flags.extend([Program::UNLIMITED, &serving, more].concat().into_iter().map(str::to_owned));
        let process =
            program.start(self.proxy.kubeconfig(), &Vec::from_iter(flags.iter().map(String::as_str)));
        *self.manager.lock() = Some((process, flags));
    }

    fn controller_flags(&self) -> Vec<String> {
        let brisk = [
            "--horizontal-pod-autoscaler-sync-period=1s",
            "--horizontal-pod-autoscaler-downscale-stabilization=2s",
        ];
        let for_work = [workloads::CONTROLLERS].into_iter().chain(brisk).filter(|_| self.works.is_some());
        self.plane.housekeeping_flags().into_iter().chain(for_work.map(str::to_owned)).collect()
    }

    pub fn stop_manager(&self) {
        self.manager.lock().take();
    }

    pub fn log(&self) -> String {
        self.manager.lock().as_ref().map(|(process, _)| process.log()).unwrap_or_default()
    }

    /// What the manager's port answers.
    pub fn fetch(&self, path: &str) -> (u16, String) {
        https::get(self.plane.folder(), self.port, path, &["-k"])
    }

    pub fn wait_for_metric(&self, start: &str) {
        wait_until(start, || self.fetch("/metrics").1.lines().any(|line| line.starts_with(start)));
    }

    pub fn plan(&self, flags: &[&str]) -> (Option<i32>, String) {
        let own = self.controller_flags();
        let flags = Vec::from_iter(own.iter().map(String::as_str).chain(flags.iter().copied()));
        Program::plan(&self.plane.kubeconfig(User::Planner), &flags)
    }

    #[track_caller]
    pub fn set_status(&self, resource: &Resource, namespace: &str, name: &str, status: Value) {
        self.api.send(Request::patch(
            resource.object(namespace, name).join("status"),
            &Patch::Merge(json!({"status": status})),
        ));
    }

    /// Where the Events of objects without a namespace are.
    pub fn default_plot(self: &Arc<Self>) -> Plot {
        Plot { estate: self.clone(), name: "default".to_owned() }
    }

    pub fn plot(self: &Arc<Self>) -> Plot {
        Plot { estate: self.clone(), name: self.plane.namespace("plot") }
    }

    /// Gives a custom resource a preferred version to which its objects are converted by a dead webhook, or without one.
    pub fn set_conversion(&self, resource: &Resource, is_dead: bool) {
        let first = objects::definition(resource)["spec"]["versions"][0].take();
        let second = json!({"name": "v2", "served": true, "storage": false, "schema": first["schema"]});
        let webhook =
            json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/"}});
        let conversion = json!({"strategy": if is_dead { "Webhook" } else { "None" }, "webhook": is_dead.then_some(webhook)});
        self.api.patch(
            &DEFINITIONS,
            "",
            &resource.to_string(),
            json!({"spec": {"versions": [first, second], "conversion": conversion}}),
        );
    }
}

impl Drop for Estate {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // The standing check: whatever upstream has settled, we would leave alone.
        if let Some((_, flags)) =
            self.manager.lock().as_ref().filter(|_| Program::under_test() == Program::Upstream)
        {
            let flags = Vec::from_iter(flags.iter().map(String::as_str));
            wait_eq(|| self.plan(&flags), (Some(0), EMPTY_PLAN.to_owned()));
        }
    }
}

impl Plot {
    /// Runs kubectl in this namespace. `line` is split at spaces.
    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.estate.plane.kubectl(&Vec::from_iter(["-n", &self.name].into_iter().chain(line.split(' '))))
    }

    #[track_caller]
    pub fn create(&self, resource: &Resource, object: &Value) -> Value {
        self.estate.api.create(resource, &self.name, object)
    }

    /// Sets fields of the status of an object in this namespace.
    #[track_caller]
    pub fn set_status(&self, resource: &Resource, name: &str, status: Value) {
        self.estate.set_status(resource, &self.name, name, status);
    }

    /// Creates an object with these owners, and returns a blocking reference to it.
    #[track_caller]
    pub fn add(&self, resource: &Resource, name: &str, owners: &[&Value]) -> Value {
        objects::reference(resource, &self.create(resource, &objects::owned(resource, name, owners)))
    }

    pub fn find(&self, resource: &Resource, name: &str) -> Option<Value> {
        self.estate.api.find(resource, &self.name, name)
    }

    /// One field of an object's metadata; null if either is missing.
    pub fn metadata(&self, resource: &Resource, name: &str, field: &str) -> Value {
        self.find(resource, name).unwrap_or_default()["metadata"][field].take()
    }

    #[track_caller]
    pub fn patch(&self, resource: &Resource, name: &str, patch: Value) -> Value {
        self.estate.api.patch(resource, &self.name, name, patch)
    }

    #[track_caller]
    pub fn set_metadata(&self, resource: &Resource, name: &str, field: &str, value: Value) {
        self.patch(resource, name, json!({"metadata": {field: value}}));
    }

    /// The names of the objects of a resource, sorted, less the ConfigMap that every namespace has.
    pub fn names(&self, resource: &Resource) -> Vec<String> {
        let objects = self.estate.api.list(resource, &self.name);
        objects.iter().map(name).filter(|&name| name != "kube-root-ca.crt").map(str::to_owned).collect()
    }

    /// Returns when the garbage collector has dealt with ConfigMaps made from now on, and so has seen all earlier ones.
    pub fn collect_garbage(&self) {
        for _ in 0..2 {
            self.add(&CONFIG_MAPS, "litter", &[&objects::dangling(&CONFIG_MAPS)]);
            wait_eq(|| self.find(&CONFIG_MAPS, "litter"), None);
        }
    }

    pub fn start_deletion(&self) {
        self.estate.api.send(Request::delete_with(NAMESPACES.object("", &self.name), &json!({})));
    }

    pub fn exists(&self) -> bool {
        self.estate.api.find(&NAMESPACES, "", &self.name).is_some()
    }

    /// The namespace's conditions, each as `type status reason: message`.
    pub fn conditions(&self) -> Vec<String> {
        let namespace = self.estate.api.get(&NAMESPACES, "", &self.name);
        let show = |condition: &Value| {
            let [r#type, status, reason, message] = ["type", "status", "reason", "message"]
                .map(|field| condition[field].as_str().unwrap_or_default());
            format!("{type} {status} {reason}: {message}")
        };
        namespace["status"]["conditions"].as_array().into_iter().flatten().map(show).collect()
    }

    /// Waits for a condition whose text has all of `parts`.
    #[track_caller]
    pub fn wait_for_condition(&self, parts: &[&str]) {
        let has_all = |condition: &String| parts.iter().all(|part| condition.contains(part));
        wait_eq(|| Some(self.conditions()).filter(|all| !all.iter().any(has_all)), None);
    }
}

impl Drop for Plot {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("The manager's log:\n{}", self.estate.log());
        }
    }
}
