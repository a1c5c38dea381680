//! What scenarios do to the workloads of a plot.

use std::collections::BTreeMap;

use kcm_client::{EventType, Resource};
use kcm_e2e::objects::{self, EVENTS, PODS, ago, condition_of, is_live, name, text};
use kcm_e2e::{Fleet, Watch, wait_eq, wait_for};
use serde_json::{Value, json};

use crate::estate::Plot;

/// The tag of the image of a pod or a template.
pub fn tag(pod: &Value) -> String {
    text(&pod["spec"]["containers"][0]["image"]).rsplit(':').next().unwrap().to_owned()
}

/// Every state that the objects of a collection go through.
pub struct Film {
    watch: Watch,
    objects: BTreeMap<String, Value>,
    resource: Resource,
}

impl Film {
    /// Shows `check` each state since the last call, up to the present one. Call this when things have settled.
    pub fn replay(&mut self, plot: &Plot, mut check: impl FnMut(Vec<&Value>)) {
        let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
        let present = plot.list(&self.resource);
        let end = present.iter().map(version).max().unwrap_or_default();
        let mut reached = self.objects.values().map(version).max().unwrap_or_default();
        while reached < end
            || self
                .objects
                .keys()
                .any(|seen| reached == end && !present.iter().any(|object| name(object) == seen))
        {
            let (event, object) = self.watch.next().unwrap();
            reached = reached.max(version(&object));
            match event {
                EventType::Deleted => self.objects.remove(name(&object)),
                _ => self.objects.insert(name(&object).to_owned(), object),
            };
            check(self.objects.values().collect());
        }
    }
}

impl Plot {
    pub fn list(&self, resource: &Resource) -> Vec<Value> {
        self.estate.api.list(resource, &self.name)
    }

    /// Starts filming a collection that is at rest.
    pub fn film(&self, resource: &Resource) -> Film {
        let (count, mut watch) = (self.list(resource).len(), self.estate.api.watch(resource, &self.name));
        let objects =
            watch.by_ref().take(count).map(|(_, object)| (name(&object).to_owned(), object)).collect();
        Film { watch, objects, resource: resource.clone() }
    }

    /// Waits until exactly `count` pods are live and all have started, and returns them by name.
    #[track_caller]
    pub fn running(&self, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} running pods"), || {
            let live: Vec<_> = self.list(&PODS).into_iter().filter(is_live).collect();
            (live.len() == count && live.iter().all(|pod| pod["status"]["phase"] == "Running"))
                .then_some(live)
        })
    }

    /// Waits until the pods are exactly these, each as `name:tag`.
    #[track_caller]
    pub fn await_pods(&self, expected: &[&str]) {
        let show = |pod: &Value| {
            format!(
                "{}:{}{}",
                name(pod),
                tag(pod),
                if pod["status"]["phase"] == "Running" { "" } else { "?" }
            )
        };
        wait_eq(|| Vec::from_iter(self.list(&PODS).iter().map(show)), expected);
    }

    pub fn make_ready(&self, pod: &Value) {
        self.report(pod, objects::running_status(&pod["spec"], &ago(0)));
    }

    /// Ends a pod as of an hour ago, so that no back-off follows.
    pub fn finish(&self, pod: &Value, exit_code: i32) {
        let mut status = objects::ended_status(&pod["spec"], exit_code);
        status["containerStatuses"][0]["state"]["terminated"]["finishedAt"] = ago(3600).into();
        self.report(pod, status);
    }

    pub fn report(&self, pod: &Value, status: Value) {
        self.estate.api.send(objects::report_status(&self.name, name(pod), status));
    }

    /// Waits until the status has these fields, where absent means 0, and is about the present spec.
    #[track_caller]
    pub fn await_status(&self, resource: &Resource, name: &str, expected: Value) {
        let actual = || {
            let object = self.find(resource, name).unwrap_or_default();
            let is_current = object["status"]
                .get("observedGeneration")
                .is_none_or(|seen| *seen == object["metadata"]["generation"]);
            let field = |key: &String| (key.clone(), object["status"].get(key).cloned().unwrap_or(json!(0)));
            (is_current, Value::from_iter(expected.as_object().unwrap().keys().map(field)))
        };
        wait_eq(actual, (true, expected.clone()));
    }

    /// Waits for a condition that begins like `expected`, written as `type status reason: message`.
    #[track_caller]
    pub fn await_condition(&self, resource: &Resource, name: &str, expected: &str) {
        let actual = || {
            let found = condition_of(
                &self.find(resource, name).unwrap_or_default(),
                expected.split(' ').next().unwrap(),
            );
            let [r#type, status, reason, message] =
                ["type", "status", "reason", "message"].map(|field| text(&found[field]));
            Some(format!("{type} {status} {reason}: {message}"))
                .filter(|actual| !actual.starts_with(expected))
        };
        wait_eq(actual, None);
    }

    /// Waits for an Event that has all of `parts`, written as `source type reason: message`.
    #[track_caller]
    pub fn await_event(&self, parts: &[&str]) {
        let show = |event: &Value| {
            let [r#type, reason, message] = ["type", "reason", "message"].map(|field| text(&event[field]));
            format!("{} {type} {reason}: {message}", text(&event["source"]["component"]))
        };
        let events = || {
            Vec::from_iter(
                self.list(&EVENTS).iter().map(show).filter(|event| !event.starts_with("default-scheduler")),
            )
        };
        wait_eq(
            || {
                Some(events())
                    .filter(|all| !all.iter().any(|event| parts.iter().all(|part| event.contains(part))))
            },
            None,
        );
    }

    /// Returns when the controller has twice synced the object anew, before a check that it did nothing.
    #[track_caller]
    pub fn provoke_sync(&self, resource: &Resource, name: &str) {
        for _ in 0..2 {
            let spec = self.find(resource, name).unwrap()["spec"].take();
            // Older servers keep a StatefulSet's limit from changing.
            let change = match &*resource.kind {
                "StatefulSet" => json!({"ordinals": spec["ordinals"].is_null().then(|| json!({"start": 0}))}),
                _ => json!({"revisionHistoryLimit": spec["revisionHistoryLimit"].as_u64().unwrap() ^ 1}),
            };
            let generation =
                self.patch(resource, name, json!({"spec": change}))["metadata"]["generation"].take();
            self.await_status(resource, name, json!({"observedGeneration": generation}));
        }
    }

    #[track_caller]
    pub fn set_image(&self, object: &str, tag: &str) {
        self.kubectl(&format!("set image {object} app=example.com/app:{tag}"));
    }

    #[track_caller]
    pub fn await_rollout(&self, object: &str) {
        self.kubectl(&format!("rollout status {object} --timeout=120s"));
    }

    /// Adds a node that only this plot's pods use, if their template has [`Plot::on_own_nodes`]. Returns its name.
    pub fn add_node(&self, suffix: &str) -> String {
        let name = format!("{}-{suffix}", self.name);
        Fleet::add_node(
            &self.estate.api,
            &name,
            json!({"plot": self.name}),
            json!([{"key": "plot", "effect": "NoSchedule"}]),
        );
        name
    }

    pub fn on_own_nodes(&self) -> Value {
        json!({"spec": {"nodeSelector": {"plot": self.name}, "tolerations": [{"key": "plot", "operator": "Exists"}]}})
    }
}
