//! Names, claims and the order in which members come and go.

use kcm_client::{Patch, Request};
use kcm_e2e::LINGER;
use kcm_e2e::objects::{CLAIMS, CONFIG_MAPS, SERVICES, STORAGE_CLASSES, ago};
use kcm_e2e::wait_until;

use super::*;
use crate::estate::HOLD;

#[test]
fn case_1_pods_come_one_by_one_with_their_claims_and_metadata() {
    let farm = Farm::new(Start::Never);
    let mut db = set([container(json!({"ports": [{"containerPort": 5432}]}))]);
    db["metadata"]["annotations"] = json!({"example.com/zone.headless.its": "a"});
    farm.create(&SETS, &db);
    farm.rest_at(&["db-0"]);
    assert_eq!(
        (farm.names(&CLAIMS), farm.names(&SERVICES)),
        (vec!["data-db-0".into()], vec!["db-headless".into()])
    );
    farm.await_condition(&SETS, "db", r#"InstanceReady False NotReady: ["db-0"]"#);
    farm.start_pod("db-0");
    farm.rest_at(&["db-0", "db-1"]);
    ["db-1", "db-2"].into_iter().for_each(|pod| farm.start_pod(pod));
    farm.await_rollout();

    let base = json!({
        "app.kubernetes.io/managed-by": "kubeblocks",
        "workloads.kubeblocks.io/managed-by": "InstanceSet",
        "workloads.kubeblocks.io/instance": "db",
    });
    let member = merged(base.clone(), json!({"app": "db", "apps.kubeblocks.io/pod-name": "db-1"}));
    let (pod, status) = (farm.pod("db-1"), farm.status());
    let own = json!({
        "workloads.kubeblocks.io/template-name": "",
        "apps.kubeblocks.io/instance-template": "",
        "controller-revision-hash": status["updateRevision"],
    });
    assert_eq!(pod["metadata"]["labels"], merged(member.clone(), own));
    assert_eq!(
        farm.metadata(&CLAIMS, "data-db-1", "labels"),
        merged(member, json!({"apps.kubeblocks.io/vct-name": "data"}))
    );
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-db-1"}});
    assert_eq!(
        json!([pod["spec"]["hostname"], pod["spec"]["subdomain"], pod["spec"]["volumes"][0]]),
        json!(["db-1", "db-headless", volume])
    );
    for (resource, name) in [(PODS, "db-1"), (CLAIMS, "data-db-1"), (SERVICES, "db-headless")] {
        assert_eq!(farm.owners(&resource, name), ["InstanceSet db"]);
    }
    let service = farm.find(&SERVICES, "db-headless").unwrap();
    let finalizers = json!(["instanceset.workloads.kubeblocks.io/finalizer"]);
    let expected = json!({
        "metadata": {"labels": base, "annotations": {"example.com/zone": "a"}, "finalizers": finalizers},
        "spec": {
            "clusterIP": "None",
            "publishNotReadyAddresses": true,
            "selector": {"app": "db", "apps.kubeblocks.io/release-phase": "stable"},
            "ports": [{"name": "tcp-5432", "port": 5432, "protocol": "TCP", "targetPort": 5432}],
        },
    });
    assert_eq!(
        (merged(service.clone(), expected), farm.metadata(&SETS, "db", "finalizers")),
        (service, finalizers)
    );
    assert_eq!(status["currentRevision"], status["updateRevision"]);
    assert_eq!(
        farm.entries(&["podName", "desiredState", "currentState", "upToDate", "available"])[2],
        "db-2 Active Present true true"
    );
    farm.await_condition(&SETS, "db", "InstanceAvailable True Available");
    farm.await_event(&["instance-set-controller Normal SuccessfulCreate", "Pod db-2"]);
}

#[test]
fn case_2_parallel_pods_keep_to_their_concurrency() {
    let [half, most] = ["50%", "90%"].map(|concurrency| {
        let farm = Farm::new(Start::Never);
        farm.create(&SETS, &set([json!({"replicas": 5, "podManagementPolicy": "Parallel", "parallelPodManagementConcurrency": concurrency})]));
        farm
    });
    half.rest_at(&THREE);
    half.start_pod("db-1");
    [half, most].iter().for_each(|farm| farm.rest_at(&["db-0", "db-1", "db-2", "db-3"]));
}

#[test]
fn case_3_templates_and_offline_names() {
    let farm = Farm::with(
        PLAIN,
        [
            json!({"replicas": 5, "instances": [{"name": "big", "replicas": 2}], "offlineInstances": ["db-1", "db-big-0"]}),
        ],
    );
    farm.rest_at(&["db-0", "db-2", "db-3", "db-big-1", "db-big-2"]);
    let entries = farm.entries(&["podName", "desiredState", "currentState", "templateName"]);
    assert_eq!([&entries[1], &entries[4]], ["db-1 Offline Absent ", "db-big-0 Offline Absent big"]);
    let counters = json!({"name": "big", "replicas": 2, "readyReplicas": 2, "availableReplicas": 2, "currentReplicas": 2, "updatedReplicas": 2});
    assert_eq!(farm.status()["templatesStatus"], json!([counters]));
}

#[test]
fn case_4_a_pool_that_is_too_small_changes_nothing_and_blocks_no_deletion() {
    let farm = Farm::with(
        PLAIN,
        [
            json!({"ordinals": {"ranges": [{"start": 10, "end": 11}], "discrete": [3, 20]}, "offlineInstances": ["db-10"]}),
        ],
    );
    farm.rest_at(&["db-11", "db-20", "db-3"]);
    let pods = farm.list(&PODS);
    farm.edit(all_of([json!({"replicas": 4}), container(env("1"))]));
    farm.await_event(&["Warning FailedReconcile", "too few ordinals"]);
    let (code, plan) = farm.plan();
    assert!(code == Some(2) && plan.contains("Changes: 0.") && plan.contains("too few ordinals"), "{plan}");
    assert_eq!(farm.list(&PODS), pods);
    farm.delete_set("background");
    [SETS, PODS, CLAIMS, SERVICES].iter().for_each(|resource| farm.await_names(resource, &[]));
}

#[test]
fn case_5_flat_ordinals_stick() {
    let farm = Farm::with(PLAIN, [json!({"flatInstanceOrdinal": true, "instances": [{"name": "big"}]})]);
    assert_eq!(
        farm.status()["assignedOrdinals"],
        json!({"": {"discrete": [0, 1]}, "big": {"discrete": [2]}})
    );
    farm.edit(json!({"replicas": 4}));
    farm.await_rollout();
    assert_eq!(
        farm.status()["assignedOrdinals"],
        json!({"": {"discrete": [0, 1, 3]}, "big": {"discrete": [2]}})
    );
}

#[test]
fn case_6_a_pod_moves_between_templates_in_place() {
    let farm = Farm::with(PLAIN, [json!({"flatInstanceOrdinal": true})]);
    let uids = (farm.uids(&PODS), farm.uids(&CLAIMS));
    for template in ["big", "bigger"] {
        farm.edit(
            json!({"instances": [{"name": template, "ordinals": {"discrete": [1]}, "labels": {"x": "y"}}]}),
        );
        farm.await_rollout();
        assert_eq!(
            farm.status()["assignedOrdinals"],
            json!({"": {"discrete": [0, 2]}, template: {"discrete": [1]}})
        );
        let labels = farm.metadata(&PODS, "db-1", "labels");
        assert_eq!([&labels["x"], &labels["apps.kubeblocks.io/instance-template"]], ["y", template]);
        assert_eq!((farm.uids(&PODS), farm.uids(&CLAIMS)), uids);
    }
}

#[test]
fn case_7_scaling_in_takes_claims_unless_they_are_retained() {
    let farm = Farm::with(PLAIN, []);
    farm.set_metadata(&PODS, "db-2", "annotations", json!({LINGER: ""}));
    farm.kubectl("scale instancesets db --replicas=1");
    farm.await_names(&CLAIMS, &THREE_CLAIMS[..2]);
    farm.rest_at(&THREE);
    farm.set_metadata(&PODS, "db-2", "annotations", Value::Null);
    farm.rest_at(&["db-0"]);
    assert_eq!(
        farm.sent("DELETE", &["pods", "persistentvolumeclaims"]),
        ["data-db-2", "db-2", "data-db-1", "db-1"]
    );

    let farm = Farm::with(PLAIN, [retention("Retain", "Delete")]);
    let claims = farm.uids(&CLAIMS);
    for replicas in [1, 3] {
        farm.edit(json!({"replicas": replicas}));
        farm.await_rollout();
        assert_eq!((farm.list(&PODS).len(), &farm.uids(&CLAIMS)), (replicas, &claims));
    }
}

#[test]
fn a_pod_does_not_come_back_onto_a_claim_that_is_being_deleted() {
    let farm = Farm::with(PLAIN, []);
    let Farm { plot, .. } = &farm;
    // The stand-in takes finalizers off, but not while it cannot.
    plot.estate.plane.kubectl(&[
        "create",
        "-f",
        &plot.estate.plane.write("hold.json", &hold_claims(&plot.name).to_string()).to_string_lossy(),
    ]);
    let release = Request::patch(
        CLAIMS.object(&farm.name, "data-db-2"),
        &Patch::Merge(json!({"metadata": {"finalizers": null}})),
    );
    wait_until("the policy", || farm.estate.api.try_send(release.clone().query("dryRun", "All")).is_err());
    let old = farm.uids(&CLAIMS);
    farm.edit(json!({"replicas": 2}));
    farm.rest_at(&THREE[..2]);
    farm.edit(json!({"replicas": 3}));
    farm.rest_at(&THREE[..2]);
    farm.set_metadata(&CLAIMS, "data-db-2", "labels", json!({HOLD: "no"}));
    farm.await_rollout();
    assert_ne!(farm.uids(&CLAIMS)[2], old[2]);
}

/// A policy under which a claim keeps its finalizers until it is labelled.
fn hold_claims(namespace: &str) -> Value {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["persistentvolumeclaims"]});
    let expression = format!(
        "object.metadata.namespace != '{namespace}' || has(object.metadata.finalizers) || '{HOLD}' in object.metadata.labels"
    );
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": namespace}, "spec": spec});
    json!({"apiVersion": "v1", "kind": "List", "items": [
        object("ValidatingAdmissionPolicy", json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]})),
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": namespace, "validationActions": ["Deny"]})),
    ]})
}

