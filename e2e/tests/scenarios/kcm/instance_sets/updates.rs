//! Revisions, and the ways in which pods are changed.

use kcm_client::{Patch, Request};
use kcm_e2e::databases::ROLE;
use kcm_e2e::objects::SERVICE_ACCOUNTS;
use kcm_e2e::{Call, LINGER, Peer};

use super::*;

const REVISION: &str = "controller-revision-hash";

fn revisions(farm: &Farm) -> Vec<String> {
    farm.list(&PODS).iter().map(|pod| text(&pod["metadata"]["labels"][REVISION])).collect()
}

/// One agent, which answers for all pods.
struct Agent(Peer);

impl Agent {
    fn containers(&self, main: Value) -> Value {
        let port: u16 = self.0.url().rsplit(':').next().unwrap().parse().unwrap();
        containers(
            main,
            &[
                json!({"name": "kbagent", "image": "agent:1", "ports": [{"name": "http", "containerPort": port}]}),
            ],
        )
    }

    #[track_caller]
    fn expect(&self) -> (Value, Call) {
        let call = self.0.expect(&["POST /v1.0/action"]);
        (serde_json::from_slice(&call.body).unwrap(), call)
    }
}

fn action() -> Value {
    json!({"exec": {"command": ["true"]}})
}

#[test]
fn case_9_revisions_are_the_originals() {
    let restart = json!({"template": {"metadata": {"annotations": {"kubeblocks.io/restart": "1"}}}});
    for (part, expected) in [
        (json!({}), "bbdc444f4"),
        (restart, "5d5c5d67c8"),
        (container(json!({"args": ["a&&b"]})), "848fc9f86"),
        (json!({"enableInstanceAPI": true}), "56c85d7766"),
    ] {
        let farm = Farm::with(PLAIN, [json!({"replicas": 1}), part]);
        assert_eq!([revisions(&farm), farm.entries(&["updateRevision"])], [[expected]; 2]);
    }
}

/// Makes the pods look as if the original had made them with another hash. No add-on may be running.
pub fn relabel(farm: &Farm) {
    THREE.iter().for_each(|pod| farm.set_metadata(&PODS, pod, "labels", json!({REVISION: "old1"})));
}

pub fn forge_status(farm: &Farm, resource: &Resource, name: &str, mut status: Value) {
    status["observedGeneration"] = farm.metadata(resource, name, "generation");
    farm.estate.api.send(Request::patch(
        resource.object(&farm.name, name).join("status"),
        &Patch::Merge(json!({"status": status})),
    ));
}

