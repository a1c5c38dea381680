//! MachineDeployments and MachineSets. The tests give Machines their Nodes, as the Machine controller would.

use std::sync::{Arc, Weak};

use kcm_client::{Patch, Request, Resource};
use kcm_e2e::objects::{NODES, ago, is_live, name, reference, text};
use kcm_e2e::proxy::Action;
use kcm_e2e::workloads::merged;
use kcm_e2e::{Program, User, wait_eq, wait_for, wait_until};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::addon::{Addon, define, forbid_writing, writes};
use crate::estate::{Estate, HOLD, Plot, share};
use crate::scene::EMPTY_PLAN;

const NAME: &str = "machinedeployment";
const API: &str = "cluster.k8s.io/v1alpha1";
const DEPLOYMENTS: Resource = Resource::new(API, "MachineDeployment", "machinedeployments");
const SETS: Resource = Resource::new(API, "MachineSet", "machinesets");
const MACHINES: Resource = Resource::new(API, "Machine", "machines");
const PASSWORD: &str = "hunter2";

struct Yard {
    addon: Option<Arc<Addon>>,
    plot: Plot,
}

fn define_machines(estate: &Estate) {
    define(estate, "machines.yaml");
    [DEPLOYMENTS, SETS, MACHINES].iter().for_each(|resource| estate.api.await_served(resource));
}

fn note(object: &Value, key: &str) -> Value {
    object["metadata"]["annotations"][format!("machinedeployment.clusters.k8s.io/{key}")].clone()
}

/// Creation times are whole seconds.
fn await_next_second() {
    let now = ago(0);
    wait_until("the next second", || ago(0) != now);
}

fn version(kubelet: &str) -> Value {
    json!({"template": {"spec": {"versions": {"kubelet": kubelet}}}})
}

/// The spec of either kind of owner.
fn spec(more: Value) -> Value {
    let machine = json!({"versions": {"kubelet": "1"}, "providerSpec": {"value": {"password": PASSWORD}}});
    let template = json!({"metadata": {"labels": {"app": "w"}}, "spec": machine});
    merged(json!({"selector": {"matchLabels": {"app": "w"}}, "template": template}), more)
}

impl Yard {
    fn new() -> Self {
        static SHARED: Mutex<Weak<Addon>> = Mutex::new(Weak::new());
        let addon = share(&SHARED, || {
            let estate = Addon::prepare(NAME);
            define_machines(&estate);
            Addon::start(NAME, &estate).into()
        });
        Self { plot: addon.estate.plot(), addon: Some(addon) }
    }

    fn add(&self, resource: &Resource, name: &str, more: Value) -> Value {
        self.plot.create(
            resource,
            &merged(json!({"apiVersion": API, "kind": resource.kind, "metadata": {"name": name}}), more),
        )
    }

    fn add_machine(&self, name: &str, more: Value) -> Value {
        self.add(&MACHINES, name, merged(json!({"metadata": {"labels": {"app": "w"}}}), more))
    }

    fn edit(&self, spec: Value) {
        self.plot.patch(&DEPLOYMENTS, "w", json!({"spec": spec}));
    }

    fn machines(&self) -> Vec<Value> {
        self.plot.list(&MACHINES).into_iter().filter(is_live).collect()
    }

    fn set_node(&self, machine: &str, status: &str, since: i64) {
        let (api, node) = (&self.plot.estate.api, format!("{}-{machine}", self.plot.name));
        if api.find(&NODES, "", &node).is_none() {
            api.create(&NODES, "", &json!({"metadata": {"name": node}}));
        }
        self.plot.patch(&MACHINES, machine, json!({"status": {"nodeRef": {"name": node}}}));
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": ago(since)});
        api.send(Request::patch(
            NODES.object("", &node).join("status"),
            &Patch::Merge(json!({"status": {"conditions": [ready]}})),
        ));
    }

    /// Gives ready Nodes to the next `count` Machines that lack one.
    fn boot(&self, count: usize) {
        for _ in 0..count {
            let machine = wait_for("a new Machine", || {
                self.machines().into_iter().find(|machine| machine["status"].is_null())
            });
            self.set_node(name(&machine), "True", 0);
        }
    }

