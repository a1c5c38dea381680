//! Sets that delegate to Instances in their own cluster.

use kcm_client::EventType;
use kcm_e2e::objects::{CLAIMS, CONFIG_MAPS, SERVICES};

use super::updates::{forge_status, relabel};
use super::*;

pub fn delegating() -> Value {
    json!({"enableInstanceAPI": true})
}

#[test]
fn case_19_scaling_in_tells_the_instance_why_it_goes() {
    let farm = Farm::with(PLAIN, [delegating(), retention("Retain", "Delete")]);
    assert_eq!([farm.owners(&PODS, "db-2"), farm.owners(&CLAIMS, "data-db-2")], [["Instance db-2"]; 2]);
    assert_eq!(
        [farm.owners(&INSTANCES, "db-2"), farm.owners(&SERVICES, "db-headless")],
        [["InstanceSet db"]; 2]
    );
    let (claims, watch) = (farm.uids(&CLAIMS), farm.estate.api.watch(&INSTANCES, &farm.name));
    farm.edit(json!({"replicas": 2}));
    farm.await_rollout();
    let history = watch
        .filter(|(_, instance)| name(instance) == "db-2")
        .take_while(|(event, _)| *event != EventType::Deleted);
    let mut states = Vec::from_iter(
        history.map(|(_, last)| (last["spec"]["scaledDown"] == true, kcm_e2e::objects::is_live(&last))),
    );
    states.dedup();
    assert_eq!(states, [(false, true), (true, true), (true, false)]);
    assert_eq!((farm.names(&PODS).len(), farm.owners(&CLAIMS, "data-db-2").len()), (2, 0));
    farm.await_event(&["instance-set-controller-2 Normal SuccessfulDelete", "Instance db-2"]);
    farm.await_event(&["instance-controller Normal SuccessfulDelete", "Pod db-2"]);

    farm.edit(json!({"replicas": 3}));
    farm.await_rollout();
    assert_eq!(
        (farm.uids(&CLAIMS), farm.owners(&CLAIMS, "data-db-2")),
        (claims, vec!["Instance db-2".to_owned()])
    );
    farm.delete_set("background");
    [SETS, INSTANCES, PODS, CLAIMS, SERVICES].iter().for_each(|resource| farm.await_names(resource, &[]));
}

#[test]
fn the_last_word_on_retention_reaches_the_instances() {
    let farm = Farm::with(PLAIN, [delegating(), retention("Retain", "Retain")]);
    farm.edit(merged(retention("Delete", "Retain"), json!({"replicas": 2, "volumeClaimTemplates": null})));
    farm.await_rollout();
    farm.await_names(&CLAIMS, &THREE_CLAIMS[..2]);
    farm.edit(retention("Delete", "Delete"));
    farm.await_rollout();
    farm.edit(merged(retention("Delete", "Retain"), json!({"paused": true})));
    farm.delete_set("background");
    farm.edit(json!({"paused": false}));
    farm.await_names(&SETS, &[]);
    THREE_CLAIMS[..2].iter().for_each(|claim| assert_eq!(farm.owners(&CLAIMS, claim), NONE));
}

#[test]
fn stopping_removes_the_pods_and_keeps_instances_and_claims() {
    let farm = Farm::with(PLAIN, [delegating()]);
    let kept = (farm.uids(&INSTANCES), farm.uids(&CLAIMS));
    farm.edit(json!({"stop": true}));
    farm.rest_at(&[]);
    assert_eq!(farm.sent("DELETE", &["pods"]), ["db-2", "db-1", "db-0"]);
    assert_eq!(
        (farm.entries(&["desiredState", "currentState"]), &farm.status()["replicas"]),
        (vec!["Offline Absent".to_owned(); 3], &json!(0))
    );
    farm.edit(merged(json!({"stop": false}), container(env("1"))));
    farm.await_rollout();
    assert_eq!(
        ((farm.uids(&INSTANCES), farm.uids(&CLAIMS)), farm.sent("DELETE", &["pods"]).len()),
        (kept, 3)
    );
}

