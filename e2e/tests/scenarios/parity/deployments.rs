//! Deployments, driven by kubectl.

use kcm_e2e::objects::{PODS, QUOTAS, condition_of, is_ready, name, text};
use kcm_e2e::workloads::{DEPLOYMENTS, REPLICA_SETS, app};
use kcm_e2e::{LINGER, wait_eq, wait_until};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};
use crate::works::tag;

const WEB: &str = "deployment/web";

fn deploy(spec: Value) -> Plot {
    let plot = Estate::working().plot();
    plot.create(&DEPLOYMENTS, &app("web", "1", spec));
    plot.await_rollout(WEB);
    plot
}

/// Each as `revision:tag=replicas`.
fn sets(plot: &Plot) -> Vec<String> {
    let show = |set: &Value| {
        let revision = text(&set["metadata"]["annotations"]["deployment.kubernetes.io/revision"]);
        format!("{revision}:{}={}", tag(&set["spec"]["template"]), set["spec"]["replicas"])
    };
    let mut sets = Vec::from_iter(plot.list(&REPLICA_SETS).iter().map(show));
    sets.sort();
    sets
}

#[test]
fn a_rolling_update_keeps_within_its_bounds() {
    let plot = deploy(
        json!({"replicas": 6, "strategy": {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}}),
    );
    let (mut pods, mut sizes) = (plot.film(&PODS), plot.film(&REPLICA_SETS));
    plot.set_image(WEB, "2");
    plot.await_rollout(WEB);
    pods.replay(&plot, |pods| assert!(pods.into_iter().filter(|pod| is_ready(pod)).count() >= 5));
    let mut most = 0;
    sizes.replay(&plot, |sets| {
        most = most.max(sets.iter().filter_map(|set| set["spec"]["replicas"].as_u64()).sum())
    });
    assert_eq!((most, sets(&plot)), (8, vec!["1:1=0".to_owned(), "2:2=6".to_owned()]));

    let new = plot.list(&REPLICA_SETS).into_iter().find(|set| set["spec"]["replicas"] == 6).unwrap();
    assert_eq!(
        name(&new),
        format!("web-{}", text(&plot.running(6)[0]["metadata"]["labels"]["pod-template-hash"]))
    );
    let annotations = json!({
        "deployment.kubernetes.io/desired-replicas": "6",
        "deployment.kubernetes.io/max-replicas": "8",
        "deployment.kubernetes.io/revision": "2",
    });
    assert_eq!(new["metadata"]["annotations"], annotations);
    plot.await_status(
        &DEPLOYMENTS,
        "web",
        json!({"replicas": 6, "updatedReplicas": 6, "readyReplicas": 6, "unavailableReplicas": 0}),
    );
    plot.await_condition(
        &DEPLOYMENTS,
        "web",
        "Available True MinimumReplicasAvailable: Deployment has minimum availability.",
    );
    let progressed = format!(
        "Progressing True NewReplicaSetAvailable: ReplicaSet {:?} has successfully progressed.",
        name(&new)
    );
    plot.await_condition(&DEPLOYMENTS, "web", &progressed);
    plot.await_event(&[&format!(
        "deployment-controller Normal ScalingReplicaSet: Scaled up replica set {} from 0 to 2",
        name(&new)
    )]);
}

#[test]
fn recreate_waits_until_the_old_pods_have_ended() {
    let plot = deploy(json!({"replicas": 2, "strategy": {"type": "Recreate"}}));
    let slow = name(&plot.running(2)[0]).to_owned();
    plot.kubectl(&format!("annotate pod {slow} {LINGER}=yes"));
    plot.set_image(WEB, "2");
    wait_eq(|| plot.names(&PODS), [slow.as_str()]);
    plot.provoke_sync(&DEPLOYMENTS, "web");
    assert_eq!(sets(&plot), ["1:1=0"]);
    plot.kubectl(&format!("annotate pod {slow} {LINGER}-"));
    plot.await_rollout(WEB);
    assert_eq!(sets(&plot), ["1:1=0", "2:2=2"]);
}

#[test]
fn a_stalled_rollout_times_out_scales_in_proportion_and_can_be_undone() {
    let plot =
        deploy(json!({"replicas": 10, "strategy": {"rollingUpdate": {"maxSurge": 3, "maxUnavailable": 2}}}));
    plot.set_image(WEB, "unready");
    plot.await_status(
        &DEPLOYMENTS,
        "web",
        json!({"replicas": 13, "updatedReplicas": 5, "availableReplicas": 8, "unavailableReplicas": 5}),
    );
    plot.patch(&DEPLOYMENTS, "web", json!({"spec": {"progressDeadlineSeconds": 2}}));
    plot.await_condition(
        &DEPLOYMENTS,
        "web",
        "Progressing False ProgressDeadlineExceeded: ReplicaSet \"web-",
    );
    plot.patch(&DEPLOYMENTS, "web", json!({"spec": {"progressDeadlineSeconds": 600, "replicas": 15}}));
    wait_eq(|| sets(&plot), ["1:1=11", "2:unready=7"]);
    plot.await_condition(&DEPLOYMENTS, "web", "Available False MinimumReplicasUnavailable");

    plot.kubectl("rollout undo deployment/web");
    wait_eq(|| sets(&plot), ["2:unready=0", "3:1=15"]);
    plot.await_status(&DEPLOYMENTS, "web", json!({"replicas": 15, "availableReplicas": 15}));
}

