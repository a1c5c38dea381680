//! All controllers at once, under kubeadm's flags.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kcm_e2e::objects::{
    ADMISSION_POLICIES, ATTACHMENTS, ATTRIBUTE_CLASSES, CLAIMS, DEVICE_CLAIMS, DEVICE_TEMPLATES, ENDPOINTS,
    NODES, PODS, SERVICE_RANGES, SERVICES, SIGNING_REQUESTS, SLICES, VOLUMES, name,
};
use kcm_e2e::{Heartbeats, Program, server_is_at_least, wait_eq, wait_for, wait_until};
use serde_json::json;

use crate::depot::Depot;
use crate::estate::Estate;
use crate::scene::EMPTY_PLAN;

pub fn start(estate: &Estate, program: Program) {
    let flags = estate.plane.kubeadm_flags();
    estate.start_program(program, &Vec::from_iter(flags.iter().map(String::as_str).chain(["-v=1"])));
}

#[test]
fn both_start_the_same_41_controllers() {
    let estate = Estate::prepare();
    let [theirs, ours] = [Program::Upstream, Program::Kcm].map(|program| {
        start(&estate, program);
        wait_for("all controllers", || {
            let text = if program == Program::Kcm { estate.fetch("/metrics").1 } else { estate.log() };
            let start = if program == Program::Kcm {
                r#"running_managed_controllers{manager="kube-controller-manager",name=""#
            } else {
                r#""Started controller" controller=""#
            };
            let names: BTreeSet<_> = text
                .lines()
                .filter_map(|line| Some(line.split_once(start)?.1.split('"').next()?.to_owned()))
                .collect();
            Some(names).filter(|names| names.len() >= 41)
        })
    });
    assert_eq!((ours.len(), &ours), (41, &theirs));
    wait_eq(|| estate.fetch("/readyz"), (200, "ok".to_owned()));
}

/// The version of everything that these controllers write.
fn versions(estate: &Estate) -> BTreeSet<String> {
    let objects = [
        NODES,
        PODS,
        ENDPOINTS,
        SLICES,
        CLAIMS,
        VOLUMES,
        ATTACHMENTS,
        SERVICE_RANGES,
        DEVICE_CLAIMS,
        ATTRIBUTE_CLASSES,
        SIGNING_REQUESTS,
        ADMISSION_POLICIES,
    ]
    .into_iter()
    .filter(|resource| {
        server_is_at_least(34) || ![SERVICE_RANGES, DEVICE_CLAIMS, ATTRIBUTE_CLASSES].contains(resource)
    })
    .flat_map(|resource| {
        estate.api.list(&resource, "").into_iter().map(move |object| {
            format!("{resource} {} {}", name(&object), object["metadata"]["resourceVersion"])
        })
    });
    objects.filter(|line| !line.contains("probe")).collect()
}

