//! What users do meanwhile. Their requests may fail, since the audit goes by the server's history.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kcm_client::{Patch, Request, Resource};
use kcm_e2e::objects::{
    self, CLAIMS, CONFIG_MAPS, NAMESPACES, NODES, PODS, QUOTAS, RCS, SERVICES, STORAGE_CLASSES, name, text,
};
use kcm_e2e::workloads::{
    BUDGETS, CRON_JOBS, DAEMON_SETS, DEPLOYMENTS, JOBS, STATEFUL_SETS, app, claim_templates, job, merged,
};
use kcm_e2e::{Api, CsiDriver, Fleet};
use serde_json::{Value, json};

/// How the names start of the nodes that never miss a heartbeat.
pub const STEADY: &str = "steady-";
/// Likewise for those that never send one.
pub const SILENT: &str = "silent-";
/// Of every Deployment.
pub const SURGE: u64 = 2;

const PACE: Duration = Duration::from_millis(250);
const WORKLOADS: [Resource; 4] = [RCS, DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS];

/// Adds the default StorageClass and the steady nodes, and returns those.
pub fn furnish(api: &Api) -> Vec<String> {
    let metadata =
        json!({"name": "main", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    api.create(&STORAGE_CLASSES, "", &json!({"metadata": metadata, "provisioner": CsiDriver::NAME}));
    let nodes = Vec::from_iter((0..6).map(|number| format!("{STEADY}{number}")));
    for node in &nodes {
        Fleet::add_node(api, node, json!({}), json!([]));
        let annotations = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
        api.patch(&NODES, "", node, json!({"metadata": {"annotations": annotations}}));
    }
    nodes
}

/// Returns how many changes the server took, and the UIDs that were to be deleted.
pub fn run(api: &Api, mut random: Rng, end: Instant) -> (usize, HashSet<String>) {
    let (mut taken, mut deleted) = (0, HashSet::new());
    while Instant::now() < end {
        let due = Instant::now() + PACE;
        let mut user = User {
            api,
            namespace: format!("soak-{}", random.u8(..8)),
            random: random.fork(),
            deleted: &mut deleted,
        };
        taken += usize::from(user.act().is_some());
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    (taken, deleted)
}

struct User<'a> {
    api: &'a Api,
    namespace: String,
    random: Rng,
    deleted: &'a mut HashSet<String>,
}

impl User<'_> {
    fn send(&self, request: Request) -> Option<Value> {
        self.api.try_send(request).ok()?.json().ok()
    }

    /// Creates the object, or sets these fields of it.
    fn apply(&self, resource: &Resource, object: Value) -> Option<Value> {
        let namespace = if [NAMESPACES, NODES].contains(resource) { "" } else { &self.namespace };
        let path = resource.object(namespace, name(&object));
        let object = merged(object, json!({"apiVersion": resource.api_version, "kind": resource.kind}));
        self.send(Request::patch(path, &Patch::Apply("user", object)))
    }

    fn pick(&mut self, resource: &Resource) -> Option<Value> {
        let mut list = self.send(Request::get(resource.collection(&self.namespace)))?;
        self.random.choice(list["items"].as_array_mut()?).map(Value::take)
    }

    fn delete(&mut self, resource: &Resource, object: &Value) -> Option<Value> {
        let options = json!({"propagationPolicy": self.random.choice(["Background", "Foreground"]), "preconditions": {"uid": object["metadata"]["uid"]}});
        self.deleted.insert(text(&object["metadata"]["uid"]));
        self.send(Request::delete_with(resource.object(&self.namespace, name(object)), &options))
    }

    fn delete_one(&mut self, resource: &Resource) -> Option<Value> {
        self.pick(resource).and_then(|object| self.delete(resource, &object))
    }

    fn act(&mut self) -> Option<Value> {
        let (kind, slot) = (&WORKLOADS[self.random.usize(..WORKLOADS.len())], self.random.u8(..3));
        let own = format!("{}-{slot}", kind.plural);
        let selector = json!({"app": own});
        self.apply(&NAMESPACES, json!({"metadata": {"name": self.namespace}}))?;
        match self.random.u16(..1000) {
            0..400 => { let object = workload(kind, &own, &mut self.random); self.apply(kind, object) }
            400..480 => self.delete_one(kind),
            480..560 => self.delete_one(&PODS),
            560..620 => {
                let pod = self.pick(&PODS)?;
                self.send(objects::report_status(&self.namespace, name(&pod), json!({"phase": "Failed"})))?;
                self.delete(&PODS, &pod)
            }
            620..680 => self.apply(&SERVICES, json!({"metadata": {"name": own}, "spec": {"selector": selector, "ports": [{"port": 80}]}})),
            680..700 => self.apply(&BUDGETS, json!({"metadata": {"name": own}, "spec": {"selector": {"matchLabels": selector}, "minAvailable": 1}})),
            700..710 => self.apply(&QUOTAS, json!({"metadata": {"name": "all"}, "spec": {"hard": {"pods": "999", "services": "99"}}})),
            710..770 => self.apply(&JOBS, short_job(&own)),
            770..780 => {
                let spec = json!({"schedule": "* * * * *", "jobTemplate": {"spec": short_job("cron")["spec"]}});
                self.apply(&CRON_JOBS, json!({"metadata": {"name": "cron"}, "spec": spec}))
            }
            780..890 => {
                let kind = &self.random.choice([CONFIG_MAPS, kind.clone()])?;
                let owner = objects::reference(kind, &self.pick(kind)?);
                let own = format!("owned-{}", self.random.u32(..));
                self.apply(&CONFIG_MAPS, objects::owned(&CONFIG_MAPS, &own, &[&owner]))
            }
            890..950 => {
                let kind = self.random.choice([SERVICES, BUDGETS, CONFIG_MAPS, CLAIMS, JOBS])?;
                self.delete_one(&kind)
            }
            950..975 => self.apply(&NODES, json!({"metadata": {"name": format!("{SILENT}{slot}")}})),
            975..995 => self.send(Request::delete_with(NODES.object("", &format!("{SILENT}{slot}")), &json!({}))),
            _ => self.send(Request::delete_with(NAMESPACES.object("", &self.namespace), &json!({}))),
        }
    }
}

fn workload(kind: &Resource, name: &str, random: &mut Rng) -> Value {
    let (replicas, tag) = (random.usize(..12), random.u8(..2).to_string());
    match &*kind.kind {
        "ReplicationController" => objects::rc(name, replicas),
        "Deployment" => {
            let strategy = json!({"rollingUpdate": {"maxSurge": SURGE, "maxUnavailable": 1}});
            app(name, &tag, json!({"replicas": replicas, "strategy": strategy}))
        }
        "StatefulSet" => {
            app(name, &tag, json!({"replicas": replicas / 2, "volumeClaimTemplates": claim_templates()}))
        }
        _ => app(name, &tag, json!({})),
    }
}

fn short_job(name: &str) -> Value {
    job(
        &format!("job-{name}"),
        "exit-0",
        json!({"completions": 5, "parallelism": 2, "backoffLimit": 99, "ttlSecondsAfterFinished": 10}),
    )
}