    fn set_of(&self, kubelet: &str) -> Value {
        let is_wanted = |set: &Value| set["spec"]["template"]["spec"]["versions"]["kubelet"] == kubelet;
        self.plot.list(&SETS).into_iter().find(is_wanted).unwrap_or_default()
    }

    /// The sizes of the sets for the kubelet versions 1, 2 and so on.
    #[track_caller]
    fn await_sizes(&self, expected: &[u32]) {
        let size = |number: usize| self.set_of(&number.to_string())["spec"]["replicas"].clone();
        wait_eq(|| Value::from_iter((1..=expected.len()).map(size)), json!(expected));
    }

    /// Waits until these counters, and no others, are reported for the present generation.
    #[track_caller]
    fn await_status(&self, resource: &Resource, name: &str, expected: Value) {
        let status = || {
            let object = self.plot.find(resource, name).unwrap();
            let mut status = object["status"].as_object().cloned().unwrap_or_default();
            (status.remove("observedGeneration").as_ref() == Some(&object["metadata"]["generation"]))
                .then(|| status.into())
        };
        wait_eq(status, Some(expected));
    }

    /// Returns when the add-on's cache has all earlier changes to Machines.
    fn drain(&self) {
        let other = Self { addon: None, plot: self.plot.estate.plot() };
        other.add(&SETS, "marker", json!({"spec": spec(json!({"replicas": 1}))}));
        other.await_status(&SETS, "marker", json!({"replicas": 1, "fullyLabeledReplicas": 1}));
    }