#[test]
fn case_10_a_takeover_restarts_nothing_and_many_revisions_are_compressed() {
    let mut farm = Farm::on(prepare().plot(), PLAIN);
    farm.run(&[]);
    farm.create(&SETS, &set([]));
    farm.await_rollout();
    farm.addon = None;
    relabel(&farm);
    forge_status(
        &farm,
        &SETS,
        "db",
        json!({"updateRevisions": {"db-0": "old1", "db-1": "old1", "db-2": "old1"}}),
    );
    let (pods, (_, plan)) = (farm.uids(&PODS), farm.plan());
    assert!(plan.contains("kcm/revisions.v1") && plan.contains("Changes: 1."), "{plan}");

    farm.run(&["--max-plain-revision-count=3"]);
    farm.await_rollout();
    assert_eq!(farm.metadata(&SETS, "db", "annotations")["kcm/revisions.v1"], r#"{"bbdc444f4":{"":"old1"}}"#);
    farm.edit(json!({"replicas": 4}));
    farm.await_rollout();
    assert_eq!((&farm.uids(&PODS)[..3], revisions(&farm)), (&pods[..], vec!["old1".to_owned(); 4]));
    assert!(farm.status()["updateRevisions"]["zstd"].is_string());
    farm.edit(container(env("1")));
    farm.await_rollout();
    assert_eq!(farm.sent("DELETE", &["pods"]), ["db-3", "db-2", "db-1", "db-0"]);
    assert_eq!(farm.metadata(&SETS, "db", "annotations")["kcm/revisions.v1"], Value::Null);
}

#[test]
fn case_11_an_image_changes_in_place_unless_the_policy_says_otherwise() {
    let farm = Farm::new(Start::Never);
    farm.create(&SETS, &set([]));
    THREE.iter().for_each(|pod| farm.start_pod(pod));
    farm.await_rollout();
    let before = (farm.uids(&PODS), revisions(&farm));
    farm.edit(container(json!({"image": "pg:16"})));
    for (pod, expected) in
        [("db-2", ["pg:15", "pg:15", "pg:16"]), ("db-1", ["pg:15", "pg:16", "pg:16"]), ("db-0", ["pg:16"; 3])]
    {
        farm.settle();
        assert_eq!(THREE.map(|pod| farm.pod(pod)["spec"]["containers"][0]["image"].take()), expected);
        farm.start_pod(pod);
    }
    farm.await_rollout();
    assert_eq!((farm.uids(&PODS), revisions(&farm)), before);

    let farm = Farm::with(PLAIN, [json!({"podUpgradePolicy": "ReCreate"})]);
    let before = farm.uids(&PODS);
    farm.edit(container(json!({"image": "pg:16"})));
    farm.await_rollout();
    assert!(farm.uids(&PODS).iter().all(|uid| !before.contains(uid)));
}

#[test]
fn case_12_the_leader_goes_last_and_no_switchover_can_stop_the_round() {
    let (farm, agent) = (
        Farm::new(Start::AtOnce(|pod| Some(if pod == "db-1" { "leader" } else { "follower" }))),
        Agent(Peer::start()),
    );
    let switchover = merged(action(), json!({"timeoutSeconds": 1}));
    let mut db =
        set([quorum(), agent.containers(json!({})), json!({"lifecycleActions": {"switchover": switchover}})]);
    db["metadata"]["labels"] =
        json!({"app.kubernetes.io/instance": "c", "apps.kubeblocks.io/component-name": "m"});
    farm.create(&SETS, &db);
    farm.await_rollout();
    wait_eq(|| farm.entries(&["role"]), ["follower", "Leader", "follower"]);
    farm.edit(agent.containers(env("1")));

    let (first, _unanswered) = agent.expect();
    let (second, endless) = agent.expect();
    endless.reply(200, &json!({"message": "a".repeat(1 << 20)}));
    let (last, call) = agent.expect();
    call.reply(500, &json!({"error": "failed", "message": "no candidate"}));
    farm.await_rollout();
    assert_eq!(
        [&first, &second].map(|call| text(&call["parameters"]["KB_SWITCHOVER_CURRENT_NAME"])),
        ["db-2", "db-0"]
    );
    let host = format!("db-1.c-m-headless.{}.svc.cluster.local", farm.name);
    let parameters = json!({"KB_SWITCHOVER_CURRENT_NAME": "db-1", "KB_SWITCHOVER_ROLE": "leader", "KB_SWITCHOVER_CURRENT_FQDN": host});
    assert_eq!(last, json!({"action": "switchover", "parameters": parameters}));
    assert_eq!(farm.sent("DELETE", &["pods"]), ["db-2", "db-0", "db-1"]);
    for reason in [
        "db-2 without a switchover: the agent did not answer in time",
        "larger than 1 MiB",
        "failed: no candidate",
    ] {
        farm.await_event(&["Warning FailedSwitchover", reason]);
    }
}

#[test]
fn case_13_waves_follow_the_roles() {
    let role = |pod: &str| {
        Some(
            [("db-0", "leader"), ("db-5", "learner")]
                .iter()
                .find(|(name, _)| *name == pod)
                .map_or("follower", |own| own.1),
        )
    };
    for (budget, waves) in
        [(json!("100%"), &["5", "34", "12", "0"][..]), (Value::Null, &["5", "4", "3", "2", "1", "0"])]
    {
        let strategy = json!({"rollingUpdate": {"maxUnavailable": budget}});
        let spec = json!({"replicas": 6, "memberUpdateStrategy": "BestEffortParallel", "instanceUpdateStrategy": strategy});
        let farm = Farm::with(Start::AtOnce(role), [quorum(), spec]);
        farm.names(&PODS)
            .iter()
            .for_each(|pod| farm.set_metadata(&PODS, pod, "annotations", json!({LINGER: ""})));
        farm.edit(container(env("1")));
        for &wave in waves {
            let leaving = || {
                String::from_iter(
                    farm.list(&PODS)
                        .iter()
                        .filter(|pod| !kcm_e2e::objects::is_live(pod))
                        .map(|pod| &name(pod)[3..]),
                )
            };
            wait_eq(leaving, wave);
            farm.settle();
            assert_eq!(leaving(), wave);
            wave.chars().for_each(|ordinal| {
                farm.set_metadata(&PODS, &format!("db-{ordinal}"), "annotations", Value::Null)
            });
        }
        farm.await_rollout();
        assert_eq!(farm.metadata(&PODS, "db-0", "labels")[ROLE], "leader");
    }
}

#[test]
fn case_14_a_window_or_on_delete_holds_pods_back() {
    let farm = Farm::with(
        PLAIN,
        [json!({"replicas": 5, "instanceUpdateStrategy": {"rollingUpdate": {"replicas": "50%"}}})],
    );
    farm.edit(container(env("1")));
    farm.await_status(&SETS, "db", json!({"updatedReplicas": 3, "currentReplicas": 2, "readyReplicas": 5}));
    farm.settle();
    assert_eq!(farm.sent("DELETE", &["pods"]), ["db-4", "db-3", "db-2"]);
    assert_ne!(farm.status()["currentRevision"], farm.status()["updateRevision"]);

    let farm = Farm::with(PLAIN, [json!({"instanceUpdateStrategy": {"type": "OnDelete"}})]);
    farm.edit(container(env("1")));
    farm.estate.api.delete(&PODS, &farm.name, "db-1");
    wait_eq(|| farm.entries(&["upToDate", "ready"]), ["- true", "true true", "- true"]);
    farm.settle();
    assert_eq!(farm.sent("DELETE", &["pods"]), NONE);
}

#[test]
fn case_15_strict_in_place_refuses_to_recreate_and_resizes_where_it_may() {
    let (mut farm, cpu) =
        (Farm::on(prepare().plot(), PLAIN), |cpu| container(json!({"resources": {"limits": {"cpu": cpu}}})));
    farm.run(&[]);
    farm.create(&SETS, &set([cpu("1"), json!({"podUpdatePolicy": "StrictInPlace"})]));
    farm.await_rollout();
    let pods = farm.uids(&PODS);
    farm.edit(cpu("2"));
    farm.await_condition(&SETS, "db", "InstanceUpdateRestricted True InstanceUpdateRestricted");
    farm.await_event(&["Warning StrictInPlace", "db-2"]);

    farm.run(&["--in-place-pod-vertical-scaling"]);
    farm.await_rollout();
    assert_eq!(farm.sent("PATCH", &["pods"]), ["db-2/resize", "db-1/resize", "db-0/resize"]);
    assert_eq!(
        farm.pod("db-0")["spec"]["containers"][0]["resources"],
        json!({"limits": {"cpu": "2"}, "requests": {"cpu": "2"}})
    );
    let restriction =
        kcm_e2e::objects::condition_of(&farm.find(&SETS, "db").unwrap(), "InstanceUpdateRestricted");
    assert_eq!((farm.uids(&PODS), restriction), (pods, Value::Null));
}

#[test]
fn case_16_a_config_is_reloaded_or_restarts_its_pods() {
    let agent = Agent(Peer::start());
    let config = |hash, more| json!({"configs": [merged(json!({"name": "pg", "configHash": hash, "parameters": {"max-conn": "9"}}), more)]});
    let farm = Farm::with(PLAIN, [agent.containers(json!({})), config("a", json!({}))]);
    let hash_of = |pod| farm.metadata(&PODS, pod, "annotations")["config.kubeblocks.io/config-hash"].take();
    let pods = farm.uids(&PODS);
    farm.edit(config("b", json!({"reconfigure": action()})));
    for (pod, errors) in
        [("db-2", &["preconditionFailed", "busy", ""][..]), ("db-1", &["notDefined"]), ("db-0", &[""])]
    {
        for error in errors {
            let (body, call) = agent.expect();
            assert_eq!(
                body,
                json!({"action": "reconfigure", "parameters": {"MAX_CONN": "9", "max-conn": "9"}})
            );
            assert_eq!(hash_of(pod), r#"{"pg":"a"}"#);
            call.reply(200, &json!({"error": error}));
        }
        wait_eq(|| hash_of(pod), r#"{"pg":"b"}"#);
    }
    farm.await_rollout();
    farm.await_event(&["Warning FailedReconcile", "cannot reconfigure pg of db-2: busy"]);
    assert_eq!(
        (farm.uids(&PODS), &farm.entries(&["configs"])[0]),
        (pods, &r#"[{"configHash":"b","name":"pg"}]"#.to_owned())
    );

    let restart = json!({"restart": true, "reconfigure": action(), "reconfigureActionName": "own", "reconfigureArgs": [["-x"]]});
    farm.edit(merged(config("c", restart), json!({"lifecycleActions": {"templateVars": {"max-conn": "7"}}})));
    for _ in THREE {
        let (body, call) = agent.expect();
        assert_eq!(
            body,
            json!({"action": "udf-own", "parameters": {"MAX_CONN": "7", "max-conn": "7"}, "arguments": [["-x"]]})
        );
        call.reply(200, &json!({}));
    }
    farm.await_rollout();
    assert_eq!(farm.sent("DELETE", &["pods"]), ["db-2", "db-1", "db-0"]);
}

#[test]
fn a_member_that_is_down_does_not_block_its_own_fix() {
    for is_delegating in [false, true] {
        let farm = Farm::with(PLAIN, [json!({"enableInstanceAPI": is_delegating})]);
        farm.edit(container(merged(env("1"), json!({"image": "pg:unready"}))));
        wait_eq(|| farm.entries(&["upToDate", "ready"]), ["- true", "- true", "true -"]);
        farm.settle();
        assert_eq!(farm.sent("DELETE", &["pods"]), ["db-2"]);
        farm.edit(container(env("2")));
        farm.await_rollout();
    }
}

#[test]
fn a_template_that_the_server_would_refuse_costs_no_pod() {
    let farm = Farm::with(PLAIN, []);
    let pods = farm.uids(&PODS);
    farm.edit(container(json!({"volumeMounts": [{"name": "missing", "mountPath": "/a"}]})));
    farm.await_event(&["Warning FailedReconcile", "db-2 stays, since its successor would be refused"]);
    farm.edit(merged(container(json!({})), json!({"template": {"spec": {"serviceAccountName": "nobody"}}})));
    farm.await_event(&["Warning FailedReconcile", "db-2 stays", "nobody"]);
    farm.await_status(&SETS, "db", json!({"updatedReplicas": 0, "readyReplicas": 3}));
    assert_eq!(farm.uids(&PODS), pods);
}

#[test]
fn an_edit_in_place_keeps_the_order_of_containers_and_adds_tolerations() {
    let side = |image| [json!({"name": "b", "image": "b:1"}), json!({"name": "a", "image": image})];
    let farm = Farm::with(PLAIN, [containers(json!({}), &side("a:1")), json!({"replicas": 1})]);
    let tolerations = json!({"template": {"spec": {"tolerations": [{"key": "slow", "operator": "Exists"}]}}});
    farm.edit(merged(containers(json!({}), &side("a:2")), tolerations));
    farm.await_rollout();
    let spec = farm.pod("db-0")["spec"].take();
    let each = |list: &str, field: &str| {
        Vec::from_iter(spec[list].as_array().unwrap().iter().map(|entry| text(&entry[field])))
    };
    assert_eq!(each("containers", "image"), ["pg:15", "b:1", "a:2"]);
    assert_eq!(
        each("tolerations", "key"),
        ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "slow"]
    );
}

#[test]
fn a_proposed_account_restarts_nothing_and_is_in_use_once_all_have_it() {
    let farm = Farm::with(PLAIN, [json!({"replicas": 2})]);
    farm.create(&SERVICE_ACCOUNTS, &json!({"metadata": {"name": "next"}}));
    farm.annotate("workloads.kubeblocks.io/proposed-service-account-name", "next".into());
    for (pod, in_use) in [("db-0", Value::Null), ("db-1", json!("next"))] {
        farm.settle();
        farm.estate.api.delete(&PODS, &farm.name, pod);
        farm.start_pod(pod);
        farm.await_rollout();
        assert_eq!(farm.pod(pod)["spec"]["serviceAccountName"], "next");
        assert_eq!(
            farm.metadata(&PODS, pod, "labels")[REVISION],
            farm.status()["deferredUpdatedRevisions"][pod]
        );
        assert_eq!(
            farm.metadata(&SETS, "db", "annotations")["workloads.kubeblocks.io/service-account-in-use"],
            in_use
        );
    }
    assert_eq!(farm.sent("DELETE", &["pods"]), NONE);
}
