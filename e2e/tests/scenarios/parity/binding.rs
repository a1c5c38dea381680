//! Binding claims to volumes, provisioning, reclaiming and expansion.

use kcm_client::{Patch, Request};
use kcm_e2e::objects::{CLAIMS, STORAGE_CLASSES, VOLUMES};
use kcm_e2e::wait_eq;
use serde_json::{Value, json};

use crate::depot::{DRIVER, Depot};

const BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

fn sized(size: &str) -> Value {
    json!({"spec": {"capacity": {"storage": size}}})
}

#[test]
fn a_claim_gets_the_smallest_volume_that_suits_it_and_releases_it() {
    let depot = Depot::shared();
    let volumes = [
        ("small", sized("500Mi")),
        ("large", sized("9Gi")),
        ("right", sized("2Gi")),
        ("block", json!({"spec": {"volumeMode": "Block"}})),
        ("foreign", json!({"spec": {"storageClassName": depot.named("other")}})),
        (
            "versatile",
            json!({"metadata": {"labels": {"tier": "gold"}}, "spec": {"accessModes": ["ReadWriteOnce", "ReadWriteMany"]}}),
        ),
    ];
    volumes.iter().for_each(|(name, more)| depot.add_volume(name, more.clone()));
    volumes.iter().for_each(|(name, _)| depot.await_volume(name, "Available"));
    let created = depot.add_claim("data", json!({}));
    depot.await_claim("data", "Bound right");
    let (claim, volume) = (depot.find(&CLAIMS, "data").unwrap(), depot.global(&VOLUMES, "right"));
    assert_eq!(
        claim["status"],
        json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}})
    );
    assert_eq!(
        claim["metadata"]["annotations"],
        json!({"pv.kubernetes.io/bind-completed": "yes", BY_CONTROLLER: "yes"})
    );
    let reference = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "namespace": depot.name,
        "name": "data",
        "uid": created["metadata"]["uid"],
        "resourceVersion": created["metadata"]["resourceVersion"],
    });
    assert_eq!(
        json!([volume["spec"]["claimRef"], volume["metadata"]["annotations"], volume["status"]["phase"]]),
        json!([reference, {BY_CONTROLLER: "yes"}, "Bound"])
    );
    depot.add_claim("gold", json!({"spec": {"selector": {"matchLabels": {"tier": "gold"}}}}));
    depot.await_claim("gold", "Bound versatile");
    depot.estate.wait_for_metric(&format!(
        r#"pv_collector_bound_pv_count{{storage_class="{}"}} 2"#,
        depot.named("main")
    ));

    depot.kubectl("delete pvc data");
    depot.await_volume("right", "Released");
    depot.add_claim("data", json!({}));
    depot.await_claim("data", "Bound large");
    depot.estate.api.patch(&VOLUMES, "", &depot.named("right"), json!({"spec": {"claimRef": null}}));
    depot.await_volume("right", "Available");
}

#[test]
fn many_claims_never_share_a_volume() {
    let depot = Depot::shared();
    (0..20).for_each(|number| drop(depot.add_claim(&format!("c{number}"), json!({}))));
    (0..15).for_each(|number| depot.add_volume(&format!("v{number}"), json!({})));
    let bound = || {
        let claims = depot.list(&CLAIMS).into_iter().filter(|claim| claim["status"]["phase"] == "Bound");
        let volumes = Vec::from_iter(claims.map(|claim| claim["spec"]["volumeName"].to_string()));
        (volumes.len(), std::collections::BTreeSet::from_iter(volumes).len())
    };
    wait_eq(bound, (15, 15));
}

#[test]
fn either_side_can_name_the_other() {
    let depot = Depot::shared();
    let naming = |volume| json!({"spec": {"volumeName": depot.named(volume)}});
    depot.add_volume("free", json!({}));
    depot.add_volume("kept", json!({"spec": {"capacity": {"storage": "9Gi"}, "storageClassName": "", "claimRef": {"namespace": depot.name, "name": "chosen"}}}));
    ["free", "kept"].iter().for_each(|volume| depot.await_volume(volume, "Available"));
    depot.add_claim("chosen", json!({}));
    depot.await_claim("chosen", "Bound kept");
    assert_eq!(depot.global(&VOLUMES, "kept")["metadata"]["annotations"], Value::Null);

    depot.add_claim("early", naming("late"));
    depot.add_claim("rival", naming("kept"));
    depot.add_claim(
        "greedy",
        kcm_e2e::workloads::merged(
            naming("free"),
            json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}),
        ),
    );
    depot.await_event(&[
        "persistentvolume-controller Warning FailedBinding: volume",
        "already bound to a different claim.",
    ]);
    depot.await_event(&[
        "Warning VolumeMismatch: Cannot bind to requested volume",
        "requested PV is too small",
    ]);
    depot.add_volume("late", json!({}));
    depot.await_claim("early", "Bound late");
    assert_eq!(depot.metadata(&CLAIMS, "early", "annotations")[BY_CONTROLLER], Value::Null);
    assert_eq!(["rival", "greedy"].map(|claim| depot.claim_state(claim)), ["Pending kept", "Pending free"]);

    depot.estate.api.delete(&VOLUMES, "", &depot.named("late"));
    depot.estate.api.patch(&VOLUMES, "", &depot.named("late"), json!({"metadata": {"finalizers": null}}));
    depot.await_claim("early", "Lost late");
    depot.await_event(&[
        "Warning ClaimLost: Bound claim has lost its PersistentVolume. Data on the volume is lost!",
    ]);
}

