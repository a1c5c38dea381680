//! Each cached form against the server's JSON for the same object.

use kcm_client::{Encoded, Request, Stop};
use kcm_e2e::objects::{self, CONFIG_MAPS, NODES, PODS, RCS, report_status};
use kcm_e2e::{Api, ControlPlane, wait_eq};
use kcm_informer::{Cached, Factory, Meta, ObjectKey};
use kcm_model::{AttachedVolume, Footprint, Node, Phase, Pod, ReplicationController, Taint};
use serde_json::{Value, json};

fn fetch<T: Cached>(api: &Api, path: kcm_client::Path) -> T {
    T::decode(&api.try_send(Request::get(path).accept(T::ACCEPT)).expect("cannot read"))
        .expect("cannot decode")
}

fn meta_of(json: &Value) -> Meta {
    Meta::decode(&Encoded::from(json)).expect("cannot decode")
}

#[test]
fn the_pod_view_agrees_with_the_json() {
    let plane = ControlPlane::shared();
    let (api, namespace) = (plane.admin(), plane.namespace("view"));
    let container = |name, policy: Option<&str>| json!({"name": name, "image": "i", "restartPolicy": policy});
    let status = |name, restarts| json!({"name": name, "image": "i", "imageID": "", "ready": true, "restartCount": restarts});
    let owner = json!({"metadata": {"name": "web", "uid": "u-1"}});
    api.create(
        &PODS,
        &namespace,
        &json!({
            "metadata": {
                "name": "p",
                "labels": {"b": "", "a": "1"},
                "annotations": {"controller.kubernetes.io/pod-deletion-cost": "-7", "other": "é"},
                "finalizers": ["example.com/keep"],
                "ownerReferences": objects::controlled_by(&owner),
            },
            "spec": {
                "nodeName": "node",
                "initContainers": [container("once", None), container("sidecar", Some("Always"))],
                "containers": [container("x", None), container("y", None)],
            },
        }),
    );
    api.send(report_status(
        &namespace,
        "p",
        json!({
            "phase": "Running",
            "startTime": "2025-01-01T00:00:01Z",
            "podIPs": [{"ip": "fd00::1"}, {"ip": "10.0.0.1"}],
            "conditions": [
                {"type": "Initialized", "status": "True", "lastTransitionTime": "2025-01-01T00:00:00Z"},
                {"type": "Ready", "status": "True", "lastTransitionTime": "2025-01-02T03:04:05Z"},
            ],
            "initContainerStatuses": [status("once", 9), status("sidecar", 2)],
            "containerStatuses": [status("x", 1), status("y", 4)],
        }),
    ));
    let json =
        api.send(Request::delete_with(PODS.object(&namespace, "p"), &json!({"gracePeriodSeconds": 17})));

    let actual = fetch::<Pod>(&api, PODS.object(&namespace, "p"));
    let expected = Pod {
        meta: meta_of(&json),
        node_name: "node".into(),
        phase: Phase::Running,
        ready: true,
        ready_since: "2025-01-02T03:04:05Z".parse().ok(),
        deletion_cost: -7,
        restarts: 4,
        sidecar_restarts: 2,
        rejection: None,
        is_evicted: false,
        footprint: Footprint { is_best_effort: true, ..Footprint::default() },
        started: "2025-01-01T00:00:01Z".parse().ok(),
        container_requests: actual.container_requests.clone(),
        details: None,
        traits: actual.traits.clone(),
        ipv4: "10.0.0.1".parse().ok(),
        ipv6: "fd00::1".parse().ok(),
        may_run_a_container: true,
    };
    assert_eq!(actual, expected);
    let tolerations = actual.traits.tolerations().into_iter().map(|(own, seconds)| {
        json!({"key": own.key, "operator": own.operator, "effect": own.effect, "tolerationSeconds": seconds})
    });
    assert_eq!(Value::from_iter(tolerations), json["spec"]["tolerations"]);
    assert_eq!(
        actual.container_requests.by_container("cpu"),
        ["x", "y", "sidecar"].map(|name| (name.into(), None))
    );
    assert_eq!(fetch::<Meta>(&api, PODS.object(&namespace, "p")), expected.meta);
    let meta = expected.meta;
    assert_eq!(
        (meta.deletion.unwrap().grace_seconds, meta.generation, meta.labels.get("b")),
        (17, 2, Some(""))
    );
    assert!(
        meta.created.is_some()
            && meta.finalizers.len() == 1
            && meta.controller().unwrap().block_owner_deletion
    );
}

