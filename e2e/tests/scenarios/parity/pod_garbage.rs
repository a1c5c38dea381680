//! Pods that no kubelet will remove.

use kcm_client::{Patch, Request};
use kcm_e2e::objects::{self, NODES, PODS, report_status};
use kcm_e2e::{server_is_at_least, wait_eq, wait_until};
use serde_json::{Value, json};

use crate::estate::{Estate, HOLD};

/// Named to start early, since a missing node is given 40 s.
#[test]
fn abandoned_and_surplus_pods_are_failed_and_deleted() {
    let plot = Estate::prepare().plot();
    let (estate, api) = (&plot.estate, &plot.estate.api);
    let taints = json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]);
    for (name, taints, ready) in
        [("dead", &taints, "Unknown"), ("tainted", &taints, "True"), ("unready", &Value::Null, "False")]
    {
        api.create(&NODES, "", &json!({"metadata": {"name": name}, "spec": {"taints": taints}}));
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
        api.send(Request::patch(NODES.object("", name).join("status"), &Patch::Merge(status)));
    }
    let running = json!({"phase": "Running"});
    for (name, node, status, is_held, is_deleted) in [
        ("done-a", "stand-in", &json!({"phase": "Succeeded"}), false, false),
        ("done-b", "stand-in", &json!({"phase": "Failed"}), false, false),
        ("evicted", "stand-in", &json!({"phase": "Failed", "reason": "Evicted"}), false, false),
        ("late", "late", &running, false, false),
        ("on-dead", "dead", &running, false, false),
        ("on-dead-deleted", "dead", &running, false, true),
        ("on-tainted-deleted", "tainted", &running, false, true),
        ("on-unready-deleted", "unready", &running, false, true),
        ("orphan", "vanished", &running, true, false),
        ("unscheduled", "", &json!({}), true, true),
    ] {
        let mut pod = objects::pod(name, "x");
        (pod["spec"]["nodeName"], pod["metadata"]["finalizers"]) =
            (node.into(), json!(is_held.then_some([HOLD])));
        plot.create(&PODS, &pod);
        api.send(report_status(&plot.name, name, status.clone()));
        if is_deleted {
            plot.kubectl(&format!("delete pod {name} --wait=false"));
        }
    }
    estate.start_manager(&["--terminated-pod-gc-threshold=1"]);
    let status = |name| plot.find(&PODS, name).unwrap()["status"].take();
    wait_eq(|| status("unscheduled")["phase"].take(), "Failed");
    plot.set_metadata(&PODS, "unscheduled", "finalizers", Value::Null);
    api.create(&NODES, "", &json!({"metadata": {"name": "late"}}));
    wait_eq(
        || plot.names(&PODS),
        ["done-b", "late", "on-dead", "on-tainted-deleted", "on-unready-deleted", "orphan"],
    );
    assert_eq!(status("orphan")["phase"], "Running", "its node may still register");
    plot.kubectl("delete pod done-b");

    wait_until("the orphan's deletion", || plot.metadata(&PODS, "orphan", "deletionGracePeriodSeconds") == 0);
    let mut orphan = status("orphan");
    assert!(orphan["conditions"][0].as_object_mut().unwrap().remove("lastTransitionTime").is_some());
    let mut condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "DeletionByPodGC",
        "message": "PodGC: node no longer exists",
        "lastProbeTime": null,
    });
    let generation = server_is_at_least(34).then_some(1);
    generation.inspect(|&generation| condition["observedGeneration"] = generation.into());
    assert_eq!(
        json!([orphan["phase"], orphan["observedGeneration"], orphan["conditions"]]),
        json!(["Failed", generation, [condition]])
    );
    assert_eq!(status("late")["phase"], "Running");
    for reason in ["terminated", "out-of-service", "orphaned", "unscheduled"] {
        estate.wait_for_metric(&format!(
            r#"pod_gc_collector_force_delete_pods_total{{namespace="{}",reason="{reason}"}}"#,
            plot.name
        ));
    }
}
