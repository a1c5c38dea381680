//! InstanceSets and Instances. Unless a test says otherwise, the set is `db`: three pods of `pg:15` with a claim `data`.

mod clusters;
mod delegating;
mod lifecycle;
mod roles;
mod scaling;
mod storm;
mod updates;

use std::ops::Deref;
use std::sync::{Arc, Weak};

use kcm_client::Resource;
use kcm_e2e::databases::{Hosts, INSTANCES, SETS, Start, status_here};
use kcm_e2e::objects::{PODS, name, text};
use kcm_e2e::workloads::merged;
use kcm_e2e::{Program, User, wait_eq, wait_for};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::addon::{Addon, define, writes};
use crate::estate::{Estate, Plot, share};
use crate::scene::EMPTY_PLAN;

const NAME: &str = "instanceset";
const PLAIN: Start = Start::AtOnce(|_| None);
const THREE: [&str; 3] = ["db-0", "db-1", "db-2"];
const THREE_CLAIMS: [&str; 3] = ["data-db-0", "data-db-1", "data-db-2"];
const NONE: [&str; 0] = [];

/// A namespace with nodes for its pods.
struct Farm {
    addon: Option<Arc<Addon>>,
    /// What a plan needs to agree with the add-on.
    flags: Vec<String>,
    _hosts: Hosts,
    plot: Plot,
}

impl Deref for Farm {
    type Target = Plot;

    fn deref(&self) -> &Plot {
        &self.plot
    }
}

fn define_both(estate: &Estate) {
    for resource in [SETS, INSTANCES] {
        define(estate, &format!("{}.yaml", resource.plural));
        estate.api.await_served(&resource);
    }
}

fn prepare() -> Arc<Estate> {
    let estate = Addon::prepare(NAME);
    define_both(&estate);
    estate
}

fn claims(size: &str, annotations: Value) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    json!({"volumeClaimTemplates": [{"metadata": {"name": "data", "annotations": annotations}, "spec": spec}]})
}

/// The part of a spec with the container `db`, which has these fields, and then `others`.
fn containers(fields: Value, others: &[Value]) -> Value {
    let main = merged(json!({"name": "db", "image": "pg:15"}), fields);
    json!({"template": {"spec": {"containers": ([&[main], others].concat())}}})
}

fn container(fields: Value) -> Value {
    containers(fields, &[])
}

fn env(value: &str) -> Value {
    json!({"env": [{"name": "A", "value": value}]})
}

fn retention(when_scaled: &str, when_deleted: &str) -> Value {
    json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled, "whenDeleted": when_deleted}})
}

fn quorum() -> Value {
    json!({"roles": [
        {"name": "Leader", "updatePriority": 5, "participatesInQuorum": true, "isExclusive": true},
        {"name": "follower", "updatePriority": 4, "participatesInQuorum": true},
        {"name": "learner", "updatePriority": 2},
    ]})
}

fn all_of(parts: impl IntoIterator<Item = Value>) -> Value {
    parts.into_iter().fold(json!({}), merged)
}

fn set(parts: impl IntoIterator<Item = Value>) -> Value {
    let base = json!({"replicas": 3, "selector": {"matchLabels": {"app": "db"}}, "template": {"metadata": {"labels": {"app": "db"}}}});
    let spec = all_of([base, container(json!({})), claims("1Gi", json!({}))].into_iter().chain(parts));
    json!({"apiVersion": SETS.api_version, "kind": SETS.kind, "metadata": {"name": "db"}, "spec": spec})
}

impl Farm {
    fn new(start: Start) -> Self {
        static SHARED: Mutex<Weak<Addon>> = Mutex::new(Weak::new());
        let addon = share(&SHARED, || Addon::start(NAME, &prepare()).into());
        let mut farm = Self::on(addon.estate.plot(), start);
        farm.addon = Some(addon);
        farm
    }

    fn on(plot: Plot, start: Start) -> Self {
        Self {
            addon: None,
            flags: Vec::new(),
            _hosts: Hosts::start(&plot.estate.api, &plot.name, start),
            plot,
        }
    }

    /// Starts an add-on of its own.
    fn run(&mut self, flags: &[&str]) {
        self.addon = None;
        self.flags = flags
            .iter()
            .filter(|flag| !flag.starts_with("--controllers"))
            .map(|&flag| flag.to_owned())
            .collect();
        self.addon = Some(Addon::start_and_wait(NAME, &self.estate, flags).into());
    }

    /// With a set that has settled.
    fn with(start: Start, parts: impl IntoIterator<Item = Value>) -> Self {
        let farm = Self::new(start);
        farm.create(&SETS, &set(parts));
        farm.await_rollout();
        farm
    }