fn set_claim_status(farm: &Farm, claim: &str, status: Value) {
    farm.estate.api.send(Request::patch(
        CLAIMS.object(&farm.name, claim).join("status"),
        &Patch::Merge(json!({"status": status})),
    ));
}

#[test]
fn case_8_claims_grow_and_never_shrink() {
    let (farm, names) = (Farm::new(PLAIN), ["vol-0", "vol-1", "vol-2"]);
    let class = json!({"metadata": {"name": farm.name}, "provisioner": "example.com/none", "allowVolumeExpansion": true});
    farm.estate.api.create(&STORAGE_CLASSES, "", &class);
    let sized = |size| {
        let mut spec = claims(size, json!({"apps.kubeblocks.io/pvc-name-prefix": "vol"}));
        spec["volumeClaimTemplates"][0]["spec"]["storageClassName"] = farm.name.as_str().into();
        spec
    };
    farm.create(&SETS, &set([sized("1Gi")]));
    farm.await_rollout();
    let (pods, bound) = (farm.uids(&PODS), |size| json!({"phase": "Bound", "capacity": {"storage": size}}));
    names.iter().for_each(|claim| set_claim_status(&farm, claim, bound("1Gi")));
    for size in ["2Gi", "1Gi"] {
        farm.edit(sized(size));
        farm.await_rollout();
        let requests = names.map(|claim| {
            farm.find(&CLAIMS, claim).unwrap()["spec"]["resources"]["requests"]["storage"].take()
        });
        assert_eq!(
            (requests, farm.entries(&["volumeExpansion"])),
            (["2Gi"; 3].map(Value::from), vec!["true".to_owned(); 3])
        );
    }
    set_claim_status(&farm, "vol-1", bound("2Gi"));
    wait_eq(|| farm.entries(&["volumeExpansion"]), ["true", "-", "true"]);
    assert_eq!(farm.uids(&PODS), pods);
}

