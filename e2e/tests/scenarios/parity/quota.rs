//! What ResourceQuotas count. Most objects are made before their quota, so that admission has no part in the figures.

use kcm_client::{Patch, Request, Resource};
use kcm_e2e::objects::{self, CONFIG_MAPS, DEVICE_CLAIMS, PODS, QUOTAS, RCS, SECRETS, report_status};
use kcm_e2e::{server_is_at_least, wait_eq, wait_until};
use serde_json::{Map, Value, json};

use crate::estate::{Estate, HOLD, Plot};

const SERVICES: Resource = Resource::new("v1", "Service", "services");
const VOLUME_CLAIMS: Resource = Resource::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
const RUNTIME_CLASSES: Resource = Resource::new("node.k8s.io/v1", "RuntimeClass", "runtimeclasses");

fn used(plot: &Plot, quota: &str) -> Value {
    plot.find(&QUOTAS, quota).unwrap_or_default()["status"]["used"].take()
}

/// Creates a quota that limits each name in `expected`, and waits until it reports that usage.
#[track_caller]
fn expect(plot: &Plot, name: &str, mut spec: Value, expected: Value) {
    let names = expected.as_object().into_iter().flat_map(Map::keys);
    spec["hard"] = names.map(|name| (name, "1P")).collect();
    plot.create(&QUOTAS, &json!({"metadata": {"name": name}, "spec": spec}));
    wait_eq(|| used(plot, name), expected);
}

fn add_pod(plot: &Plot, name: &str, spec: Value) {
    let mut pod = objects::pod(name, "x");
    pod["spec"]
        .as_object_mut()
        .into_iter()
        .for_each(|own| own.extend(spec.as_object().cloned().unwrap_or_default()));
    plot.create(&PODS, &pod);
}

fn container(name: &str, requests: Value, limits: Value) -> Value {
    json!({"name": name, "image": "i", "resources": {"requests": requests, "limits": limits}})
}

fn cpu(name: &str, request: &str) -> Value {
    container(name, json!({"cpu": request}), Value::Null)
}

/// The status of a pod whose container `a` has been given these resources.
fn running_with(resources: Value, conditions: Value) -> Value {
    let status = json!({"name": "a", "image": "i", "imageID": "", "ready": true, "restartCount": 0, "resources": resources});
    json!({"containerStatuses": [status], "conditions": conditions})
}

#[test]
fn a_pod_is_charged_its_peak() {
    let estate = Estate::shared();
    let sandbox = format!("sandbox-{}", uuid::Uuid::new_v4());
    let overhead = json!({"podFixed": {"cpu": "7m", "memory": "1Mi"}});
    estate.api.create(
        &RUNTIME_CLASSES,
        "",
        &json!({"metadata": {"name": sandbox}, "handler": "h", "overhead": overhead}),
    );
    let mut sidecar = cpu("sidecar", "20m");
    sidecar["restartPolicy"] = "Always".into();
    let (growing, actual) = (
        container("a", json!({"cpu": "2"}), json!({"cpu": "2"})),
        json!({"requests": {"cpu": "1"}, "limits": {"cpu": "3"}}),
    );
    let special = json!({"hugepages-2Mi": "4Mi", "example.com/gpu": "2", "memory": "1.5Gi", "ephemeral-storage": "1500M"});
    for (spec, status, expected) in [
        (
            json!({"containers": [cpu("a", "0.5"), cpu("b", "1")]}),
            json!({}),
            json!({"cpu": "1500m", "requests.cpu": "1500m", "limits.cpu": "0"}),
        ),
        (
            json!({"initContainers": [cpu("i", "300m"), sidecar, cpu("j", "290m")], "containers": [cpu("a", "100m")]}),
            json!({}),
            json!({"cpu": "310m"}),
        ),
        (
            json!({"initContainers": [sidecar, cpu("i", "50m")], "containers": [cpu("a", "100m")]}),
            json!({}),
            json!({"cpu": "120m"}),
        ),
        (
            json!({"runtimeClassName": sandbox, "containers": [container("a", json!({"cpu": "1"}), json!({"memory": "1Gi"}))]}),
            json!({}),
            json!({"cpu": "1007m", "limits.cpu": "0", "limits.memory": "1025Mi"}),
        ),
        (
            json!({"resources": {"requests": {"cpu": "3"}, "limits": {"cpu": "4"}}, "containers": [cpu("a", "1")]}),
            json!({}),
            if server_is_at_least(34) { json!({"cpu": "3", "limits.cpu": "4"}) } else { json!({"cpu": "1"}) },
        ),
        (
            json!({"containers": [growing]}),
            running_with(actual.clone(), Value::Null),
            json!({"cpu": "2", "limits.cpu": "3"}),
        ),
        (
            json!({"containers": [growing]}),
            running_with(
                actual.clone(),
                json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]),
            ),
            json!({"cpu": "1", "limits.cpu": "3"}),
        ),
        (
            json!({"containers": [cpu("a", "1")]}),
            json!({"phase": "Succeeded"}),
            json!({"cpu": "0", "pods": "0", "count/pods": "1"}),
        ),
        (
            json!({"containers": [container("a", Value::Null, special)]}),
            json!({}),
            json!({
                "hugepages-2Mi": "4Mi", "requests.hugepages-2Mi": "4Mi", "requests.example.com/gpu": "2", "memory": "1536Mi",
                "requests.memory": "1536Mi", "ephemeral-storage": "1500M", "requests.ephemeral-storage": "1500M",
                "limits.ephemeral-storage": "1500M",
            }),
        ),
    ] {
        // Older servers drop the resources in a container's status.
        if status["containerStatuses"].is_array() && !server_is_at_least(33) {
            continue;
        }
        let plot = estate.plot();
        add_pod(&plot, "p", spec);
        estate.api.send(report_status(&plot.name, "p", status));
        await_cached(&plot);
        expect(&plot, "q", json!({}), expected);
    }
}