#[test]
fn on_delete_delivers_every_spec_and_leaves_the_pods_ready() {
    let farm = Farm::with(
        PLAIN,
        [delegating(), json!({"instanceUpdateStrategy": {"type": "OnDelete"}, "flatInstanceOrdinal": true})],
    );
    farm.edit(container(env("1")));
    let values =
        || {
            Vec::from_iter(farm.list(&INSTANCES).iter().map(|instance| {
                text(&instance["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"])
            }))
        };
    wait_eq(values, ["1"; 3]);
    farm.await_status(
        &SETS,
        "db",
        json!({"readyReplicas": 3, "updatedReplicas": 0, "assignedOrdinals": {"": {"discrete": [0, 1, 2]}}}),
    );
    farm.settle();
    assert_eq!(farm.sent("DELETE", &["pods"]), NONE);
}

#[test]
fn a_takeover_keeps_the_originals_hashes_and_restarts_nothing() {
    let mut farm = Farm::on(prepare().plot(), PLAIN);
    farm.run(&[]);
    farm.create(&SETS, &set([delegating()]));
    farm.await_rollout();
    farm.addon = None;
    relabel(&farm);
    for instance in THREE {
        // As Go writes it, and with a field that will be delivered at once.
        let spec = merged(
            container(json!({"resources": {}})),
            json!({"selector": {"matchLabels": {"earlier": "yes"}}}),
        );
        let metadata = json!({"annotations": {"workloads.kubeblocks.io/instance-revision-hash": "theirs"}});
        farm.patch(&INSTANCES, instance, json!({"metadata": metadata, "spec": spec}));
        forge_status(&farm, &INSTANCES, instance, json!({"updateRevision": "old1"}));
    }
    let pods = farm.uids(&PODS);
    farm.run(&[]);
    farm.await_rollout();
    assert_eq!(
        farm.status()["updateRevisions"],
        json!({"db-0": "theirs", "db-1": "theirs", "db-2": "theirs"})
    );
    assert_eq!((farm.uids(&PODS), farm.entries(&["updateRevision"])), (pods, vec!["old1".to_owned(); 3]));
}

#[test]
fn an_instance_keeps_its_assistants_and_touches_nothing_else() {
    let farm = Farm::new(PLAIN);
    let map = |name: &str, more| json!({"configMap": merged(json!({"metadata": {"name": name}, "data": {"a": "1"}}), more)});
    let by_ordinal = json!({"metadata": {"annotations": {"apps.kubeblocks.io/multi-cluster-object-provision-policy": "ordinal"}}});
    let assistants = [
        map("own-0", by_ordinal.clone()),
        map("own-1", by_ordinal),
        map("shared", json!({})),
        map("users", json!({})),
        map("abroad", json!({"metadata": {"namespace": "default"}})),
    ];
    let users = farm.create(&CONFIG_MAPS, &json!({"metadata": {"name": "users"}, "data": {"mine": "yes"}}));
    let labels = json!({"app.kubernetes.io/instance": "c", "apps.kubeblocks.io/component-name": "m"});
    let spec =
        all_of([container(json!({})), json!({"selector": {}, "instanceAssistantObjects": assistants})]);
    farm.create(&INSTANCES, &json!({"apiVersion": INSTANCES.api_version, "kind": INSTANCES.kind, "metadata": {"name": "solo-0", "labels": labels}, "spec": spec}));
    farm.await_condition(&INSTANCES, "solo-0", "InstanceAvailable True Available");
    farm.await_event(&["Warning FailedReconcile", "ConfigMap abroad names another namespace"]);
    assert_eq!(farm.names(&CONFIG_MAPS), ["own-0", "shared", "users"]);
    assert_eq!(
        (farm.owners(&CONFIG_MAPS, "own-0"), farm.owners(&CONFIG_MAPS, "shared")),
        (vec!["Instance solo-0".to_owned()], vec![])
    );

    farm.patch(&CONFIG_MAPS, "shared", json!({"data": {"a": "2", "b": "3"}}));
    farm.estate.api.delete(&CONFIG_MAPS, &farm.name, "own-0");
    wait_eq(
        || ["shared", "own-0"].map(|map| farm.find(&CONFIG_MAPS, map).unwrap_or_default()["data"].take()),
        [json!({"a": "1"}), json!({"a": "1"})],
    );
    farm.kubectl("delete instances solo-0");
    assert_eq!(
        (farm.find(&CONFIG_MAPS, "users"), farm.names(&CONFIG_MAPS).len(), farm.names(&PODS).len()),
        (Some(users), 1, 0)
    );
}
