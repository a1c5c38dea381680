//! Ephemeral volumes, and the finalizers that keep what is in use.

use kcm_e2e::objects::{ATTRIBUTE_CLASSES, CLAIMS, VOLUMES};
use kcm_e2e::{wait_eq, wait_for};
use serde_json::{Value, json};

use crate::depot::{DRIVER, Depot};

#[test]
fn each_thing_goes_only_after_its_user() {
    let (depot, classes) = (Depot::shared(), ATTRIBUTE_CLASSES);
    let (api, gold) =
        (&depot.estate.api, json!({"spec": {"volumeAttributesClassName": depot.named("gold")}}));
    ["gold", "spare"].iter().for_each(|name| {
        drop(depot.add_global(&classes, name, json!({"driverName": DRIVER, "parameters": {"a": "b"}})))
    });
    depot.add_host("a");
    depot.add_volume("data", gold.clone());
    depot.add_claim("data", gold);
    depot.add_claim("idle", json!({}));
    depot.await_claim("data", "Bound data");
    assert_eq!(
        depot.find(&CLAIMS, "data").unwrap()["status"]["currentVolumeAttributesClassName"],
        depot.named("gold")
    );
    depot.add_user("web", "a", "data");
    depot.add_pod(
        "unscheduled",
        None,
        json!({"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "idle"}}]}),
    );
    depot.add_volume("spare", json!({"spec": {"storageClassName": depot.named("other")}}));
    api.patch(&VOLUMES, "", &depot.named("spare"), json!({"metadata": {"finalizers": null}}));
    wait_eq(
        || depot.global(&VOLUMES, "spare")["metadata"]["finalizers"].take(),
        json!(["kubernetes.io/pv-protection"]),
    );

    // Each unused one is deleted after its used sibling, so its end shows that the sibling was looked at.
    for (resource, names) in [(&classes, ["gold", "spare"]), (&VOLUMES, ["data", "spare"])] {
        names.iter().for_each(|name| api.delete(resource, "", &depot.named(name)));
    }
    depot.kubectl("delete pvc data idle --wait=false");
    let left = || {
        [
            depot.global(&classes, "gold"),
            depot.global(&classes, "spare"),
            depot.global(&VOLUMES, "data"),
            depot.global(&VOLUMES, "spare"),
        ]
        .map(|own| own.is_object())
    };
    wait_eq(|| (left(), depot.names(&CLAIMS)), ([true, false, true, false], vec!["data".to_owned()]));
    depot.remove_pod("web");
    wait_eq(|| (left(), depot.names(&CLAIMS).len()), ([false; 4], 0));
}

#[test]
fn an_ephemeral_volume_gets_a_claim_that_goes_with_its_pod() {
    let depot = Depot::shared();
    let template =
        json!({"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}, "spec": depot.claim_spec()});
    let spec = json!({"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]});
    depot.add_claim("rival-scratch", json!({}));
    let pod = depot.add_pod("web", None, spec.clone());
    depot.add_pod("rival", None, spec);
    let metadata = wait_for("the claim", || depot.find(&CLAIMS, "web-scratch"))["metadata"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "web", "uid": pod["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true});
    assert_eq!(
        json!([metadata["labels"], metadata["annotations"], metadata["ownerReferences"]]),
        json!([{"a": "b"}, {"c": "d"}, [owner]])
    );
    depot.await_event(&[
        "ephemeral_volume Warning FailedBinding: ephemeral volume scratch: PVC",
        "(pod is not owner)",
    ]);
    depot.kubectl("delete pvc rival-scratch");
    wait_eq(|| depot.metadata(&CLAIMS, "rival-scratch", "ownerReferences")[0]["name"].clone(), "rival");
    depot.remove_pod("web");
    wait_eq(|| depot.find(&CLAIMS, "web-scratch"), None::<Value>);
}
