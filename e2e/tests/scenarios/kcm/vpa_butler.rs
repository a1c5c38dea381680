//! The VPA butler. Each scenario's workloads select its own nodes.

use std::sync::{Arc, Weak};

use kcm_client::Resource;
use kcm_e2e::objects::{NODES, text};
use kcm_e2e::workloads::{DAEMON_SETS, DEPLOYMENTS, STATEFUL_SETS, app, merged};
use kcm_e2e::{Program, User, wait_eq, wait_for, wait_until};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::addon::{Addon, define, forbid_writing, writes};
use crate::estate::{Estate, Plot, share};
use crate::scene::EMPTY_PLAN;

const NAME: &str = "vpa-butler";
const VPAS: Resource =
    Resource::new("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "verticalpodautoscalers");
const WEB: &str = "web-deployment";

struct House {
    butler: Arc<Addon>,
    plot: Plot,
}

fn define_vpas(estate: &Estate) {
    define(estate, "verticalpodautoscalers.yaml");
    estate.api.await_served(&VPAS);
}

fn vpa(name: &str, api_version: &str, kind: &str, target: &str) -> Value {
    let spec = json!({"targetRef": {"apiVersion": api_version, "kind": kind, "name": target}});
    json!({"apiVersion": VPAS.api_version, "kind": VPAS.kind, "metadata": {"name": name}, "spec": spec})
}

fn served(vpa: Value) -> Value {
    merged(vpa, json!({"metadata": {"annotations": {"managedBy": "vpa_butler"}}}))
}

impl House {
    fn new() -> Self {
        static SHARED: Mutex<Weak<Addon>> = Mutex::new(Weak::new());
        Self::of(share(&SHARED, || Self::start().into()))
    }

    fn start() -> Addon {
        let estate = Addon::prepare(NAME);
        define_vpas(&estate);
        Addon::start(NAME, &estate)
    }

    fn of(butler: Arc<Addon>) -> Self {
        Self { plot: butler.estate.plot(), butler }
    }

    fn add(&self, resource: &Resource, name: &str, containers: &[&str], metadata: Value) -> Value {
        let containers = Vec::from_iter(containers.iter().map(|name| json!({"name": name, "image": "a"})));
        let spec = json!({"template": {"spec": {"containers": containers, "nodeSelector": {"plot": self.plot.name}}}});
        self.plot.create(resource, &merged(app(name, "1", spec), json!({"metadata": metadata})))
    }

    fn add_web(&self) -> Value {
        self.add(&DEPLOYMENTS, "web", &["app"], json!({}))
    }

    /// One patch gives the node its label and `changes`, and lifts the server's taint.
    fn add_node(&self, suffix: &str, [cpu, memory]: [&str; 2], changes: Value) {
        let (api, name) = (&self.plot.estate.api, format!("{}-{suffix}", self.plot.name));
        let status = json!({"allocatable": {"cpu": cpu, "memory": memory}});
        api.create(&NODES, "", &json!({"metadata": {"name": name}, "status": status}));
        let open = json!({"metadata": {"labels": {"plot": self.plot.name}}, "spec": {"taints": []}});
        api.patch(&NODES, "", &name, merged(open, changes));
    }

    fn annotate(&self, workload: &str, annotation: &str) {
        self.plot.kubectl(&format!("annotate --overwrite {workload} vpa-butler.cloud.sap/{annotation}"));
    }

    fn spec(&self, name: &str) -> Value {
        self.plot.find(&VPAS, name).unwrap_or_default()["spec"].clone()
    }

    /// For each policy, its container and then these fields.
    fn policies(&self, name: &str, fields: &[&str]) -> Vec<String> {
        let show = |policy: &Value| {
            let fields = ["/containerName"].iter().chain(fields);
            Vec::from_iter(fields.filter_map(|field| policy.pointer(field)).map(text)).join(" ")
        };
        self.spec(name)["resourcePolicy"]["containerPolicies"]
            .as_array()
            .into_iter()
            .flatten()
            .map(show)
            .collect()
    }

    #[track_caller]
    fn await_ceilings(&self, name: &str, expected: &[&str]) {
        wait_eq(|| self.policies(name, &["/maxAllowed/cpu", "/maxAllowed/memory"]), expected);
    }

    #[track_caller]
    fn await_vpas(&self, expected: &[&str]) {
        wait_eq(|| self.plot.names(&VPAS), expected);
    }

    /// Returns when the butler has seen all earlier changes to Deployments and VPAs, and has started on them.
    fn drain(&self) {
        let other = Self::of(self.butler.clone());
        other.add_web();
        other.await_vpas(&[WEB]);
        other.plot.create(&VPAS, &vpa("own", "apps/v1", "Deployment", "web"));
        other.await_vpas(&["own"]);
    }
}

#[test]
fn each_kind_gets_a_complete_vpa_with_one_write() {
    let house = House::new();
    let kinds = [(DAEMON_SETS, "web-daemonset"), (DEPLOYMENTS, WEB), (STATEFUL_SETS, "web-statefulset")];
    for (resource, name) in &kinds {
        let workload = house.add(resource, "web", &["app"], json!({}));
        let vpa = wait_for("the VPA", || house.plot.find(&VPAS, name));
        let target = json!({"apiVersion": "apps/v1", "kind": resource.kind, "name": "web"});
        let policy = json!({
            "containerName": "*",
            "controlledResources": ["cpu", "memory"],
            "controlledValues": "RequestsOnly",
            "minAllowed": {"cpu": "50m", "memory": "48Mi"},
        });
        assert_eq!(
            vpa["spec"],
            json!({"targetRef": target, "updatePolicy": {"updateMode": "Off"}, "resourcePolicy": {"containerPolicies": [policy]}})
        );
        assert_eq!(
            vpa["metadata"]["ownerReferences"],
            json!([merged(target, json!({"uid": workload["metadata"]["uid"]}))])
        );
        assert_eq!(vpa["metadata"]["annotations"]["managedBy"], "vpa_butler");
    }
    house.drain();
    assert_eq!(writes(&house.plot), ["POST verticalpodautoscalers"; 3]);
}

#[test]
fn annotations_and_replicas_are_followed_at_once() {
    let house = House::new();
    let reaches = |name, expected: Value| wait_eq(|| house.spec(name)["updatePolicy"].clone(), expected);
    house.add_web();
    house.add(&DAEMON_SETS, "web", &["app"], json!({}));
    house.annotate("deployment/web daemonset/web", "update-mode=Recreate");
    reaches(WEB, json!({"updateMode": "Recreate", "minReplicas": 1}));
    reaches("web-daemonset", json!({"updateMode": "Recreate"}));
    house.plot.kubectl("scale deployment/web --replicas=2");
    reaches(WEB, json!({"updateMode": "Recreate"}));
    house.annotate("deployment/web", "update-mode=recreate");
    reaches(WEB, json!({"updateMode": "Off"}));
    house.annotate("deployment/web", "controlled-values=RequestsAndLimits");
    wait_eq(|| house.policies(WEB, &["/controlledValues"]), ["* RequestsAndLimits"]);
}

#[test]
fn a_custom_vpa_displaces_ours_and_is_never_touched() {
    for (name, api_version, comes_first) in
        [("own", "apps/v1", true), ("own", "v1", false), (WEB, "v1", true)]
    {
        let house = House::new();
        if !comes_first {
            house.add_web();
            house.await_vpas(&[WEB]);
        }
        let custom = house.plot.create(&VPAS, &vpa(name, api_version, "Deployment", "web"));
        house.drain();
        if comes_first {
            house.add_web();
        }
        house.drain();
        wait_eq(|| house.plot.list(&VPAS), [custom]);
        assert_eq!(writes(&house.plot).len(), if comes_first { 0 } else { 2 });
        house.plot.estate.api.delete(&VPAS, &house.plot.name, name);
        wait_eq(|| house.plot.metadata(&VPAS, WEB, "annotations")["managedBy"].clone(), "vpa_butler");
    }
}

#[test]
fn a_custom_vpa_on_an_owner_displaces_ours() {
    let house = House::new();
    let owner = json!({"apiVersion": "apps/v1", "kind": "DeploymentOwner", "name": "o", "uid": "1"});
    house.add(&DEPLOYMENTS, "web", &["app"], json!({"ownerReferences": [owner]}));
    house.await_vpas(&[WEB]);
    house.plot.create(&VPAS, &vpa("own", "apps/v1", "DeploymentOwner", "o"));
    house.await_vpas(&["own"]);
    house.plot.estate.api.delete(&VPAS, &house.plot.name, "own");
    house.await_vpas(&[WEB]);
}

#[test]
fn a_vpa_that_a_user_takes_over_survives_a_stale_cache() {
    let house = House::of(House::start().into());
    house.add_web();
    house.await_vpas(&[WEB]);
    house.drain();
    house.plot.estate.proxy.watches("verticalpodautoscalers").hold();
    house.plot.set_metadata(&VPAS, WEB, "annotations", json!({"managedBy": null}));
    let custom = house.plot.list(&VPAS);
    let refused = |method: &'static str| {
        wait_until("a conflict", || {
            !house.plot.estate.proxy.seen(|seen| seen.method == method && seen.code() == Some(409)).is_empty()
        })
    };
    house.annotate("deployment/web", "update-mode=Auto");
    refused("PATCH");
    house.plot.estate.api.delete(&DEPLOYMENTS, &house.plot.name, "web");
    refused("DELETE");
    assert_eq!(house.plot.list(&VPAS), custom);
}