    fn await_complete(&self, count: u32) {
        let counters = json!({"replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count});
        self.await_status(&DEPLOYMENTS, "w", counters);
    }

    fn settled(replicas: u32) -> Self {
        let yard = Self::new();
        yard.add(&DEPLOYMENTS, "w", json!({"spec": spec(json!({"replicas": replicas}))}));
        yard.boot(replicas as usize);
        yard.await_complete(replicas);
        yard
    }

    fn roll(&self, kubelet: &str) {
        self.edit(version(kubelet));
        self.boot(1);
        self.await_complete(1);
    }
}

#[test]
fn a_bare_deployment_gets_its_defaults_a_set_and_a_machine() {
    let yard = Yard::new();
    let named = json!({"template": {"metadata": {"name": "only-one", "annotations": {"a": "b"}}}});
    yard.add(&DEPLOYMENTS, "w", json!({"spec": spec(named.clone())}));
    yard.await_status(
        &DEPLOYMENTS,
        "w",
        json!({"replicas": 1, "updatedReplicas": 1, "unavailableReplicas": 1}),
    );
    let (deployment, set, machine) =
        (yard.plot.find(&DEPLOYMENTS, "w").unwrap(), yard.set_of("1"), yard.machines().remove(0));
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    let defaults = json!({"replicas": 1, "minReadySeconds": 0, "revisionHistoryLimit": 1, "progressDeadlineSeconds": 600, "strategy": strategy});
    assert_eq!(deployment["spec"], merged(spec(named), defaults));
    assert_eq!(["revision", "desired-replicas", "max-replicas"].map(|key| note(&set, key)), ["1", "1", "2"]);
    assert_eq!(note(&deployment, "revision"), "1");
    for (resource, owner, child) in [(DEPLOYMENTS, &deployment, &set), (SETS, &set, &machine)] {
        assert_eq!(owner["metadata"]["finalizers"], json!(["foregroundDeletion"]));
        assert_eq!(
            child["metadata"]["ownerReferences"],
            json!([merged(reference(&resource, owner), json!({"controller": true}))])
        );
    }
    let hash = text(&set["metadata"]["labels"]["machine-template-hash"]);
    let suffix =
        String::from_iter(hash.bytes().map(|digit| char::from(b"456789bcdf"[usize::from(digit - b'0')])));
    assert!(name(&set) == format!("w-{suffix}") && name(&machine).starts_with(&format!("w-{suffix}-")));
    assert_eq!(machine["metadata"]["labels"], json!({"app": "w", "machine-template-hash": hash}));
    assert_eq!(
        (&machine["spec"], &machine["metadata"]["annotations"]),
        (&deployment["spec"]["template"]["spec"], &json!({"a": "b"}))
    );
}

#[test]
fn a_rollout_replaces_one_machine_at_a_time() {
    let yard = Yard::settled(3);
    yard.edit(version("2"));
    let status = json!({"replicas": 4, "updatedReplicas": 1, "readyReplicas": 3, "availableReplicas": 3, "unavailableReplicas": 1});
    yard.await_status(&DEPLOYMENTS, "w", status);
    let gauge = |(name, count)| {
        format!(r#"machine_deployment_{name}{{name="w",namespace="{}"}} {count}"#, yard.plot.name)
    };
    let gauges = [("replicas", 4), ("ready_replicas", 3), ("available_replicas", 3), ("updated_replicas", 1)]
        .map(gauge);
    let metrics = || yard.addon.as_ref().unwrap().fetch("/metrics").1;
    wait_until("the gauges", || {
        Some(metrics()).is_some_and(|all| gauges.iter().all(|line| all.contains(line)))
    });
    for sizes in [[3, 1], [2, 2], [1, 3]] {
        yard.await_sizes(&sizes);
        yard.boot(1);
    }
    yard.await_sizes(&[0, 3]);
    yard.await_complete(3);
    assert_eq!(note(&yard.plot.find(&DEPLOYMENTS, "w").unwrap(), "revision"), "2");
    assert_eq!(writes(&yard.plot).iter().filter(|write| *write == "POST machines").count(), 6);
    yard.plot.estate.api.delete(&DEPLOYMENTS, &yard.plot.name, "w");
    wait_until("the gauges to go", || !metrics().contains(&gauges[0]));
}

#[test]
fn a_rollout_that_never_gets_ready_rests_and_scales_in_proportion_while_paused() {
    let yard = Yard::settled(10);
    yard.edit(merged(
        version("2"),
        json!({"strategy": {"rollingUpdate": {"maxSurge": 3, "maxUnavailable": "25%"}}}),
    ));
    yard.await_sizes(&[8, 5]);
    yard.edit(json!({"paused": true, "replicas": 15}));
    yard.await_sizes(&[11, 7]);
    assert_eq!(["1", "2"].map(|kubelet| note(&yard.set_of(kubelet), "max-replicas")), ["18"; 2]);
}

#[test]
fn an_earlier_template_is_promoted_and_history_is_pruned() {
    let yard = Yard::settled(1);
    await_next_second();
    yard.roll("2");
    yard.roll("1");
    assert_eq!(["revision", "revision-history"].map(|key| note(&yard.set_of("1"), key)), ["3", "1"]);
    assert_eq!(note(&yard.plot.find(&DEPLOYMENTS, "w").unwrap(), "revision"), "3");
    assert_eq!(yard.plot.names(&SETS).len(), 2);
    yard.roll("3");
    wait_eq(|| ["1", "2", "3"].map(|kubelet| is_live(&yard.set_of(kubelet))), [false, true, true]);
}

#[test]
fn a_paused_deployment_follows_annotations_and_size_but_not_its_template() {
    let yard = Yard::settled(1);
    yard.roll("2");
    yard.edit(json!({"paused": true}));
    yard.plot.set_metadata(&DEPLOYMENTS, "w", "annotations", json!({"x": "y", "empty": ""}));
    wait_eq(|| yard.set_of("2")["metadata"]["annotations"]["x"].clone(), "y");
    let current = yard.set_of("2");
    assert!(
        note(&current, "revision-history").is_null() && current["metadata"]["annotations"]["empty"].is_null()
    );
    yard.edit(merged(version("3"), json!({"replicas": 5})));
    yard.await_status(
        &DEPLOYMENTS,
        "w",
        json!({"replicas": 5, "readyReplicas": 1, "availableReplicas": 1, "unavailableReplicas": 4}),
    );
    yard.await_sizes(&[0, 5]);
    assert_eq!(yard.plot.names(&SETS).len(), 2);
}

#[test]
fn one_deployment_adopts_an_orphan_and_flawed_ones_only_warn() {
    let yard = Yard::new();
    yard.add(&DEPLOYMENTS, "d", json!({"spec": {"selector": {}, "template": spec(json!({}))["template"]}}));
    yard.add(
        &DEPLOYMENTS,
        "e",
        json!({"spec": spec(json!({"template": {"spec": {"providerSpec": PASSWORD}}}))}),
    );
    for name in ["a", "b"] {
        yard.add(&DEPLOYMENTS, name, json!({"spec": spec(json!({"paused": true, "replicas": 0}))}));
        yard.await_status(&DEPLOYMENTS, name, json!({}));
    }
    let other = json!({"paused": true, "selector": {"matchLabels": {"app": "x"}}, "template": {"metadata": {"labels": {"app": "x"}}}});
    yard.add(&DEPLOYMENTS, "c", json!({"spec": spec(other)}));
    yard.await_status(&DEPLOYMENTS, "c", json!({}));
    yard.add(&SETS, "orphan", json!({"metadata": {"labels": {"app": "w"}}, "spec": spec(json!({}))}));
    yard.plot.await_event(&["machineset-controller Warning ReconcileError: spec.replicas is missing"]);
    yard.plot.await_event(&[
        "machinedeployment-controller Warning ReconcileError: MachineSet orphan: spec.replicas",
    ]);
    yard.plot.await_event(&["Warning ReconcileError: spec.selector is empty"]);
    yard.plot.await_event(&["Warning ReconcileError: spec.template.spec.providerSpec"]);
    yard.await_status(&DEPLOYMENTS, "d", json!({}));
    let owners = yard.plot.metadata(&SETS, "orphan", "ownerReferences");
    assert!(
        owners.as_array().unwrap().len() == 1 && ["a", "b"].contains(&&*text(&owners[0]["name"])),
        "{owners}"
    );
    assert_eq!((yard.plot.names(&SETS).len(), yard.machines().len()), (1, 0));
    assert!(!yard.plot.kubectl("get events -o yaml").contains(PASSWORD));
}

#[test]
fn marks_and_then_the_policy_choose_what_is_deleted() {
    let yards = ["Oldest", "Newest", "Random", "Foo"].map(|policy| (policy, Yard::new()));
    for machine in ["m1", "m2", "m3", "m4"] {
        let mark = json!({"cluster.k8s.io/delete-machine": if machine == "m2" { "yes" } else { "" }});
        for (_, yard) in &yards {
            yard.add_machine(machine, json!({"metadata": {"annotations": mark}}));
            yard.set_node(machine, if machine == "m3" { "False" } else { "True" }, 0);
        }
        await_next_second();
    }
    yards[0].1.drain();
    for ((policy, yard), survivors) in
        yards.iter().zip([&["m3", "m4"][..], &["m1", "m3"], &["m1", "m4"], &["m1", "m2", "m3", "m4"]])
    {
        yard.add(&SETS, "s", json!({"spec": spec(json!({"replicas": 4, "deletePolicy": policy}))}));
        yard.await_status(
            &SETS,
            "s",
            json!({"replicas": 4, "fullyLabeledReplicas": 4, "readyReplicas": 3, "availableReplicas": 3}),
        );
        yard.plot.patch(&SETS, "s", json!({"spec": {"replicas": 2}}));
        if *policy == "Foo" {
            yard.plot.await_event(&["Warning ReconcileError: spec.deletePolicy"]);
        }
        wait_eq(|| yard.plot.names(&MACHINES), survivors);
    }
}

#[test]
fn a_set_counts_by_nodes_and_notices_them_unprompted() {
    let yard = Yard::new();
    for machine in ["long", "short", "unready", "bare", "going"] {
        yard.add_machine(machine, json!({"metadata": {"finalizers": [HOLD]}}));
    }
    yard.plot.estate.api.delete(&MACHINES, &yard.plot.name, "going");
    yard.set_node("long", "True", 7200);
    yard.set_node("short", "True", 10);
    yard.set_node("unready", "False", 7200);
    yard.drain();
    yard.add(
        &SETS,
        "s",
        json!({"spec": spec(json!({"replicas": 0, "selector": {"matchLabels": {"app": "x"}}}))}),
    );
    yard.plot.await_event(&["Warning ReconcileError: spec.selector, which must match"]);
    yard.plot.patch(&SETS, "s", json!({"spec": spec(json!({"replicas": 4, "minReadySeconds": 3600}))}));
    let status = |ready: u32, available: u32| json!({"replicas": 4, "fullyLabeledReplicas": 4, "readyReplicas": ready, "availableReplicas": available});
    yard.await_status(&SETS, "s", status(2, 1));
    yard.set_node("short", "True", 3597);
    yard.await_status(&SETS, "s", status(2, 2));
    yard.set_node("long", "False", 0);
    yard.await_status(&SETS, "s", status(1, 1));
    assert_eq!(yard.plot.names(&MACHINES).len(), 5);
}

#[test]
fn a_set_adopts_only_the_ownerless_and_releases_nothing() {
    let yard = Yard::new();
    let owner = |controller: bool| json!({"metadata": {"ownerReferences": [{"apiVersion": API, "kind": "Other", "name": "o", "uid": "1", "controller": controller}]}});
    let foreign = yard.add_machine("foreign", owner(true));
    yard.add_machine("loose", owner(false));
    yard.drain();
    yard.add(&SETS, "s", json!({"spec": spec(json!({"replicas": 2}))}));
    yard.await_status(&SETS, "s", json!({"replicas": 2, "fullyLabeledReplicas": 2}));
    assert_eq!(yard.machines().len(), 3);
    yard.plot.set_metadata(&MACHINES, "loose", "labels", json!({"app": null}));
    wait_eq(|| yard.machines().len(), 4);
    assert_eq!(yard.plot.metadata(&MACHINES, "loose", "ownerReferences")[1]["name"], "s");
    assert_eq!(yard.plot.find(&MACHINES, "foreign"), Some(foreign));
}

#[test]
fn taking_over_without_service_accounts_writes_nothing_and_a_plan_hides_credentials() {
    let yard = Yard { addon: None, plot: Addon::prepare(NAME).plot() };
    let (estate, plot) = (&yard.plot.estate, &yard.plot);
    let early = Addon::start_as_user(NAME, estate, &[]);
    wait_until("the cause", || matches!(early.fetch("/readyz"), (500, body) if body.contains("machinesets")));
    define_machines(estate);
    wait_eq(|| early.fetch("/readyz").0, 200);
    drop(early);
    plot.kubectl("delete clusterrolebinding user");

    // As the original leaves them.
    let notes = ["revision", "desired-replicas"]
        .map(|key| (format!("machinedeployment.clusters.k8s.io/{key}"), json!("1")));
    let metadata = json!({"finalizers": ["foregroundDeletion"], "annotations": Value::from_iter(notes)});
    let odd = json!({"replicas": 1, "template": {"spec": {"taints": [], "foo": 1}}});
    let deployment = yard.add(&DEPLOYMENTS, "w", json!({"metadata": metadata, "spec": spec(odd)}));
    let labels = json!({"app": "w", "machine-template-hash": "123"});
    let under = |resource: &Resource, owner: &Value| json!({"labels": labels, "ownerReferences": [merged(reference(resource, owner), json!({"controller": true}))]});
    let mut own = spec(
        json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}),
    );
    own["template"]["metadata"]["creationTimestamp"] = Value::Null;
    let set = yard.add(
        &SETS,
        "w-567",
        json!({"metadata": merged(metadata, under(&DEPLOYMENTS, &deployment)), "spec": own}),
    );
    yard.add_machine("m", json!({"metadata": under(&SETS, &set)}));
    yard.set_node("m", "True", 0);
    for (resource, name, counter) in
        [(DEPLOYMENTS, "w", "updatedReplicas"), (SETS, "w-567", "fullyLabeledReplicas")]
    {
        let status = json!({"observedGeneration": 1, "replicas": 1, "readyReplicas": 1, "availableReplicas": 1, counter: 1});
        estate.api.send(Request::patch(
            resource.object(&plot.name, name).join("status"),
            &Patch::Merge(json!({"status": status})),
        ));
    }
    let plan = || Program::plan(&estate.plane.kubeconfig(User::Planner), &["--controllers", NAME]);
    assert_eq!(plan(), (Some(0), EMPTY_PLAN.to_owned()));

    let null = json!([{"op": "add", "path": "/spec/template/spec/providerSpec/value/k", "value": null}]);
    estate.api.send(Request::patch(DEPLOYMENTS.object(&plot.name, "w"), &Patch::Json(null)));
    let (status, printed) = plan();
    assert!(
        status == Some(1) && printed.contains("providerSpec") && !printed.contains(PASSWORD),
        "{printed}"
    );
    let _addon = Addon::start_as_user(NAME, estate, &[]);
    let new = wait_for("a new Machine", || yard.machines().into_iter().find(|machine| name(machine) != "m"));
    assert_eq!(new["spec"]["providerSpec"]["value"], json!({"password": PASSWORD, "k": null}));
    assert_eq!(plot.find(&SETS, "w-567").unwrap()["metadata"]["generation"], 1);
}

#[test]
fn a_taken_name_gives_way_to_another() {
    let first = Yard::settled(1);
    let (taken, yard) = (first.plot.names(&SETS).remove(0), Yard::new());
    yard.add(&SETS, &taken, json!({"spec": spec(merged(version("9"), json!({"replicas": 0})))}));
    yard.add(&DEPLOYMENTS, "w", json!({"spec": spec(json!({}))}));
    yard.await_sizes(&[1]);
    assert_ne!(name(&yard.set_of("1")), taken);
}

#[test]
fn refusals_leak_nothing_cost_no_machine_and_hold_up_no_set() {
    let estate = Addon::prepare(NAME);
    define_machines(&estate);
    let addon = Arc::new(Addon::start(NAME, &estate));
    let yard = Yard { addon: Some(addon.clone()), plot: estate.plot() };
    yard.add(&DEPLOYMENTS, "w", json!({"spec": spec(json!({"replicas": 2}))}));
    yard.boot(2);
    yard.await_complete(2);
    estate.proxy.intercept(|seen| {
        match seen.method == "PATCH" && ["/w", "/stuck"].iter().any(|end| seen.path.ends_with(end)) {
            true => Action::refuse(400, "BadRequest", &format!("the webhook dislikes {PASSWORD}")),
            false => Action::Forward,
        }
    });
    yard.edit(merged(version("2"), json!({"strategy": {"rollingUpdate": {"maxUnavailable": 1}}})));
    yard.plot.await_event(&["Warning ReconcileError: ", "the webhook dislikes (hidden)"]);
    yard.await_sizes(&[2, 1]);

    let other = Yard { addon: None, plot: estate.plot() };
    other.add_machine("stuck", json!({}));
    other.add(&SETS, "s", json!({"spec": spec(json!({"replicas": 1}))}));
    other.plot.await_event(&["Warning ReconcileError: cannot adopt"]);
    other.await_status(&SETS, "s", json!({"replicas": 1, "fullyLabeledReplicas": 1}));
    yard.await_sizes(&[2, 1]);
    assert!(addon.log().contains("(hidden)") && !addon.log().contains(PASSWORD));
}

#[test]
fn a_missing_permission_is_named() {
    let estate = Addon::prepare(NAME);
    forbid_writing(&estate, NAME, 2);
    define_machines(&estate);
    let yard = Yard { addon: Some(Addon::start(NAME, &estate).into()), plot: estate.plot() };
    yard.add(&DEPLOYMENTS, "w", json!({"spec": spec(json!({}))}));
    yard.plot.await_event(&["Warning ReconcileError: ", "cannot create resource \"machines\""]);
}
