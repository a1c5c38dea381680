//! StatefulSets and their claims.

use kcm_e2e::objects::{CLAIMS, PODS, is_ready, name};
use kcm_e2e::workloads::{REVISIONS, STATEFUL_SETS, app, claim_templates, merged};
use kcm_e2e::{LINGER, wait_eq, wait_until};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};

const DB: &str = "statefulset/db";

fn deploy(tag: &str, spec: Value) -> Plot {
    let plot = Estate::working().plot();
    plot.create(
        &STATEFUL_SETS,
        &app("db", tag, merged(json!({"replicas": 3, "serviceName": "peers"}), spec)),
    );
    plot
}

#[test]
fn pods_come_in_order_with_their_identity_and_go_in_reverse() {
    let plot = deploy("unready", json!({"volumeClaimTemplates": claim_templates()}));
    for count in 1..=3 {
        plot.running(count);
        plot.provoke_sync(&STATEFUL_SETS, "db");
        assert_eq!(plot.names(&PODS).len(), count);
        plot.make_ready(&plot.running(count)[count - 1]);
    }
    let (pod, revision) = (plot.find(&PODS, "db-1").unwrap(), plot.names(&REVISIONS).remove(0));
    let labels = json!({
        "app": "db",
        "apps.kubernetes.io/pod-index": "1",
        "controller-revision-hash": revision,
        "statefulset.kubernetes.io/pod-name": "db-1",
    });
    assert_eq!(pod["metadata"]["labels"], labels);
    assert_eq!([&pod["spec"]["hostname"], &pod["spec"]["subdomain"]], ["db-1", "peers"]);
    assert_eq!(
        pod["spec"]["volumes"][0],
        json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-db-1"}})
    );
    plot.await_status(
        &STATEFUL_SETS,
        "db",
        json!({"readyReplicas": 3, "currentReplicas": 3, "currentRevision": revision}),
    );
    plot.await_event(&["statefulset-controller Normal SuccessfulCreate: create Claim data-db-0 Pod db-0 in StatefulSet db success"]);
    plot.await_event(&["SuccessfulCreate: create Pod db-2 in StatefulSet db successful"]);

    plot.kubectl(&format!("annotate pod db-2 {LINGER}=yes"));
    plot.kubectl("scale statefulset/db --replicas=1");
    plot.running(2);
    plot.provoke_sync(&STATEFUL_SETS, "db");
    assert_eq!(plot.metadata(&PODS, "db-1", "deletionTimestamp"), Value::Null);
    plot.kubectl(&format!("annotate pod db-2 {LINGER}-"));
    plot.await_pods(&["db-0:unready"]);
    plot.kubectl("delete statefulset/db --cascade=foreground");
    plot.collect_garbage();
    assert_eq!(plot.names(&CLAIMS), ["data-db-0", "data-db-1", "data-db-2"]);
}

#[test]
fn parallel_pods_wait_for_nothing_and_count_from_the_start_ordinal() {
    let plot = deploy("unready", json!({"podManagementPolicy": "Parallel", "ordinals": {"start": 9}}));
    plot.await_pods(&["db-10:unready", "db-11:unready", "db-9:unready"]);
    plot.patch(&STATEFUL_SETS, "db", json!({"spec": {"ordinals": {"start": 10}}}));
    plot.await_pods(&["db-10:unready", "db-11:unready", "db-12:unready"]);

    let failed = plot.find(&PODS, "db-11").unwrap();
    plot.finish(&failed, 1);
    wait_until("a new pod", || {
        plot.find(&PODS, "db-11").is_some_and(|pod| pod["metadata"]["uid"] != failed["metadata"]["uid"])
    });
}

#[test]
fn an_update_goes_down_to_the_partition_one_pod_at_a_time() {
    let plot = deploy("1", json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}));
    plot.await_status(&STATEFUL_SETS, "db", json!({"readyReplicas": 3}));
    let mut pods = plot.film(&PODS);
    plot.set_image(DB, "2");
    plot.await_status(
        &STATEFUL_SETS,
        "db",
        json!({"readyReplicas": 3, "currentReplicas": 1, "updatedReplicas": 2}),
    );
    plot.kubectl("delete pod db-0");
    plot.await_pods(&["db-0:1", "db-1:2", "db-2:2"]);

    plot.patch(
        &STATEFUL_SETS,
        "db",
        json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}}),
    );
    plot.await_status(
        &STATEFUL_SETS,
        "db",
        json!({"readyReplicas": 3, "currentReplicas": 3, "updatedReplicas": 3}),
    );
    plot.kubectl("rollout undo statefulset/db");
    plot.await_pods(&["db-0:1", "db-1:1", "db-2:1"]);
    plot.await_rollout(DB);
    pods.replay(&plot, |pods| assert!(pods.into_iter().filter(|pod| is_ready(pod)).count() >= 2));
    assert!(
        plot.kubectl("rollout history statefulset/db")
            .split_whitespace()
            .skip(3)
            .eq(["2", "<none>", "3", "<none>"])
    );

    // Older servers keep the limit from changing.
    if kcm_e2e::server_is_at_least(33) {
        plot.patch(&STATEFUL_SETS, "db", json!({"spec": {"revisionHistoryLimit": 0}}));
        wait_eq(|| plot.names(&REVISIONS).len(), 1);
    }
}