#[test]
fn a_provisioner_is_asked_once_the_scheduler_has_chosen() {
    let depot = Depot::shared();
    depot.add_class("main", json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    depot.add_volume("ignored", json!({}));
    let claim = depot.add_claim("data", json!({}));
    depot.await_event(&[
        "Normal WaitForFirstConsumer: waiting for first consumer to be created before binding",
    ]);
    depot.add_pod(
        "web",
        None,
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
    );
    depot.await_event(&["Normal WaitForPodScheduled: waiting for pod web to be scheduled"]);
    depot.set_metadata(
        &CLAIMS,
        "data",
        "annotations",
        json!({"volume.kubernetes.io/selected-node": "stand-in"}),
    );
    depot.await_event(&[&format!("Normal ExternalProvisioning: Waiting for a volume to be created either by the external provisioner '{DRIVER}' or manually")]);
    let annotations = depot.metadata(&CLAIMS, "data", "annotations");
    assert_eq!(
        [
            &annotations["volume.kubernetes.io/storage-provisioner"],
            &annotations["volume.beta.kubernetes.io/storage-provisioner"]
        ],
        [DRIVER; 2]
    );

    let spec = json!({"claimRef": {"namespace": depot.name, "name": "data", "uid": claim["metadata"]["uid"]}, "persistentVolumeReclaimPolicy": "Delete"});
    for name in ["made", "twice"] {
        depot.add_volume(
            name,
            json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": DRIVER}}, "spec": spec}),
        );
        depot.await_claim("data", "Bound made");
    }
    depot.await_volume("twice", "Released");
    depot.add_volume("static", json!({"spec": {"claimRef": spec["claimRef"]}}));
    wait_eq(
        || depot.global(&VOLUMES, "static")["spec"]["claimRef"].take(),
        json!({"namespace": depot.name, "name": "data"}),
    );
    depot.await_volume("static", "Available");
}

#[test]
fn a_claim_that_nobody_can_serve_says_so() {
    let depot = Depot::shared();
    depot.add_class("none", json!({"provisioner": "kubernetes.io/no-provisioner"}));
    depot.add_class("ebs", json!({"provisioner": "kubernetes.io/aws-ebs"}));
    for (class, event) in [
        (
            String::new(),
            "Normal FailedBinding: no persistent volumes available for this claim and no storage class is set",
        ),
        (depot.named("absent"), "Warning ProvisioningFailed: storageclass.storage.k8s.io"),
        (
            depot.named("none"),
            "Warning ProvisioningFailed: no volume plugin matched name: kubernetes.io/no-provisioner",
        ),
        (depot.named("ebs"), "external provisioner 'ebs.csi.aws.com'"),
    ] {
        depot.add_claim(
            &format!("of{}", class.replace(&depot.name, "")),
            json!({"spec": {"storageClassName": class, "volumeMode": "Block"}}),
        );
        depot.await_event(&[event]);
    }
    assert_eq!(
        depot.metadata(&CLAIMS, "of-ebs", "annotations")["volume.kubernetes.io/storage-provisioner"],
        "ebs.csi.aws.com"
    );
}

#[test]
fn a_volume_that_nobody_can_reclaim_fails() {
    let depot = Depot::shared();
    let iscsi = json!({"targetPortal": "192.0.2.1", "iqn": "iqn.2001-04.com.example:a", "lun": 0});
    for (name, policy, event) in [
        ("junk", "Delete", "VolumeFailedDelete: error getting deleter volume plugin"),
        ("used", "Recycle", "VolumeFailedRecycle: No recycler plugin found"),
    ] {
        depot.add_bound(name, json!({"csi": null, "iscsi": iscsi, "persistentVolumeReclaimPolicy": policy}));
        depot.kubectl(&format!("delete pvc {name}"));
        depot.await_volume(name, "Failed");
        depot.estate.default_plot().await_event(&["Warning", event]);
    }
}

#[test]
fn the_default_class_reaches_older_claims() {
    let depot = Depot::own();
    depot.add_claim("data", json!({"spec": {"storageClassName": null}}));
    depot.add_claim("classless", json!({"spec": {"storageClassName": ""}}));
    depot.add_volume("one", json!({}));
    depot.add_class(
        "main",
        json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}}),
    );
    depot.await_claim("data", "Bound one");
    assert_eq!(depot.claim_state("classless"), "Pending");
    depot.estate.wait_for_metric("retroactive_storageclass_total 1");
}

#[test]
fn growth_is_left_to_a_resizer() {
    let depot = Depot::shared();
    depot.add_class("main", json!({"allowVolumeExpansion": true}));
    assert!(depot.global(&STORAGE_CLASSES, "main").is_object());
    depot.add_bound("csi", json!({}));
    depot.add_bound("ebs", json!({"csi": null, "awsElasticBlockStore": {"volumeID": "vol-1"}}));
    let grow = Patch::Merge(json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}));
    for claim in ["csi", "ebs"] {
        kcm_e2e::wait_until("the class to be known", || {
            depot.estate.api.try_send(Request::patch(CLAIMS.object(&depot.name, claim), &grow)).is_ok()
        });
    }
    depot.await_event(&[
        "volume_expand Normal ExternalExpanding: waiting for an external controller to expand this PVC",
    ]);
    depot.await_event(&["Normal ExternalExpanding: CSI migration enabled for kubernetes.io/aws-ebs; waiting for external resizer to expand the pvc"]);
    wait_eq(
        || depot.metadata(&CLAIMS, "ebs", "annotations")["volume.kubernetes.io/storage-resizer"].take(),
        "ebs.csi.aws.com",
    );
    assert_eq!(depot.find(&CLAIMS, "csi").unwrap()["status"]["capacity"]["storage"], "1Gi");
}
