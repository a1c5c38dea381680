//! Creating and deleting pods.

use kcm_e2e::objects::{self, NAMESPACES, RCS, ago, controlled_by, name, running_status};
use kcm_e2e::proxy::{Action, Seen};
use kcm_e2e::{Conduct, Kubelet, Program, wait_eq, wait_for, wait_until};
use serde_json::{Value, json};

use crate::scene::{Scene, failure_of};

/// Groups answered requests into runs that were in flight together.
fn batch_sizes(requests: &[Seen]) -> Vec<usize> {
    let mut batches: Vec<Vec<&Seen>> = Vec::new();
    for request in requests {
        let overlaps = |earlier: &&Seen| earlier.answered.is_some_and(|(at, _)| at > request.started);
        match batches.last_mut().filter(|batch| batch.iter().any(overlaps)) {
            Some(batch) => batch.push(request),
            None => batches.push(vec![request]),
        }
    }
    batches.iter().map(Vec::len).collect()
}

#[test]
fn pods_are_created_in_doubling_batches_from_the_template() {
    let scene = Scene::start();
    let gate = scene.gate_creates();
    let mut web = objects::rc("web", 10);
    web["spec"]["template"]["metadata"]["annotations"] = json!({"note": "<é&>"});
    web["spec"]["template"]["metadata"]["finalizers"] = json!(["example.com/keep"]);
    web["spec"]["template"]["metadata"]["name"] = json!("ignored");
    let web = scene.create_rc(&web);
    for (arrived, batch) in [(1, 1), (3, 2), (7, 4), (10, 3)] {
        wait_eq(|| scene.pod_requests("POST").len(), arrived);
        gate.admit(batch);
    }
    scene.settles_at(10, 10);
    assert_eq!(batch_sizes(&scene.pod_requests("POST")), [1, 2, 4, 3]);
    assert_eq!(
        ["fullyLabeledReplicas", "readyReplicas", "observedGeneration"].map(|f| scene.status(f)),
        [10, 0, 1]
    );

    for pod in scene.pods() {
        let (metadata, template) = (&pod["metadata"], &web["spec"]["template"]["metadata"]);
        assert!(name(&pod).starts_with("web-") && name(&pod).len() == 9);
        assert_eq!(metadata["generateName"], "web-");
        assert_eq!(metadata["ownerReferences"], controlled_by(&web));
        assert!(
            ["labels", "annotations", "finalizers"].iter().all(|field| metadata[field] == template[field])
        );
    }
    let writes = scene.status_writes().len();
    scene.provoke_sync();
    assert_eq!((scene.status_writes().len(), scene.pod_requests("POST").len()), (writes, 10));
}

#[test]
fn a_controller_with_the_longest_name_gets_its_pods() {
    let scene = Scene::start();
    let mut long = objects::rc("web", 1);
    long["metadata"]["name"] = json!("a".repeat(253));
    scene.create_rc(&long);
    let pod = wait_for("a pod", || scene.live_pods().pop());
    assert!(pod.len() == 63 && pod.starts_with(&"a".repeat(58)), "{pod}");
    wait_eq(|| scene.events("SuccessfulCreate").len(), 1);
}

#[test]
fn at_most_a_burst_of_pods_is_created_until_they_are_seen() {
    let scene = Scene::start();
    let watches = scene.proxy.watches("pods");
    watches.hold();
    scene.create_web(1200);
    for created in [500, 1000] {
        wait_eq(|| scene.answered_creates(), created);
        scene.provoke_sync();
        assert_eq!(scene.pod_requests("POST").len(), created);

        let gate = scene.gate_creates();
        watches.release();
        wait_eq(|| scene.pod_requests("POST").len(), created + 1);
        watches.hold();
        gate.open();
    }
    watches.release();
    scene.settles_at(1200, 1200);
}

