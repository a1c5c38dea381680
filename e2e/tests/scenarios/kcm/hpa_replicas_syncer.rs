//! The HPA replicas syncer, running alone under the role in `deploy/`. The tests write the status that Karmada would.

use std::sync::{Arc, Weak};

use kcm_client::{Patch, Request, Resource};
use kcm_e2e::objects::{self, DEFINITIONS};
use kcm_e2e::proxy::Action;
use kcm_e2e::workloads::{AUTOSCALERS, DEPLOYMENTS, REPLICA_SETS, app, merged};
use kcm_e2e::{Program, User, wait_eq};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::addon::{Addon, writes};
use crate::estate::{Plot, share};
use crate::scene::EMPTY_PLAN;

const NAME: &str = "hpa-replicas-syncer";
const RETAIN: &str = "resourcetemplate.karmada.io/retain-replicas";
const PROPAGATED: &str = "propagationpolicy.karmada.io/name";
const WORKLOADS: Resource = Resource::new("example.com/v1", "Workload", "workloads");

/// A namespace of a control plane on which only the syncer runs, if that.
struct Hub {
    _syncer: Option<Arc<Addon>>,
    plot: Plot,
}

impl Hub {
    fn new() -> Self {
        static SHARED: Mutex<Weak<Addon>> = Mutex::new(Weak::new());
        let syncer = share(&SHARED, || Addon::start(NAME, &Addon::prepare(NAME)).into());
        Self { plot: syncer.estate.plot(), _syncer: Some(syncer) }
    }

    fn deploy(&self, name: &str, replicas: u32, labels: Value) {
        let deployment = app(name, "1", json!({"replicas": replicas}));
        self.plot.create(&DEPLOYMENTS, &merged(deployment, json!({"metadata": {"labels": labels}})));
    }

    fn autoscale(&self, name: &str, target: &str) {
        self.autoscale_with(name, &DEPLOYMENTS, target, json!({PROPAGATED: "p"}));
    }

    fn autoscale_with(&self, name: &str, resource: &Resource, target: &str, labels: Value) {
        let target = json!({"apiVersion": resource.api_version, "kind": resource.kind, "name": target});
        let spec = json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 5});
        self.plot.create(&AUTOSCALERS, &json!({"metadata": {"name": name, "labels": labels}, "spec": spec}));
    }

    fn report(&self, name: &str, field: &str, replicas: u32) {
        let path = AUTOSCALERS.object(&self.plot.name, name).join("status");
        self.plot.estate.api.send(Request::patch(path, &Patch::Merge(json!({"status": {field: replicas}}))));
    }

    fn desire(&self, name: &str, replicas: u32) {
        self.report(name, "desiredReplicas", replicas);
    }

    /// An object's replicas and the value of its label.
    fn state(&self, resource: &Resource, name: &str) -> Value {
        let object = self.plot.find(resource, name).unwrap();
        json!([object["spec"]["replicas"], object["metadata"]["labels"][RETAIN]])
    }

    #[track_caller]
    fn reaches(&self, name: &str, replicas: u32, label: Option<&str>) {
        wait_eq(|| self.state(&DEPLOYMENTS, name), json!([replicas, label]));
    }

    /// Returns when both queues, which have one worker each, have dealt with all earlier changes.
    fn drain(&self) {
        let other = Self { _syncer: None, plot: self.plot.estate.plot() };
        other.deploy("marker", 1, json!({}));
        // Twice, since a key that was being worked on can be queued again behind the first marker.
        for replicas in [2, 3] {
            other.autoscale("marker", "marker");
            other.desire("marker", replicas);
            other.reaches("marker", replicas, Some("true"));
            other.plot.estate.api.delete(&AUTOSCALERS, &other.plot.name, "marker");
            other.reaches("marker", replicas, None);
        }
    }

    #[track_caller]
    fn stays(&self, name: &str, replicas: u32, label: Option<&str>) {
        self.drain();
        assert_eq!(self.state(&DEPLOYMENTS, name), json!([replicas, label]));
    }
}

