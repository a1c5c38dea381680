//! Two managers that are started again when they end. Each process has a proxy of its own, which tells who wrote what.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use kcm_e2e::objects::text;
use kcm_e2e::proxy::{Protocol, Proxy, Seen};
use kcm_e2e::{ControlPlane, Process, Program, User};
use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::credentials::Credentials;

const POLL: Duration = Duration::from_millis(200);
/// How long after a harsh fault a process may end.
const AFTERSHOCK: Duration = Duration::from_secs(30);

pub struct Instance {
    pub process: Process,
    pub proxy: Proxy,
    number: usize,
    /// Until then a fault explains that it ends.
    excused_until: Cell<Instant>,
}

pub struct Instances<'a> {
    plane: &'a ControlPlane,
    credentials: &'a Credentials<'a>,
    running: RefCell<Vec<Instance>>,
    record: RefCell<Record>,
}

/// What the processes that have ended did.
pub struct Record {
    pub processes: usize,
    pub writes: usize,
    /// The number of each process that wrote, with when its first and its last write arrived.
    pub terms: Vec<(usize, RangeInclusive<Instant>)>,
    pub findings: Vec<String>,
    pub logs: TempDir,
    /// The UIDs that the garbage collector has asked to delete, and those that another controller has.
    deleted: [HashSet<String>; 2],
}

impl Record {
    /// The objects that the garbage collector, and no other controller, has asked to delete.
    pub fn collected(&self) -> HashSet<String> {
        &self.deleted[0] - &self.deleted[1]
    }

    fn add(&mut self, Instance { mut process, proxy, number, excused_until }: Instance) {
        let is_excused = |status: &ExitStatus| {
            let is_orderly =
                matches!(status.code(), Some(0 | 1)) || status.signal() == Some(Signal::SIGKILL as i32);
            is_orderly && Instant::now() < excused_until.get()
        };
        let unexplained = process.status().filter(|status| !is_excused(status));
        self.findings.extend(unexplained.map(|status| format!("process {number} ended by itself: {status}")));
        let (log, writes) = (process.log(), proxy.seen(is_write));
        drop(process);
        self.findings.extend(
            log.lines()
                .find(|line| line.contains("panicked"))
                .map(|line| format!("process {number}: {line}")),
        );
        std::fs::write(self.logs.path().join(format!("{number}.log")), log).expect("cannot save a log");
        self.writes += writes.len();
        let times = || writes.iter().map(|write| write.started);
        self.terms.extend(times().min().zip(times().max()).map(|(first, last)| (number, first..=last)));
        for delete in writes.iter().filter(|write| write.method == "DELETE") {
            let is_other = !delete.user_agent.contains("generic-garbage-collector");
            self.deleted[usize::from(is_other)].insert(text(&delete.json()["preconditions"]["uid"]));
        }
    }
}

/// Candidates take part in the election and ask for tokens. Anything else that is not a read is for the leader.
pub fn is_write(seen: &Seen) -> bool {
    seen.method != "GET" && !seen.path.contains("/kube-system/leases") && !seen.path.ends_with("/token")
}

impl<'a> Instances<'a> {
    pub fn start(plane: &'a ControlPlane, credentials: &'a Credentials<'a>) -> Self {
        let logs = tempfile::Builder::new().prefix("kcm-soak-").tempdir().expect("cannot create a folder");
        let record = Record {
            processes: 0,
            writes: 0,
            terms: Vec::new(),
            findings: Vec::new(),
            logs,
            deleted: Default::default(),
        };
        let instances = Self { plane, credentials, running: RefCell::default(), record: record.into() };
        instances.revive();
        instances
    }

    fn launch(&self, number: usize) -> Instance {
        let proxy = Proxy::start(self.plane, "", Protocol::Http2);
        let mut config = self.plane.kubeconfig_for(User::ManagerToken, proxy.url());
        config["users"][0]["user"] = json!({"tokenFile": self.credentials.file()});
        let flags = self.plane.kubeadm_flags();
        let flags = Vec::from_iter(flags.iter().map(String::as_str).chain(["--leader-elect=true"]));
        Instance {
            process: Program::Kcm.start(&self.plane.save_kubeconfig(&config), &flags),
            proxy,
            number,
            excused_until: Instant::now().into(),
        }
    }

    /// Replaces those that have ended.
    pub fn revive(&self) {
        let (mut running, mut record) = (self.running.borrow_mut(), self.record.borrow_mut());
        running
            .extract_if(.., |instance| instance.process.status().is_some())
            .for_each(|ended| record.add(ended));
        while running.len() < 2 {
            record.processes += 1;
            running.push(self.launch(record.processes));
        }
    }

    /// Call this after a fault that may end them.
    pub fn excuse(&self) {
        self.running
            .borrow()
            .iter()
            .for_each(|instance| instance.excused_until.set(Instant::now() + AFTERSHOCK));
    }

    pub fn keep_running_for(&self, time: Duration) {
        let start = Instant::now();
        while start.elapsed() < time {
            self.revive();
            std::thread::sleep(POLL);
        }
    }

    /// Acts on the one that has written, or else on the older; with `spare`, on the other.
    pub fn with<T>(&self, spare: bool, act: impl FnOnce(&Instance) -> T) -> T {
        let running = self.running.borrow();
        let leader = running.iter().position(|instance| instance.proxy.any(is_write)).unwrap_or_default();
        act(&running[leader ^ usize::from(spare)])
    }

    /// The number of its process, and its resident MiB.
    pub fn leader_memory(&self) -> Option<(usize, f64)> {
        self.revive();
        self.with(false, |leader| {
            leader.proxy.any(is_write).then(|| (leader.number, leader.process.memory()))
        })
    }

    /// The writes of the running processes that arrived after `time`.
    pub fn writes_since(&self, time: Instant) -> Vec<Seen> {
        let running = self.running.borrow();
        running
            .iter()
            .flat_map(|instance| instance.proxy.seen(|seen| seen.started > time && is_write(seen)))
            .collect()
    }

    pub fn stop(self) -> Record {
        let mut record = self.record.into_inner();
        self.running.into_inner().into_iter().for_each(|instance| record.add(instance));
        record
    }
}