/// Upstream does not recount when an object appears in its cache, so each must be there before its quota is. This
/// has one more of each kind collected as garbage, which goes by the same caches.
fn await_cached(plot: &Plot) {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}});
    for (resource, spec) in [
        (PODS, objects::pod("", "")["spec"].take()),
        (SERVICES, json!({"type": "ExternalName", "externalName": "example.com"})),
        (DEVICE_CLAIMS, json!({})),
        (VOLUME_CLAIMS, claim),
    ] {
        if resource == DEVICE_CLAIMS && !server_is_at_least(34) {
            continue;
        }
        let mut litter = objects::owned(&resource, "litter", &[&objects::dangling(&CONFIG_MAPS)]);
        litter["spec"] = spec;
        if plot.create(&resource, &litter)["metadata"]["finalizers"].is_array() {
            plot.set_metadata(&resource, "litter", "finalizers", Value::Null);
        }
        wait_eq(|| plot.find(&resource, "litter"), None);
    }
}

#[test]
fn scopes_choose_which_pods_count() {
    let plot = Estate::shared().plot();
    let term = |more: Value| json!({"topologyKey": "zone", "labelSelector": {}, "namespaceSelector": more});
    let preferred = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term(json!({}))}]}});
    let required = |term| json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    add_pod(&plot, "plain", json!({"affinity": required(term(Value::Null))}));
    add_pod(&plot, "timed", json!({"activeDeadlineSeconds": 60, "affinity": preferred}));
    add_pod(
        &plot,
        "named",
        json!({"affinity": required(json!({"topologyKey": "zone", "namespaces": ["other"]}))}),
    );
    add_pod(
        &plot,
        "sized",
        json!({"containers": [cpu("a", "1")], "priorityClassName": "system-node-critical"}),
    );
    add_pod(
        &plot,
        "vital",
        json!({"containers": [cpu("a", "1")], "priorityClassName": "system-cluster-critical"}),
    );
    await_cached(&plot);
    let priority = |operator, values: &[&str]| json!({"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}});
    let cases = [
        (json!({"scopes": ["Terminating"]}), "1"),
        (json!({"scopes": ["NotTerminating"]}), "4"),
        (json!({"scopes": ["BestEffort"]}), "3"),
        (json!({"scopes": ["NotBestEffort"]}), "2"),
        (json!({"scopes": ["BestEffort", "NotTerminating"]}), "2"),
        (json!({"scopes": ["CrossNamespacePodAffinity"]}), "2"),
        (json!({"scopes": ["PriorityClass"]}), "2"),
        (priority("In", &["system-node-critical"]), "1"),
        (priority("NotIn", &["system-node-critical"]), "4"),
        (priority("DoesNotExist", &[]), "3"),
    ];
    for (number, (spec, pods)) in cases.into_iter().enumerate() {
        expect(
            &plot,
            &format!("q{number}"),
            spec,
            json!({"pods": pods, "count/pods": pods, "count/serviceaccounts": "0"}),
        );
    }
}

#[test]
fn services_claims_and_other_objects_are_counted() {
    let plot = Estate::shared().plot();
    let ports = json!([{"name": "a", "port": 80}, {"name": "b", "port": 81}]);
    for (name, r#type, allocates) in [
        ("inner", "ClusterIP", None),
        ("node", "NodePort", None),
        ("outer", "LoadBalancer", Some(true)),
        ("direct", "LoadBalancer", Some(false)),
    ] {
        let spec = json!({"type": r#type, "ports": ports, "allocateLoadBalancerNodePorts": allocates});
        plot.create(&SERVICES, &json!({"metadata": {"name": name}, "spec": spec}));
    }
    let old_style = json!({"volume.beta.kubernetes.io/storage-class": "gold"});
    for (name, size, class, annotations, attributes) in [
        ("grown", "1Gi", Some("gold"), Value::Null, Some("fast")),
        ("old", "2Gi", None, old_style, None),
        ("odd", "1073741823500m", None, Value::Null, None),
    ] {
        let spec = json!({
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}},
            "storageClassName": class, "volumeAttributesClassName": attributes,
        });
        plot.create(
            &VOLUME_CLAIMS,
            &json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec}),
        );
    }
    let status = |name, status: Value| {
        let path = VOLUME_CLAIMS.object(&plot.name, name).join("status");
        plot.estate.api.send(Request::patch(path, &Patch::Merge(json!({"status": status}))))
    };
    status("grown", json!({"allocatedResources": {"storage": "4Gi"}}));
    status("old", json!({"currentVolumeAttributesClassName": "slow"}));
    let choice = |name, class, count| json!({"name": name, "deviceClassName": class, "count": count});
    let requests = json!([
        {"name": "a", "exactly": {"deviceClassName": "gpu", "count": 2}},
        {"name": "b", "exactly": {"deviceClassName": "nic", "allocationMode": "All"}},
        {"name": "c", "firstAvailable": [choice("x", "gpu", 5), choice("y", "gpu", 3), choice("z", "nic", 1)]},
    ]);
    plot.create(
        &DEVICE_CLAIMS,
        &json!({"metadata": {"name": "devices"}, "spec": {"devices": {"requests": requests}}}),
    );
    plot.add(&SECRETS, "one", &[]);
    plot.create(&RCS, &objects::rc("web", 0));
    plot.kubectl("create job once --image=i");
    wait_until("the authority", || plot.find(&CONFIG_MAPS, "kube-root-ca.crt").is_some());
    await_cached(&plot);

    let mut all = json!({
        "services": "4", "count/services": "4", "services.nodeports": "4", "services.loadbalancers": "2",
        "persistentvolumeclaims": "3", "count/persistentvolumeclaims": "3",
        "gold.storageclass.storage.k8s.io/persistentvolumeclaims": "2", "gold.storageclass.storage.k8s.io/requests.storage": "6Gi",
        "count/resourceclaims.resource.k8s.io": "1",
        "gpu.deviceclass.resource.k8s.io/devices": "7", "nic.deviceclass.resource.k8s.io/devices": "33",
        "secrets": "1", "configmaps": "1", "replicationcontrollers": "1", "resourcequotas": "1", "count/jobs.batch": "1",
    });
    expect(&plot, "all", json!({}), all.clone());
    plot.patch(&SERVICES, "node", json!({"spec": {"type": "ClusterIP"}}));
    plot.kubectl("delete job once");
    (all["services.nodeports"], all["count/jobs.batch"]) = ("2".into(), "0".into());
    wait_eq(|| used(&plot, "all"), all);

    let attributes = |operator, values: &[&str]| json!({"scopeSelector": {"matchExpressions": [{"scopeName": "VolumeAttributesClass", "operator": operator, "values": values}]}});
    for (name, spec, claims, storage) in [
        ("any", attributes("Exists", &[]), "2", "6Gi"),
        ("slow", attributes("In", &["slow"]), "1", "2Gi"),
        ("none", attributes("DoesNotExist", &[]), "1", "1073741824"),
    ] {
        expect(&plot, name, spec, json!({"persistentvolumeclaims": claims, "requests.storage": storage}));
    }
}