#[test]
fn a_restore_follows_the_claims_and_its_end_is_final() {
    let farm = Farm::with(
        PLAIN,
        [json!({"replicas": 2}), claims("1Gi", json!({"apps.kubeblocks.io/restore-source-kind": "Backup"}))],
    );
    let restored = |status| json!({"conditions": [{"type": "Restore", "status": status}]});
    set_claim_status(&farm, "data-db-0", restored("True"));
    farm.settle();
    farm.await_condition(&SETS, "db", "Restore Unknown RestoreRunning");
    for status in ["True", "False"] {
        set_claim_status(&farm, "data-db-1", restored(status));
        farm.settle();
        farm.await_condition(&SETS, "db", "Restore True RestoreCompleted");
    }
}

#[test]
fn timers_bring_availability_and_failure() {
    let farm = Farm::new(Start::Never);
    farm.create(&SETS, &set([json!({"replicas": 2, "minReadySeconds": 3600})]));
    farm.start_pod("db-0");
    farm.await_condition(&SETS, "db", r#"InstanceAvailable False NotAvailable: ["db-0"]"#);
    farm.rest_at(&["db-0"]);
    farm.report(
        &farm.pod("db-0"),
        json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ago(3597)}]}),
    );
    farm.start_pod("db-1");

    let mut status = status_here(&farm.pod("db-1"));
    status["containerStatuses"][0]["state"] = json!({"waiting": {"message": "back-off"}});
    status["conditions"] =
        json!([{"type": "ContainersReady", "status": "False", "lastTransitionTime": ago(7)}]);
    farm.report(&farm.pod("db-1"), status);
    farm.await_condition(&SETS, "db", r#"InstanceFailure True InstanceFailure: ["db-1"]"#);
}

