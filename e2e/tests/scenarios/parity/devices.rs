//! ResourceClaims. The tests play the scheduler.

use kcm_e2e::objects::{DEVICE_CLAIMS, DEVICE_TEMPLATES, PODS, name};
use kcm_e2e::{wait_eq, wait_for};
use serde_json::{Value, json};

use crate::depot::Depot;

fn spec() -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.example.com"}}]}})
}

fn allocate(depot: &Depot, claim: &str) {
    depot.set_metadata(
        &DEVICE_CLAIMS,
        claim,
        "finalizers",
        json!(["resource.kubernetes.io/delete-protection"]),
    );
    let result = json!({"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": "a"});
    depot.set_status(&DEVICE_CLAIMS, claim, json!({"allocation": {"devices": {"results": [result]}}}));
}

fn consumers(depot: &Depot, claim: &str) -> Vec<Value> {
    let reserved = depot.find(&DEVICE_CLAIMS, claim).unwrap()["status"]["reservedFor"].take();
    reserved.as_array().into_iter().flatten().map(|consumer| consumer["name"].clone()).collect()
}

#[test]
fn a_pod_gets_a_claim_from_its_template_until_it_is_done() {
    let depot = Depot::shared();
    depot.add_host("a");
    depot.add_pod(
        "web",
        Some("a"),
        json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpus"}]}),
    );
    depot.await_event(&[r#"resource_claim Warning FailedResourceClaimCreation: PodResourceClaim gpu: resource claim template "gpus""#, "not found"]);
    depot.create(
        &DEVICE_TEMPLATES,
        &json!({"metadata": {"name": "gpus"}, "spec": {"metadata": {"labels": {"a": "b"}}, "spec": spec()}}),
    );
    let claim = wait_for("a claim", || depot.list(&DEVICE_CLAIMS).pop());
    let metadata = &claim["metadata"];
    assert_eq!(
        json!([
            metadata["generateName"],
            metadata["labels"],
            metadata["annotations"],
            metadata["ownerReferences"][0]["name"]
        ]),
        json!(["web-gpu-", {"a": "b"}, {"resource.kubernetes.io/pod-claim-name": "gpu"}, "web"])
    );
    wait_eq(
        || depot.find(&PODS, "web").unwrap()["status"]["resourceClaimStatuses"].take(),
        json!([{"name": "gpu", "resourceClaimName": name(&claim)}]),
    );
    allocate(&depot, name(&claim));
    wait_eq(|| consumers(&depot, name(&claim)), ["web"]);
    assert_eq!(depot.names(&DEVICE_CLAIMS).len(), 1);
    depot.set_status(&PODS, "web", json!({"phase": "Succeeded"}));
    wait_eq(|| depot.find(&DEVICE_CLAIMS, name(&claim)), None);
    depot.remove_pod("web");
}

#[test]
fn a_shared_claim_is_freed_after_its_last_pod() {
    let depot = Depot::shared();
    depot.add_host("a");
    depot.create(&DEVICE_CLAIMS, &json!({"metadata": {"name": "shared"}, "spec": spec()}));
    allocate(&depot, "shared");
    for (pod, expected) in [("one", &["one"][..]), ("two", &["one", "two"])] {
        depot.add_pod(
            pod,
            Some("a"),
            json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "shared"}]}),
        );
        wait_eq(|| consumers(&depot, "shared"), expected);
    }
    depot.remove_pod("one");
    wait_eq(|| consumers(&depot, "shared"), ["two"]);
    assert!(depot.find(&DEVICE_CLAIMS, "shared").unwrap()["status"]["allocation"].is_object());
    depot.remove_pod("two");
    wait_eq(
        || {
            depot
                .find(&DEVICE_CLAIMS, "shared")
                .map(|claim| json!([claim["status"], claim["metadata"]["finalizers"]]))
        },
        Some(json!([{}, null])),
    );
}