    #[track_caller]
    fn edit(&self, spec: Value) {
        self.patch(&SETS, "db", json!({"spec": spec}));
    }

    #[track_caller]
    fn annotate(&self, key: &str, value: Value) {
        self.set_metadata(&SETS, "db", "annotations", json!({key: value}));
    }

    fn status(&self) -> Value {
        self.find(&SETS, "db").unwrap_or_default()["status"].take()
    }

    /// Some fields of each entry of the status, with `-` for one that is absent.
    fn entries(&self, fields: &[&str]) -> Vec<String> {
        let word = |value: &Value| {
            value.as_str().map_or_else(|| value.to_string().replace("null", "-"), str::to_owned)
        };
        let line = |entry: &Value| Vec::from_iter(fields.iter().map(|field| word(&entry[field]))).join(" ");
        self.status()["instanceStatus"].as_array().into_iter().flatten().map(line).collect()
    }

    #[track_caller]
    fn pod(&self, name: &str) -> Value {
        wait_for(name, || self.find(&PODS, name))
    }

    /// Plays the kubelet for a pod, once it is bound.
    #[track_caller]
    fn start_pod(&self, name: &str) {
        let pod = wait_for("a bound pod", || {
            self.find(&PODS, name).filter(|pod| pod["spec"]["nodeName"].is_string())
        });
        self.report(&pod, status_here(&pod));
    }

    fn uids(&self, resource: &Resource) -> Vec<String> {
        self.list(resource).iter().map(|object| text(&object["metadata"]["uid"])).collect()
    }

    fn plan(&self) -> (Option<i32>, String) {
        let own = format!("--managed-namespaces={}", self.name);
        let flags =
            ["--controllers=instanceset", &own].into_iter().chain(self.flags.iter().map(String::as_str));
        Program::plan(&self.estate.plane.kubeconfig(User::Planner), &Vec::from_iter(flags))
    }

    /// Returns when nothing is left to write, so that whatever has not happened by now will not.
    #[track_caller]
    fn settle(&self) {
        wait_eq(|| self.plan(), (Some(0), EMPTY_PLAN.to_owned()));
    }

    #[track_caller]
    fn await_rollout(&self) {
        let replicas = self.find(&SETS, "db").unwrap()["spec"]["replicas"].take();
        let counters =
            ["replicas", "readyReplicas", "availableReplicas", "updatedReplicas", "currentReplicas"];
        self.await_status(
            &SETS,
            "db",
            counters.map(|counter| (counter, replicas.clone())).into_iter().collect(),
        );
        self.settle();
    }

    #[track_caller]
    fn await_names(&self, resource: &Resource, expected: &[&str]) {
        let names = || Vec::from_iter(self.list(resource).iter().map(|object| name(object).to_owned()));
        wait_eq(names, expected);
    }

    /// Waits until the pods are these and stay so.
    #[track_caller]
    fn rest_at(&self, expected: &[&str]) {
        self.await_names(&PODS, expected);
        self.settle();
        assert_eq!(self.names(&PODS), expected);
    }

    /// What the add-on has sent this method to, within the namespace. A try that met a conflict counts once with the next.
    fn sent(&self, method: &str, plurals: &[&str]) -> Vec<String> {
        let target = |write: String| {
            let (plural, name) = write.strip_prefix(method)?.trim_start().split_once('/')?;
            plurals.contains(&plural).then(|| name.to_owned())
        };
        let mut targets = Vec::from_iter(writes(self).into_iter().filter_map(target));
        targets.dedup();
        targets
    }

    fn owners(&self, resource: &Resource, name: &str) -> Vec<String> {
        let owners = self.find(resource, name).unwrap()["metadata"]["ownerReferences"].take();
        let show = |owner: &Value| {
            assert_eq!((&owner["controller"], &owner["blockOwnerDeletion"]), (&json!(true), &json!(true)));
            format!("{} {}", text(&owner["kind"]), text(&owner["name"]))
        };
        owners.as_array().into_iter().flatten().map(show).collect()
    }

    fn delete_set(&self, cascade: &str) {
        self.kubectl(&format!("delete instancesets db --wait=false --cascade={cascade}"));
    }
}

impl Drop for Farm {
    fn drop(&mut self) {
        if let Some(addon) = self.addon.as_ref().filter(|_| std::thread::panicking()) {
            let log = addon.log();
            let lines = log.lines().filter(|line| line.contains(&self.name) || !line.contains("plot-"));
            println!("The add-on's log:\n{}", Vec::from_iter(lines).join("\n"));
        }
    }
}