#[test]
fn on_delete_updates_only_the_pods_that_are_deleted() {
    let plot = deploy("1", json!({"replicas": 2, "updateStrategy": {"type": "OnDelete"}}));
    plot.running(2);
    plot.set_image(DB, "2");
    plot.provoke_sync(&STATEFUL_SETS, "db");
    plot.kubectl("delete pod db-0");
    plot.await_pods(&["db-0:2", "db-1:1"]);
    plot.await_status(
        &STATEFUL_SETS,
        "db",
        json!({"readyReplicas": 2, "currentReplicas": 1, "updatedReplicas": 1}),
    );
}

#[test]
fn the_next_pod_waits_for_min_ready_seconds() {
    let plot = deploy("1", json!({"replicas": 2, "minReadySeconds": 3}));
    plot.await_status(&STATEFUL_SETS, "db", json!({"availableReplicas": 2}));
    let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let pods = plot.running(2);
    assert!(time(&pods[1]["metadata"]["creationTimestamp"]) - time(&pods[0]["status"]["startTime"]) >= 3);
}

#[test]
fn claims_go_only_as_the_retention_policy_says() {
    let policy = |when_scaled, when_deleted| json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled, "whenDeleted": when_deleted}});
    let plot =
        deploy("1", merged(policy("Delete", "Retain"), json!({"volumeClaimTemplates": claim_templates()})));
    let owners = || {
        Vec::from_iter(
            plot.list(&CLAIMS)
                .iter()
                .map(|claim| format!("{} {}", name(claim), claim["metadata"]["ownerReferences"][0]["name"])),
        )
    };
    plot.running(3);
    let kept = plot.metadata(&CLAIMS, "data-db-1", "uid");
    plot.kubectl("delete pod db-1");
    plot.running(3);
    plot.kubectl("scale statefulset/db --replicas=2");
    wait_eq(owners, ["data-db-0 null", "data-db-1 null"]);
    assert_eq!(plot.metadata(&CLAIMS, "data-db-1", "uid"), kept);

    for (when_deleted, owner) in [("Delete", "\"db\""), ("Retain", "null"), ("Delete", "\"db\"")] {
        plot.patch(&STATEFUL_SETS, "db", json!({"spec": policy("Retain", when_deleted)}));
        wait_eq(owners, [0, 1].map(|ordinal| format!("data-db-{ordinal} {owner}")));
    }
    plot.kubectl("delete statefulset/db");
    wait_eq(|| owners().len(), 0);
}

#[test]
fn without_a_partition_each_pod_is_replaced_once_even_if_it_goes_at_once() {
    let hasty = json!({"spec": {"terminationGracePeriodSeconds": 0, "schedulerName": "none"}});
    let plot = deploy(
        "1",
        json!({"replicas": 1, "podManagementPolicy": "Parallel", "updateStrategy": {"type": "RollingUpdate"}, "template": hasty}),
    );
    plot.await_status(&STATEFUL_SETS, "db", json!({"currentReplicas": 1}));
    plot.set_image(DB, "2");
    plot.await_pods(&["db-0:2?"]);
}

#[test]
fn a_claim_that_cannot_be_updated_keeps_no_other_pod_from_being_replaced() {
    let plot = deploy("1", json!({"replicas": 2, "volumeClaimTemplates": claim_templates()}));
    let (first, frozen) =
        (plot.running(2).remove(0), format!("{}/persistentvolumeclaims/data-db-1", plot.name));
    plot.estate.refuse(move |seen| seen.path.ends_with(&frozen));
    plot.patch(
        &STATEFUL_SETS,
        "db",
        json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}}}),
    );
    plot.await_event(&["Warning FailedUpdate: update Pod db-1"]);
    plot.kubectl("delete pod db-0");
    assert_ne!(plot.running(2)[0]["metadata"]["uid"], first["metadata"]["uid"]);
    plot.kubectl("delete statefulset/db");
}
