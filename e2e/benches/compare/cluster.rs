//! The control plane of one part of the benchmark, and a manager at work on it.

use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use kcm_client::{Request, Resource};
use kcm_e2e::objects::{PODS, RCS, dangling, owned};
use kcm_e2e::{Api, ControlPlane, Fleet, Heartbeats, Process, Program, User, Watch, wait_until};
use serde_json::json;

use crate::workload;

const HEARTBEAT: Duration = Duration::from_secs(10);
const FLEET_SIZE: usize = 30;

pub struct Cluster {
    pub api: Api,
    heartbeats: Heartbeats,
    pub plane: ControlPlane,
}

impl Cluster {
    pub fn start() -> Self {
        let plane = ControlPlane::start();
        let cluster =
            Self { api: plane.admin(), heartbeats: Heartbeats::start(&plane.admin(), [], HEARTBEAT), plane };
        cluster.add_node(workload::NODE);
        cluster
    }

    /// Adds a ready node that only takes the pods which name it.
    pub fn add_node(&self, name: &str) {
        Fleet::add_node(&self.api, name, json!({}), json!([{"key": "reserved", "effect": "NoSchedule"}]));
        self.keep_alive([name.to_owned()]);
    }

    /// Has these nodes renew their Leases from now on.
    pub fn keep_alive(&self, nodes: impl IntoIterator<Item = String>) {
        nodes.into_iter().for_each(|node| self.heartbeats.set(&node, true));
    }

    /// Starts the scheduler, and nodes for it.
    pub fn start_fleet(&self) -> Fleet {
        self.keep_alive((0..FLEET_SIZE).map(|number| format!("node-{number}")));
        Fleet::start(&self.plane, FLEET_SIZE)
    }

    /// Starts a manager and waits for its first pod. Returns it with the time that took.
    pub fn start_manager(&self, program: Program, flags: &[&str]) -> (Process, Duration) {
        self.start_manager_at(&self.plane.kubeconfig(User::Manager), program, flags)
    }

    pub fn start_manager_at(
        &self,
        kubeconfig: &Path,
        program: Program,
        flags: &[&str],
    ) -> (Process, Duration) {
        let (namespace, mut pods) = self.witness();
        self.api.create(&RCS, &namespace, &workload::controller("witness", 1));
        let began = Instant::now();
        // A Lease of its own, so that it does not wait for its predecessor's to expire.
        let manager = self.candidate(program, kubeconfig, &namespace, flags);
        pods.next();
        (manager, began.elapsed())
    }

    /// Starts a manager that stands for election on the Lease in `namespace`.
    pub fn candidate(&self, program: Program, kubeconfig: &Path, namespace: &str, flags: &[&str]) -> Process {
        let mut common = self.plane.kubeadm_flags();
        common.extend([
            "--leader-elect=true".to_owned(),
            format!("--leader-elect-resource-namespace={namespace}"),
        ]);
        program.start(
            kubeconfig,
            &Vec::from_iter(common.iter().map(String::as_str).chain(flags.iter().copied())),
        )
    }

    /// Returns when the garbage collector has deleted a new object of each resource, and so has loaded them all.
    pub fn await_collector(&self, resources: &[Resource]) {
        let (namespace, owner) = (self.plane.namespace("litter"), dangling(&RCS));
        let create = |resource: &Resource| {
            Request::create(resource.collection(&namespace), &owned(resource, "litter", &[&owner]))
        };
        self.api.send_all(resources.iter().map(create), || {});
        resources.iter().for_each(|resource| {
            wait_until("the collector", || self.api.find(resource, &namespace, "litter").is_none())
        });
    }

    /// An empty namespace, and a watch on its pods.
    pub fn witness(&self) -> (String, Watch) {
        let namespace = self.plane.namespace("witness");
        let pods = self.api.watch(&PODS, &namespace);
        (namespace, pods)
    }

    /// Waits until `count` controllers of `namespace` report `value` in a status field for their present spec.
    pub fn await_status(&self, namespace: &str, count: usize, field: &str, value: usize) {
        let mut done = std::collections::HashSet::new();
        for (_, rc) in self.api.watch(&RCS, namespace) {
            let (status, name) = (&rc["status"], kcm_e2e::objects::name(&rc).to_owned());
            let current = status["observedGeneration"] == rc["metadata"]["generation"];
            if current && status[field].as_u64().unwrap_or_default() == value as u64 {
                done.insert(name);
            } else {
                done.remove(&name);
            }
            if done.len() == count {
                return;
            }
        }
    }
}

/// A bar on a terminal; elsewhere, one line.
pub fn progress(label: &str, steps: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg:48} {bar:30} {pos}/{len} {elapsed}").expect("invalid template");
    let bar = ProgressBar::new(steps as u64).with_style(style).with_message(label.to_owned());
    if bar.is_hidden() {
        eprintln!("{label}");
    }
    bar
}