#[test]
fn quota_is_enforced_and_freed_as_pods_end() {
    let plot = Estate::shared().plot();
    plot.kubectl("create quota q --hard=pods=3,secrets=1,count/nodes=1,count/events=1");
    let status = || plot.find(&QUOTAS, "q").unwrap()["status"].take();
    let hard = json!({"pods": "3", "secrets": "1", "count/nodes": "1", "count/events": "1"});
    wait_eq(status, json!({"hard": hard, "used": {"pods": "0", "secrets": "0"}}));
    let create = |name| {
        let mut pod = objects::pod(name, "x");
        (pod["spec"]["nodeName"], pod["metadata"]["finalizers"]) = ("stand-in".into(), json!([HOLD]));
        plot.estate.api.try_send(Request::create(PODS.collection(&plot.name), &pod))
    };
    ["done", "lost", "quick"].into_iter().for_each(|name| wait_until("admission", || create(name).is_ok()));
    wait_eq(|| status()["used"]["pods"].take(), "3");

    plot.estate.api.send(report_status(&plot.name, "done", json!({"phase": "Succeeded"})));
    wait_eq(|| status()["used"]["pods"].take(), "2");
    plot.kubectl("delete pod lost --grace-period=1 --wait=false");
    plot.set_metadata(&PODS, "quick", "finalizers", Value::Null);
    plot.kubectl("delete pod quick --force");
    // Upstream notices that the grace period has passed at its next recount, which a new limit brings about.
    let mut limits = 4..;
    wait_until("the lost pod to stop counting", || {
        plot.patch(&QUOTAS, "q", json!({"spec": {"hard": {"pods": limits.next()}}}));
        status()["used"]["pods"] == "0"
    });
    plot.patch(
        &QUOTAS,
        "q",
        json!({"spec": {"hard": {"pods": "0", "secrets": null, "count/nodes": null, "count/events": null}}}),
    );
    wait_eq(status, json!({"hard": {"pods": "0"}, "used": {"pods": "0"}}));
    wait_until("a refusal", || {
        create("surplus").is_err_and(|error| error.to_string().contains("exceeded quota"))
    });
}