#[test]
fn leftovers_go_and_the_rightly_named_vpa_stays() {
    let house = House::new();
    house.add_web();
    house.await_vpas(&[WEB]);
    let uid = house.plot.metadata(&VPAS, WEB, "uid");
    house.plot.create(&VPAS, &served(vpa("gone-deployment", "apps/v1", "Deployment", "gone")));
    house.plot.create(&VPAS, &served(vpa("web", "apps/v1", "Deployment", "web")));
    house.plot.create(&VPAS, &served(vpa("job", "batch/v1", "Job", "job")));
    house.plot.create(&VPAS, &served(vpa("aimless", "", "", "")));
    house.plot.await_event(&["Warning UnknownTarget: "]);
    house.await_vpas(&["job", WEB]);
    assert_eq!(house.plot.metadata(&VPAS, WEB, "uid"), uid);
}

#[test]
fn a_cut_name_stays_with_the_first_workload() {
    let (house, stem) = (House::new(), "a".repeat(53));
    let name = format!("{}-deployment", &stem[..43]);
    house.add(&DEPLOYMENTS, &format!("{stem}1"), &["app"], json!({}));
    house.await_vpas(&[&name]);
    house.add(&DEPLOYMENTS, &format!("{stem}2"), &["app"], json!({}));
    house.plot.await_event(&["Warning VPANameTaken: "]);
    assert_eq!(house.spec(&name)["targetRef"]["name"], format!("{stem}1"));
}

