//! What ReplicaSets have beyond ReplicationControllers, whose algorithm they share.

use kcm_e2e::objects::{self, PODS, name};
use kcm_e2e::wait_eq;
use kcm_e2e::workloads::{REPLICA_SETS, app};
use serde_json::{Value, json};

use crate::estate::Estate;

#[test]
fn expressions_decide_what_is_adopted_and_released() {
    let plot = Estate::working().plot();
    [("mine", "old"), ("other", "db")]
        .iter()
        .for_each(|(name, app)| drop(plot.create(&PODS, &objects::pod(name, app))));
    let expressions = json!([{"key": "app", "operator": "In", "values": ["web", "old"]}, {"key": "debug", "operator": "DoesNotExist"}]);
    plot.create(
        &REPLICA_SETS,
        &app(
            "web",
            "1",
            json!({"replicas": 3, "selector": {"matchLabels": null, "matchExpressions": expressions}}),
        ),
    );
    plot.await_status(
        &REPLICA_SETS,
        "web",
        json!({"replicas": 3, "fullyLabeledReplicas": 2, "availableReplicas": 3}),
    );
    plot.await_event(&["replicaset-controller Normal SuccessfulCreate: Created pod: web-"]);
    assert_eq!(plot.metadata(&PODS, "mine", "ownerReferences")[0]["kind"], "ReplicaSet");

    plot.kubectl("label pod mine debug=yes");
    plot.await_status(&REPLICA_SETS, "web", json!({"replicas": 3, "fullyLabeledReplicas": 3}));
    assert_eq!(plot.metadata(&PODS, "mine", "ownerReferences"), Value::Null);
    plot.kubectl("scale replicaset web --replicas=0");
    wait_eq(|| plot.names(&PODS), ["mine", "other"]);
    plot.await_status(&REPLICA_SETS, "web", json!({"replicas": 0}));
    plot.kubectl("scale replicaset web --replicas=1");
    assert!(name(&plot.running(3)[2]).starts_with("web-"));
}