#[test]
fn the_node_view_agrees_with_the_json() {
    let plane = ControlPlane::shared();
    let (changed, reported) = ("2024-05-06T07:08:09Z", "2024-05-06T08:00:00Z");
    let annotations =
        json!({Node::TTL: "15", "volumes.kubernetes.io/controller-managed-attach-detach": "true"});
    let taint = json!({"key": "example.com/odd", "value": "v", "effect": "NoSchedule", "timeAdded": changed});
    let json = plane.admin().create(
        &NODES,
        "",
        &json!({
            "metadata": {"name": "view", "annotations": annotations},
            "spec": {"unschedulable": true, "taints": [taint], "podCIDRs": ["10.0.0.0/24"]},
            "status": {
                "conditions": [
                    {"type": "DiskPressure", "status": "False"},
                    {"type": "Ready", "status": "True", "lastTransitionTime": changed, "lastHeartbeatTime": reported},
                ],
                "allocatable": {"cpu": "1500m", "memory": "1Gi", "pods": "9"},
                "volumesInUse": ["mounted"],
                "volumesAttached": [{"name": "attached", "devicePath": "/dev/a"}],
            },
        }),
    );
    let allocatable = [("cpu", "1500m"), ("memory", "1Gi")].map(|(name, text)| (name, text.parse().unwrap()));
    let taints = [("example.com/odd", "v", changed.parse().ok()), ("node.kubernetes.io/not-ready", "", None)]
        .map(|(key, value, added)| Taint {
            key: key.into(),
            value: value.into(),
            effect: "NoSchedule".into(),
            added,
        });
    let expected = Node {
        meta: meta_of(&json),
        ready: true,
        ready_since: changed.parse().ok(),
        taints: taints.into(),
        unschedulable: true,
        allocatable: allocatable.into_iter().collect(),
        conditions: [("DiskPressure".into(), "False".into()), ("Ready".into(), "True".into())].into(),
        heartbeat: reported.parse().ok(),
        pod_ranges: ["10.0.0.0/24".into()].into(),
        ttl: Some("15".into()),
        is_attached_for: true,
        volumes_in_use: ["mounted".into()].into(),
        volumes_attached: [AttachedVolume { name: "attached".into(), device_path: "/dev/a".into() }].into(),
    };
    assert_eq!(fetch::<Node>(&plane.admin(), NODES.object("", "view")), expected);
}

#[test]
fn only_a_pod_that_never_ran_counts_as_rejected() {
    let plane = ControlPlane::shared();
    let (api, namespace) = (plane.admin(), plane.namespace("view"));
    let ran = json!([{"name": "app", "image": "i", "imageID": "", "ready": false, "restartCount": 0}]);
    for (name, message, containers, expected) in [
        ("evicted", "The node was low on memory", &ran, None),
        ("rejected", "Pod was rejected: no room", &ran, Some("Why")),
        ("silent", "", &Value::Null, Some("Why")),
    ] {
        api.create(&PODS, &namespace, &objects::pod(name, "x"));
        let status =
            json!({"phase": "Failed", "reason": "Why", "message": message, "containerStatuses": containers});
        api.send(report_status(&namespace, name, status));
        assert_eq!(
            fetch::<Pod>(&api, PODS.object(&namespace, name)).rejection.as_deref(),
            expected,
            "{name}"
        );
    }
}

#[test]
fn a_document_is_the_json_less_managed_fields() {
    let plane = ControlPlane::shared();
    let (api, namespace) = (plane.admin(), plane.namespace("view"));
    let mut json = api.create(&RCS, &namespace, &objects::rc("web", 0));
    let document = fetch::<ReplicationController>(&api, RCS.object(&namespace, "web"));
    assert!(json["metadata"].as_object_mut().unwrap().remove("managedFields").is_some());
    assert_eq!(document.parse::<Value>().unwrap(), json);
    assert_eq!((document.meta(), document.template_labels.get("tier")), (&meta_of(&json), Some("fe")));
}

#[test]
fn a_metadata_informer_follows_any_resource() {
    let plane = ControlPlane::shared();
    let (api, namespace) = (plane.admin(), plane.namespace("view"));
    let listed =
        api.create(&CONFIG_MAPS, &namespace, &json!({"metadata": {"name": "c"}, "data": {"k": "v"}}));
    let (factory, stop) = (Factory::new(api.client().clone()).unwrap(), Stop::new());
    let informer = factory.informer_of::<Meta>(CONFIG_MAPS).unwrap();
    factory.start(&stop);
    let _stop = stop.drop_guard();

    let cached = || informer.get(&ObjectKey::new(&namespace, "c")).as_deref().cloned();
    wait_eq(cached, Some(meta_of(&listed)));
    let watched = api.patch(&CONFIG_MAPS, &namespace, "c", json!({"metadata": {"labels": {"a": "b"}}}));
    wait_eq(cached, Some(meta_of(&watched)));
    api.delete(&CONFIG_MAPS, &namespace, "c");
    wait_eq(cached, None);
}