#[test]
fn a_refused_batch_is_the_last_and_is_reported() {
    let scene = Scene::start();
    scene.intercept_pods("POST", |n| {
        if n < 5 { Action::Forward } else { Action::refuse(403, "Forbidden", "over quota") }
    });
    scene.proxy.watches("pods").hold();
    // Watched, since upstream may clear the condition at once while it waits to see its pods.
    let mut states = scene.api.watch(&RCS, &scene.namespace);
    scene.create_web(20);
    assert_eq!(
        states.find_map(|(_, rc)| failure_of(&rc)),
        Some((json!("FailedCreate"), json!("over quota")))
    );
    let warnings = || {
        scene
            .events("FailedCreate")
            .iter()
            .map(|e| json!([e["type"], e["message"], e["count"]]))
            .collect::<Value>()
    };
    wait_eq(warnings, json!([["Warning", "Error creating: over quota", 2]]));
    assert_eq!(scene.pod_requests("POST").len(), 7);

    scene.proxy.watches("pods").release();
    wait_until("three retries", || scene.answered_creates() >= 10);
    assert_eq!(batch_sizes(&scene.pod_requests("POST")[7..10]), [1, 1, 1]);
    scene.proxy.stop_intercepting();
    scene.settles_at(20, 20);
    wait_eq(|| scene.failure(), None);
}

#[test]
fn a_terminating_namespace_is_no_failure_and_is_not_tried_again() {
    let mut scene = Scene::start();
    scene.can_settle = false;
    scene.create_web(0);
    scene.api.delete(&NAMESPACES, "", &scene.namespace);
    let trial = || {
        kcm_client::Request::create(objects::PODS.collection(&scene.namespace), &objects::pod("trial", "x"))
    };
    wait_until("the server to notice", || {
        scene
            .api
            .try_send(trial().query("dryRun", "All"))
            .is_err_and(|error| error.has_cause("NamespaceTerminating"))
    });
    scene.scale(3);
    wait_eq(|| scene.status("observedGeneration"), 2);
    scene.provoke_sync();
    assert_eq!(scene.pod_requests("POST").iter().map(Seen::code).collect::<Vec<_>>(), [Some(403); 3]);
    assert_eq!(scene.failure(), None);
    assert!(scene.proxy.seen(|seen| seen.is("POST", "events")).is_empty());
}

#[test]
fn the_least_useful_pod_is_deleted_first() {
    let mut scene = Scene::prepare();
    let web = scene.create_web(7);
    let ready = running_status(&Value::Null, &ago(100));
    // Made in reverse, so that neither age nor order of arrival gives the right answer.
    for (name, cost, status) in [
        ("g", Some("100"), ready.clone()),
        ("f", None, ready.clone()),
        ("e", Some("-5"), ready),
        ("d", Some("1"), json!({"phase": "Running"})),
        ("c", Some("2"), json!({"phase": "Unknown"})),
        ("b", Some("3"), json!({"phase": "Pending"})),
        ("a", Some("4"), json!({"phase": "Pending"})),
    ] {
        let mut pod = objects::pod(name, "web");
        pod["metadata"]["ownerReferences"] = controlled_by(&web);
        if let Some(cost) = cost {
            pod["metadata"]["annotations"] = json!({"controller.kubernetes.io/pod-deletion-cost": cost});
        }
        if name != "a" {
            pod["spec"]["nodeName"] = json!("node");
        }
        scene.create_pod(&pod);
        scene.report(name, status);
    }
    scene.start_manager(Program::UNLIMITED);
    let names = ["a", "b", "c", "d", "e", "f", "g"];
    for gone in 1..7 {
        scene.scale(7 - gone);
        wait_eq(|| scene.live_pods(), &names[gone..]);
        wait_eq(|| scene.status("replicas"), 7 - gone as u64);
    }
    wait_eq(|| scene.events("SuccessfulDelete").len(), 6);
    assert!(scene.events("SuccessfulDelete").iter().any(|event| event["message"] == "Deleted pod: a"));
}