#[test]
fn ceilings_follow_the_viable_nodes_and_the_main_container() {
    let house = House::new();
    let taint = |effect| json!({"spec": {"taints": [{"key": "a", "effect": effect}]}});
    house.add_node("cordoned", ["16", "200Gi"], json!({"spec": {"unschedulable": true}}));
    house.add_node("tainted", ["16", "200Gi"], taint("NoExecute"));
    house.add_node("elsewhere", ["16", "200Gi"], json!({"metadata": {"labels": {"plot": "other"}}}));
    house.add_node("viable", ["8", "100Gi"], taint("PreferNoSchedule"));
    house.add(&DEPLOYMENTS, "web", &["app", "b", "c"], json!({}));
    house.annotate("deployment/web", "main-container=app");
    house.await_ceilings(WEB, &["app 4320m 54Gi", "* 720m 9Gi"]);
    house.annotate("deployment/web", "main-container=typo");
    house.await_ceilings(WEB, &["* 1920m 24Gi"]);
    house.plot.await_event(&["Warning UnknownMainContainer: ", "typo"]);

    house.plot.kubectl(&format!("cordon {}-viable", house.plot.name));
    house.annotate("deployment/web", "controlled-values=RequestsAndLimits");
    wait_eq(|| house.policies(WEB, &["/controlledValues", "/maxAllowed/cpu"]), ["* RequestsAndLimits 1920m"]);
}

