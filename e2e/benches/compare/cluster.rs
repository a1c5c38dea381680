//! The control plane of one part of the benchmark, and a manager at work on it.

use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use kcm_client::EventType;
use kcm_e2e::objects::RCS;
use kcm_e2e::{Api, ControlPlane, Process, Program, User};

use crate::workload;

pub struct Cluster {
    pub api: Api,
    pub plane: ControlPlane,
}

impl Cluster {
    pub fn start() -> Self {
        let plane = ControlPlane::start();
        plane.grant_controller_role();
        Self { api: plane.admin(), plane }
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
        let namespace = self.plane.namespace("witness");
        let mut pods = self.api.watch(&kcm_e2e::objects::PODS, &namespace);
        self.api.create(&RCS, &namespace, &workload::controller("witness", 1));
        let began = Instant::now();
        let manager =
            program.start(kubeconfig, &[flags, &["--use-service-account-credentials=false"]].concat());
        pods.find(|(event_type, _)| *event_type == EventType::Present);
        (manager, began.elapsed())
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