#[test]
fn a_pod_lost_during_a_scale_down_is_replaced_once() {
    let scene = Scene::start();
    let _kubelet = Kubelet::start(&scene.api, &scene.namespace, Conduct::Run);
    scene.create_web(5);
    wait_eq(|| scene.status("readyReplicas"), 5);
    scene.proxy.watches("pods").hold();
    scene.scale(3);
    wait_eq(|| scene.live_pods().len(), 3);
    scene.delete_pod(&scene.live_pods()[0]);
    scene.provoke_sync();
    scene.proxy.watches("pods").release();
    scene.settles_at(3, 6);
    assert_eq!(scene.pod_requests("DELETE").len(), 2);
}

#[test]
fn a_failed_delete_is_reported_and_a_missing_pod_is_not() {
    let scene = Scene::start();
    scene.create_web(3);
    scene.settles_at(3, 3);
    let retries = kcm_e2e::proxy::Gate::shut();
    let retry = Action::ForwardAfter(retries.clone());
    scene.intercept_pods("DELETE", move |n| match n {
        0 => Action::refuse(404, "NotFound", "no such pod"),
        1 => Action::refuse(500, "InternalError", "broken"),
        _ => retry.clone(),
    });
    let mut states = scene.api.watch(&RCS, &scene.namespace);
    scene.scale(1);
    assert_eq!(
        states.find_map(|(_, rc)| failure_of(&rc)),
        Some((json!("FailedDelete"), json!("unable to delete pods: broken")))
    );
    let warnings =
        || scene.events("FailedDelete").iter().map(|e| json!([e["message"], e["count"]])).collect::<Value>();
    wait_eq(warnings, json!([["Error deleting: broken", 1]]));
    retries.open();
    scene.settles_at(1, 3);
    wait_eq(|| scene.failure(), None);
}

#[test]
fn a_recreated_controller_starts_afresh() {
    let scene = Scene::start();
    let (pods, rcs) = (scene.proxy.watches("pods"), scene.proxy.watches("replicationcontrollers"));
    pods.hold();
    let old = scene.create_web(2);
    wait_eq(|| (scene.answered_creates(), scene.status("observedGeneration")), (2, 1));

    // The manager learns of the change from a relist, as an update with another UID.
    rcs.freeze();
    scene.api.delete(&objects::RCS, &scene.namespace, "web");
    let new = scene.create_web(2);
    scene.proxy.expire_watches("replicationcontrollers");
    wait_eq(|| scene.answered_creates(), 4);
    pods.release();
    wait_eq(|| scene.status("replicas"), 2);
    scene.provoke_sync();
    let owned_by = |rc| {
        scene.pods().iter().filter(|pod| pod["metadata"]["ownerReferences"] == controlled_by(rc)).count()
    };
    assert_eq!([owned_by(&old), owned_by(&new)], [2, 2]);
}

#[test]
fn events_are_combined_and_then_filtered() {
    let scene = Scene::start();
    let web = scene.create_web(30);
    scene.settles_at(30, 30);
    let counts =
        || scene.events("SuccessfulCreate").iter().map(|event| event["count"].clone()).collect::<Value>();
    wait_eq(counts, json!([1, 1, 1, 1, 1, 1, 1, 1, 1, 16]));

    // Events are written in order, so this one shows that no more of `web` are coming.
    scene.create_rc(&objects::rc("z", 1));
    wait_eq(counts, json!([1, 1, 1, 1, 1, 1, 1, 1, 1, 16, 1]));
    let events = scene.events("SuccessfulCreate");
    let message = |event: &Value| event["message"].as_str().unwrap().to_owned();
    assert!(message(&events[0]).starts_with("Created pod: web-"));
    assert!(message(&events[9]).starts_with("(combined from similar events): Created pod: web-"));
    assert_eq!(
        [&events[0]["reportingComponent"], &events[9]["reportingComponent"]],
        ["replication-controller", ""]
    );
    for event in &events[..10] {
        let object = &event["involvedObject"];
        assert_eq!([&event["type"], &event["source"]["component"]], ["Normal", "replication-controller"]);
        assert_eq!(
            [&object["apiVersion"], &object["kind"], &object["name"]],
            ["v1", "ReplicationController", "web"]
        );
        assert_eq!(object["uid"], web["metadata"]["uid"]);
    }
}