#[test]
fn three_passes_notice_new_nodes_and_write_nothing_else() {
    let settled = House::new();
    settled.add_node("a", ["8", "100Gi"], json!({}));
    settled.add_node("b", ["16", "100Gi"], json!({}));
    settled.add_web();
    settled.await_ceilings(WEB, &["* 5760m 72Gi"]);
    let witnesses = [(); 4].map(|()| {
        let witness = House::of(settled.butler.clone());
        witness.add_web();
        witness.await_ceilings(WEB, &["*"]);
        witness
    });
    settled.drain();
    let before = writes(&settled.plot);
    // A key is synced once more soon after a write. That may serve the youngest; each of the others takes a pass.
    for witness in witnesses.iter().rev() {
        witness.add_node("a", ["8", "32Gi"], json!({}));
        witness.await_ceilings(WEB, &["* 5760m 24739011624"]);
        settled.drain();
    }
    assert_eq!(writes(&settled.plot), before);
}

#[test]
fn gauges_come_and_go_with_a_custom_vpa() {
    let house = House::new();
    let recommended = json!({"containerName": "the-container", "target": {}, "uncappedTarget": {"cpu": "500m", "memory": "3Gi"}});
    let more = json!({
        "spec": {"resourcePolicy": {"containerPolicies": [{"containerName": "*", "maxAllowed": {"cpu": 1, "memory": "1Gi"}}]}},
        "status": {"recommendation": {"containerRecommendations": [recommended]}},
    });
    house.plot.create(&VPAS, &merged(vpa("own", "apps/v1", "Deployment", "absent"), more));
    let own = format!(r#",namespace="{}""#, house.plot.name);
    let series = || {
        let all = house.butler.fetch("/metrics").1;
        let lines = all.lines().filter(|line| line.contains(&own));
        Vec::from_iter(
            lines.map(|line| line.replace(&own, "").replace(r#",verticalpodautoscaler="own""#, "")),
        )
    };
    let expected = [
        r#"max_allowed{container="*",resource="cpu",unit="core"} 1"#,
        r#"max_allowed{container="*",resource="memory",unit="byte"} 1073741824"#,
        r#"recommendation_excess{container="the-container",resource="cpu",unit="core"} -0.5"#,
        r#"recommendation_excess{container="the-container",resource="memory",unit="byte"} 2147483648"#,
    ];
    wait_eq(series, expected.map(|line| format!("vpa_butler_vpa_container_{line}")));
    house.plot.estate.api.delete(&VPAS, &house.plot.name, "own");
    wait_eq(series, [""; 0]);
    assert_eq!(writes(&house.plot), [""; 0]);
}

#[test]
fn without_service_accounts_it_waits_for_its_definition_and_takes_its_flags() {
    let flags =
        ["--capacity-percent=90", "--default-vpa-update-mode=Initial", "--default-min-allowed-cpu=0.1"];
    let house = House::of(Addon::start_as_user(NAME, &Addon::prepare(NAME), &flags).into());
    house.add_node("a", ["1", "2000"], json!({}));
    house.add_node("b", ["4", "500"], json!({}));
    house.add_web();
    house.add(&DAEMON_SETS, "web", &["app"], json!({}));
    wait_until(
        "the cause",
        || matches!(house.butler.fetch("/readyz"), (500, body) if body.contains("verticalpodautoscalers")),
    );

    define_vpas(&house.plot.estate);
    house.await_ceilings(WEB, &["* 900m 1800"]);
    house.await_ceilings("web-daemonset", &["* 3600m 450"]);
    assert_eq!(house.policies(WEB, &["/minAllowed/cpu"]), ["* 100m"]);
    assert_eq!(house.spec(WEB)["updatePolicy"]["updateMode"], "Initial");
    wait_eq(|| house.butler.fetch("/readyz").0, 200);

    let planner = house.plot.estate.plane.kubeconfig(User::Planner);
    let plan = |flags: &[&str]| Program::plan(&planner, &[&["--controllers", NAME], flags].concat());
    assert_eq!(plan(&flags), (Some(0), EMPTY_PLAN.to_owned()));
    let (status, printed) = plan(&[]);
    assert!(status == Some(1) && printed.contains("720m"), "{printed}");
}

#[test]
fn a_missing_permission_is_named() {
    let estate = Addon::prepare(NAME);
    forbid_writing(&estate, NAME, 2);
    define_vpas(&estate);
    let house = House::of(Addon::start(NAME, &estate).into());
    house.add_web();
    house
        .plot
        .await_event(&["Warning FailedServeVPA: ", "cannot create resource \"verticalpodautoscalers\""]);
}