/// Gives work to the controllers that volumes and endpoints leave idle, and waits until it is done.
pub fn furnish(depot: &Depot) {
    let has_devices = server_is_at_least(34);
    if has_devices {
        depot.add_global(&ATTRIBUTE_CLASSES, "gold", json!({"driverName": "a", "parameters": {"a": "b"}}));
        let devices =
            json!({"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.example.com"}}]});
        depot.create(
            &DEVICE_TEMPLATES,
            &json!({"metadata": {"name": "gpu"}, "spec": {"spec": {"devices": devices}}}),
        );
    }
    let volume =
        json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": depot.claim_spec()}}});
    depot.add_pod(
        "waiting",
        None,
        json!({"volumes": [volume], "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}),
    );
    let rule =
        json!({"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "object.nothing == 1"}]});
    depot.add_global(&ADMISSION_POLICIES, "odd", json!({"spec": policy}));
    let line = "req -new -nodes -newkey ed25519 -keyout /dev/null -subj /CN=a";
    let request =
        BASE64_STANDARD.encode(Command::new("openssl").args(line.split(' ')).output().unwrap().stdout);
    let spec = json!({"signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"], "request": request});
    depot.add_global(&SIGNING_REQUESTS, "user", json!({"spec": spec}));
    depot.estate.plane.kubectl(&["certificate", "approve", &depot.named("user")]);
    wait_until("the work", || {
        depot.global(&SIGNING_REQUESTS, "user")["status"]["certificate"].is_string()
            && depot.global(&ADMISSION_POLICIES, "odd")["status"]["typeChecking"]["expressionWarnings"]
                .is_array()
            && depot.find(&CLAIMS, "waiting-scratch").is_some()
            && (!has_devices || depot.list(&DEVICE_CLAIMS).len() == 1)
    });
}

#[test]
fn volumes_and_endpoints_pass_both_ways_unchanged() {
    for managers in [
        [Program::Upstream, Program::Kcm, Program::Upstream],
        [Program::Kcm, Program::Upstream, Program::Kcm],
    ] {
        let depot = Depot(Estate::prepare().plot());
        let (estate, nodes) = (&depot.estate, ["a", "b"]);
        estate.api.delete(&NODES, "", "stand-in");
        nodes.iter().for_each(|node| depot.add_host(node));
        let _heartbeats =
            Heartbeats::start(&estate.api, nodes.map(|node| depot.named(node)), Duration::from_secs(2));
        start(estate, managers[0]);
        for (node, port) in nodes.into_iter().zip([8080, 8081]) {
            depot.add_bound(node, json!({}));
            let container =
                json!({"name": "a", "image": "a", "ports": [{"name": "http", "containerPort": port}]});
            let pod = depot.add_pod(node, Some(node), json!({"containers": [container], "volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": node}}]}));
            depot.set_metadata(&PODS, node, "labels", json!({"app": "web"}));
            depot.make_ready(&pod);
            depot.attach(node);
            wait_eq(|| depot.listed(node).len(), 1);
            depot.set_mounted(node, &[node]);
        }
        let numbered = (1..=4).map(|port| json!({"name": format!("p{port}"), "port": port, "appProtocol": (port == 2).then_some("h2c")}));
        let ports =
            Vec::from_iter(numbered.chain([json!({"name": "web", "port": 80, "targetPort": "http"})]));
        depot.create(
            &SERVICES,
            &json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": ports}}),
        );
        depot.create(&SERVICES, &json!({"metadata": {"name": "empty"}, "spec": {"selector": {"app": "none"}, "ports": [{"port": 1}]}}));
        depot.create(&SERVICES, &json!({"metadata": {"name": "outside"}, "spec": {"ports": [{"port": 1}]}}));
        depot.create(&ENDPOINTS, &json!({"metadata": {"name": "outside"}, "subsets": [{"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 1}]}]}));
        furnish(&depot);

        let flags = estate.plane.kubeadm_flags();
        for (round, successor) in managers[1..].iter().enumerate() {
            wait_eq(
                || estate.plan(&Vec::from_iter(flags.iter().map(String::as_str))),
                (Some(0), EMPTY_PLAN.to_owned()),
            );
            let before = versions(estate);
            start(estate, *successor);
            // New work that is done shows that each controller has started, and has had its first pass.
            let probe = format!("probe{round}");
            depot.add_bound(&probe, json!({"csi": null, "fc": {"wwids": [probe]}}));
            depot.create(&SERVICES, &json!({"metadata": {"name": probe}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 1}]}}));
            depot.add_host(&probe);
            depot.add_user(&probe, &probe, &probe);
            wait_until("the probes", || {
                let has_probe = |resource| depot.names(&resource).iter().any(|name| name.starts_with(&probe));
                has_probe(ENDPOINTS)
                    && has_probe(SLICES)
                    && depot.listed(&probe).len() == 1
                    && depot.global(&NODES, &probe)["spec"]["podCIDR"].is_string()
            });
            assert_eq!(
                Vec::from_iter(before.symmetric_difference(&versions(estate))),
                [""; 0],
                "after {successor:?} took over"
            );
        }
    }
}