#[test]
fn a_paused_one_scales_and_prunes_but_does_not_roll() {
    let plot = deploy(json!({"replicas": 1}));
    plot.set_image(WEB, "2");
    plot.await_rollout(WEB);
    plot.kubectl("rollout pause deployment/web");
    plot.set_image(WEB, "3");
    plot.patch(&DEPLOYMENTS, "web", json!({"spec": {"replicas": 3, "revisionHistoryLimit": 1}}));
    plot.await_condition(&DEPLOYMENTS, "web", "Progressing Unknown DeploymentPaused: Deployment is paused");
    wait_eq(|| sets(&plot), ["2:2=3"]);
    plot.kubectl("rollout resume deployment/web");
    plot.await_rollout(WEB);
    assert_eq!(sets(&plot), ["2:2=0", "3:3=3"]);
}

#[test]
fn history_undo_and_restart_number_the_revisions() {
    let plot = deploy(json!({"replicas": 1, "revisionHistoryLimit": 2}));
    plot.kubectl("annotate deployment/web kubernetes.io/change-cause=first");
    plot.provoke_sync(&DEPLOYMENTS, "web");
    let roll = |line: &str, expected: &[&str]| {
        plot.kubectl(line);
        wait_eq(|| sets(&plot), expected);
        plot.await_rollout(WEB);
    };
    roll("set image deployment/web app=example.com/app:2", &["1:1=0", "2:2=1"]);
    roll("set image deployment/web app=example.com/app:3", &["1:1=0", "2:2=0", "3:3=1"]);
    roll("rollout undo deployment/web --to-revision=1", &["2:2=0", "3:3=0", "4:1=1"]);
    roll("rollout restart deployment/web", &["3:3=0", "4:1=0", "5:1=1"]);
    let history = plot.kubectl("rollout history deployment/web");
    assert_eq!(
        history.split_whitespace().skip(3).collect::<Vec<_>>(),
        ["3", "first", "4", "first", "5", "first"]
    );
    let earlier = plot.list(&REPLICA_SETS).into_iter().filter_map(|set| {
        set["metadata"]["annotations"].get("deployment.kubernetes.io/revision-history").cloned()
    });
    assert_eq!(Vec::from_iter(earlier), ["1"]);
}

#[test]
fn orphaned_sets_are_adopted_and_a_taken_name_counts_as_a_collision() {
    let plot = deploy(json!({"replicas": 1}));
    let (set, pods) = (plot.names(&REPLICA_SETS).remove(0), plot.names(&PODS));
    plot.kubectl("delete deployment/web --cascade=orphan");
    plot.create(&DEPLOYMENTS, &app("web", "1", json!({"replicas": 1})));
    plot.await_rollout(WEB);
    assert_eq!((sets(&plot), plot.names(&PODS)), (vec!["1:1=1".to_owned()], pods));

    plot.kubectl(&format!("label replicaset {set} app=other --overwrite"));
    plot.await_status(&DEPLOYMENTS, "web", json!({"collisionCount": 1, "availableReplicas": 1}));
    wait_eq(|| sets(&plot), ["1:1=1", "1:1=1"]);
    assert_eq!(plot.metadata(&REPLICA_SETS, &set, "ownerReferences"), Value::Null);
}

#[test]
fn refused_pods_show_as_a_replica_failure() {
    let plot = deploy(json!({"replicas": 1}));
    plot.kubectl("create quota few --hard=pods=1");
    wait_until("the quota", || plot.find(&QUOTAS, "few").unwrap()["status"]["used"]["pods"] == "1");
    plot.kubectl("scale deployment/web --replicas=2");
    plot.await_condition(&DEPLOYMENTS, "web", "ReplicaFailure True FailedCreate: pods \"web-");
    plot.kubectl("scale deployment/web --replicas=1");
    wait_eq(|| condition_of(&plot.find(&DEPLOYMENTS, "web").unwrap(), "ReplicaFailure"), Value::Null);
}

#[test]
fn an_empty_one_is_complete_with_its_first_set() {
    let plot = deploy(json!({"replicas": 0}));
    plot.await_condition(&DEPLOYMENTS, "web", "Progressing True NewReplicaSetAvailable: ReplicaSet \"web-");
}