/// Each quota is right before the manager starts, so that only the change can bring about its recount.
#[test]
fn each_kind_of_change_that_frees_quota_is_noticed() {
    let plot = Estate::prepare().plot();
    let api = &plot.estate.api;
    add_pod(&plot, "ending", json!({"activeDeadlineSeconds": 60}));
    add_pod(&plot, "resized", json!({"containers": [cpu("a", "1")]}));
    add_pod(&plot, "timed", json!({"priorityClassName": "system-node-critical"}));
    plot.kubectl("create service nodeport web --tcp=80");
    plot.add(&SECRETS, "one", &[]);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    plot.create(&VOLUME_CLAIMS, &json!({"metadata": {"name": "grown"}, "spec": claim}));
    let status = |resource: &Resource, name: &str, status: Value| {
        api.send(Request::patch(
            resource.object(&plot.name, name).join("status"),
            &Patch::Merge(json!({"status": status})),
        ));
    };
    let resize =
        |cpu: &str| status(&PODS, "resized", running_with(json!({"requests": {"cpu": cpu}}), Value::Null));
    type Case<'a> = (&'a [&'a str], &'a str, [&'a str; 2], &'a dyn Fn());
    let cases: [Case; 6] = [
        (&["Terminating", "BestEffort"], "pods", ["1", "0"], &|| {
            status(&PODS, "ending", json!({"phase": "Failed"}))
        }),
        (&["NotTerminating", "PriorityClass"], "pods", ["1", "0"], &|| {
            drop(plot.patch(&PODS, "timed", json!({"spec": {"activeDeadlineSeconds": 9}})))
        }),
        (&[], "cpu", ["2", "1"], &|| resize("1")),
        (&[], "services.nodeports", ["1", "0"], &|| {
            drop(plot.patch(&SERVICES, "web", json!({"spec": {"type": "ClusterIP"}})))
        }),
        (&[], "requests.storage", ["3Gi", "1Gi"], &|| {
            status(&VOLUME_CLAIMS, "grown", json!({"allocatedResources": {"storage": "1Gi"}}))
        }),
        (&[], "secrets", ["1", "0"], &|| drop(plot.kubectl("delete secret one"))),
    ];
    status(&VOLUME_CLAIMS, "grown", json!({"allocatedResources": {"storage": "3Gi"}}));
    resize("2");
    for (number, (scopes, name, [before, after], change)) in cases.iter().enumerate() {
        let (quota, hard) = (format!("q{number}"), json!({*name: "1P"}));
        plot.create(&QUOTAS, &json!({"metadata": {"name": quota}, "spec": {"hard": hard, "scopes": scopes}}));
        status(&QUOTAS, &quota, json!({"hard": hard, "used": {*name: before}}));
        plot.estate.start_manager(&[]);
        expect(&plot, "sentinel", json!({}), json!({"count/jobs.batch": "0"}));
        assert_eq!(used(&plot, &quota)[name], *before);
        change();
        wait_eq(|| used(&plot, &quota)[name].take(), *after);
        plot.kubectl(&format!("delete quota sentinel {quota}"));
    }

    plot.estate.start_manager(&["--resource-quota-sync-period=1s"]);
    expect(&plot, "drifting", json!({}), json!({"secrets": "0"}));
    for _ in 0..3 {
        status(&QUOTAS, "drifting", json!({"used": {"secrets": "7"}}));
        wait_eq(|| used(&plot, "drifting"), json!({"secrets": "0"}));
    }
}