#[test]
fn a_pod_is_sent_to_a_node_once() {
    let farm = Farm::with(PLAIN, []);
    let key = "workloads.kubeblocks.io/node-selector-once";
    farm.estate.api.patch(
        &SETS,
        &farm.name,
        "db",
        json!({"metadata": {"annotations": {key: r#"{"db-3":"stand-in"}"#}}, "spec": {"replicas": 4}}),
    );
    farm.await_rollout();
    assert_eq!(farm.pod("db-3")["spec"]["nodeSelector"], json!({"kubernetes.io/hostname": "stand-in"}));
    assert_eq!(farm.metadata(&SETS, "db", "annotations")[key], Value::Null);
    assert_eq!(farm.sent("DELETE", &["pods"]), NONE);
}

#[test]
fn templates_come_from_a_config_map_and_a_corrupt_one_removes_no_pod() {
    use base64::Engine;
    let farm = Farm::new(PLAIN);
    // A zstd frame with one raw block.
    let packed = |json: &str| {
        let (length, block) = (json.len() as u8, (json.len() as u32 * 8 + 1).to_le_bytes());
        let frame = [&[0x28, 0xb5, 0x2f, 0xfd, 0x20, length], &block[..3], json.as_bytes()].concat();
        json!({"binaryData": {"instances": base64::prelude::BASE64_STANDARD.encode(frame)}})
    };
    farm.create(
        &CONFIG_MAPS,
        &merged(packed(r#"[{"name":"big","labels":null}]"#), json!({"metadata": {"name": "more"}})),
    );
    farm.create(
        &SETS,
        &merged(
            set([]),
            json!({"metadata": {"annotations": {"kubeblocks.io/template-ref": r#"{"db":"more"}"#}}}),
        ),
    );
    farm.await_rollout();
    farm.rest_at(&["db-0", "db-1", "db-big-0"]);
    let pods = farm.uids(&PODS);
    farm.patch(&CONFIG_MAPS, "more", packed("[{"));
    farm.edit(json!({"replicas": 2}));
    farm.await_event(&["Warning FailedReconcile", "ConfigMap more does not hold JSON"]);
    assert_eq!(farm.uids(&PODS), pods);
}

#[test]
fn two_sets_never_share_a_claim() {
    let parts = [
        json!({"replicas": 1}),
        claims("1Gi", json!({"apps.kubeblocks.io/pvc-name-prefix": "vol"})),
        retention("Retain", "Retain"),
    ];
    let farm = Farm::with(PLAIN, parts.clone());
    farm.create(&SETS, &merged(set(parts), json!({"metadata": {"name": "other"}})));
    farm.await_event(&[
        "Warning FailedReconcile: other-0 cannot have the claim vol-0, which is that of db-0",
    ]);
    assert_eq!(farm.names(&PODS), ["db-0"]);
}