#[test]
fn the_sum_is_written_with_one_request_and_is_not_clamped() {
    let hub = Hub::new();
    hub.deploy("web", 0, json!({RETAIN: "true"}));
    hub.autoscale("h", "web");
    hub.desire("h", 3);
    hub.reaches("web", 3, Some("true"));
    hub.drain();
    assert_eq!(writes(&hub.plot), ["PUT deployments/web/scale"]);
    hub.desire("h", 6);
    hub.reaches("web", 6, Some("true"));
}

#[test]
fn a_custom_kind_is_scaled_once_it_is_served_and_allowed() {
    let hub = Hub::new();
    let (api, plot) = (&hub.plot.estate.api, &hub.plot);
    hub.autoscale_with("h", &WORKLOADS, "web", json!({PROPAGATED: "p"}));
    hub.desire("h", 3);
    plot.await_event(&["Warning FailedSyncReplicas: no matches for kind \"Workload\""]);
    hub.drain();

    let mut definition = objects::definition(&WORKLOADS);
    definition["spec"]["versions"][0]["subresources"] =
        json!({"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}});
    api.create(&DEFINITIONS, "", &definition);
    api.await_served(&WORKLOADS);
    plot.create(
        &WORKLOADS,
        &merged(objects::owned(&WORKLOADS, "web", &[]), json!({"spec": {"replicas": 0}})),
    );
    plot.await_event(&["Warning FailedSyncReplicas: ", "cannot get resource \"workloads/scale\""]);

    let rules = json!([
        {"apiGroups": ["example.com"], "resources": ["workloads"], "verbs": ["get", "patch"]},
        {"apiGroups": ["example.com"], "resources": ["workloads/scale"], "verbs": ["get", "update"]},
    ]);
    plot.create(
        &Resource::new("rbac.authorization.k8s.io/v1", "Role", "roles"),
        &json!({"metadata": {"name": "more"}, "rules": rules}),
    );
    plot.kubectl("create rolebinding more --role=more --serviceaccount=kube-system:hpa-replicas-syncer");
    wait_eq(|| hub.state(&WORKLOADS, "web"), json!([3, "true"]));
}

#[test]
fn a_target_that_is_right_gets_no_write_and_a_hand_edit_stays() {
    let hub = Hub::new();
    hub.deploy("web", 3, json!({RETAIN: "true"}));
    hub.autoscale("h", "web");
    hub.desire("h", 3);
    hub.drain();
    hub.plot.patch(&DEPLOYMENTS, "web", json!({"spec": {"replicas": 4}}));
    hub.report("h", "currentReplicas", 3);
    hub.stays("web", 4, Some("true"));
    assert_eq!(writes(&hub.plot), [""; 0]);
}

#[test]
fn a_target_that_comes_later_is_labelled_and_sized() {
    let hub = Hub::new();
    hub.autoscale("h", "late");
    hub.desire("h", 3);
    hub.drain();
    assert_eq!(writes(&hub.plot), [""; 0]);
    hub.deploy("late", 1, json!({}));
    hub.reaches("late", 3, Some("true"));
}

#[test]
fn the_label_is_all_that_changes_and_it_goes_with_the_autoscaler() {
    let hub = Hub::new();
    hub.deploy("web", 2, json!({"app": "web", RETAIN: "false"}));
    hub.autoscale("h", "web");
    hub.reaches("web", 2, Some("true"));
    hub.plot.kubectl("delete hpa h");
    hub.reaches("web", 2, None);
    assert_eq!(hub.plot.metadata(&DEPLOYMENTS, "web", "labels"), json!({"app": "web"}));
    assert_eq!(hub.plot.metadata(&DEPLOYMENTS, "web", "generation"), 1);
}

#[test]
fn only_a_propagated_autoscaler_adds_or_removes_the_label() {
    let hub = Hub::new();
    hub.deploy("by-hand", 1, json!({RETAIN: "true"}));
    hub.autoscale_with("local", &DEPLOYMENTS, "by-hand", json!({}));
    hub.plot.kubectl("delete hpa local");
    hub.stays("by-hand", 1, Some("true"));

    hub.deploy("web", 1, json!({}));
    hub.autoscale_with("h", &DEPLOYMENTS, "web", json!({}));
    hub.desire("h", 4);
    hub.stays("web", 4, None);
    for policy in ["propagationpolicy", "clusterpropagationpolicy"] {
        for key in ["name", "permanent-id"] {
            hub.plot.kubectl(&format!("label hpa h {policy}.karmada.io/{key}="));
            hub.reaches("web", 4, Some("true"));
            hub.plot.kubectl(&format!("label hpa h {policy}.karmada.io/{key}-"));
            hub.reaches("web", 4, None);
        }
    }
}

#[test]
fn a_new_target_takes_the_label_and_the_size() {
    let hub = Hub::new();
    hub.deploy("web", 1, json!({}));
    hub.deploy("api", 1, json!({}));
    hub.autoscale("h", "web");
    hub.desire("h", 3);
    hub.reaches("web", 3, Some("true"));
    hub.plot.patch(&AUTOSCALERS, "h", json!({"spec": {"scaleTargetRef": {"name": "api"}}}));
    hub.reaches("api", 3, Some("true"));
    hub.reaches("web", 3, None);
}

#[test]
fn a_conflict_is_settled_by_reading_again() {
    let hub = Hub::new();
    let (namespace, mut conflicts) = (hub.plot.name.clone(), 0..1);
    hub.plot.estate.proxy.intercept(move |seen| {
        match seen.method == "PUT" && seen.path.contains(&namespace) && conflicts.next().is_some() {
            true => Action::refuse(409, "Conflict", "the object has been modified"),
            false => Action::Forward,
        }
    });
    hub.deploy("web", 1, json!({RETAIN: "true"}));
    hub.autoscale("h", "web");
    hub.desire("h", 4);
    hub.reaches("web", 4, Some("true"));
    assert_eq!(writes(&hub.plot), ["PUT deployments/web/scale"; 2]);
}

#[test]
fn a_report_of_zero_is_not_written() {
    let hub = Hub::new();
    hub.deploy("web", 1, json!({}));
    hub.autoscale("h", "web");
    hub.desire("h", 3);
    hub.reaches("web", 3, Some("true"));
    hub.desire("h", 0);
    hub.stays("web", 3, Some("true"));
}

#[test]
fn the_label_stays_while_another_autoscaler_names_the_target() {
    let hub = Hub::new();
    hub.deploy("web", 1, json!({}));
    hub.autoscale("h", "web");
    let older_version = Resource::new("apps/v1beta2", "Deployment", "deployments");
    hub.autoscale_with("h2", &older_version, "web", json!({PROPAGATED: "p"}));
    hub.plot.kubectl("delete hpa h");
    hub.stays("web", 1, Some("true"));
    hub.plot.kubectl(&format!("label hpa h2 {PROPAGATED}-"));
    hub.reaches("web", 1, None);
}

#[test]
fn a_start_without_service_accounts_does_what_the_plan_said() {
    let hub = Hub { _syncer: None, plot: Addon::prepare(NAME).plot() };
    let plane = &hub.plot.estate.plane;
    hub.deploy("web", 2, json!({}));
    hub.autoscale("h", "web");
    hub.desire("h", 5);
    let plan = || Program::plan(&plane.kubeconfig(User::Planner), &["--controllers", NAME]);
    let (status, printed) = plan();
    assert!(
        status == Some(1) && printed.contains(RETAIN) && printed.contains("\"replicas\": 5"),
        "{printed}"
    );

    let _syncer = Addon::start_as_user(NAME, &hub.plot.estate, &[]);
    hub.reaches("web", 5, Some("true"));
    assert_eq!(plan(), (Some(0), EMPTY_PLAN.to_owned()));

    hub.autoscale_with("other", &REPLICA_SETS, "web", json!({PROPAGATED: "p"}));
    hub.plot.await_event(&["Warning FailedLabelTarget: ", "cannot get resource \"replicasets\""]);
}
