//! The Helm chart. Its pods are played by a process with their arguments and their service account's token.

use std::process::Command;

use kcm_e2e::objects::{LEASES, NODES, SERVICE_ACCOUNTS, text};
use kcm_e2e::workloads::DEPLOYMENTS;
use kcm_e2e::{Process, Program, User, binary, free_port, https, wait_eq, wait_until};
use serde_json::json;

use crate::addon::define;
use crate::estate::Estate;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart");
const ADDONS: &str = "hpa-replicas-syncer,vpa-butler,machinedeployment,instanceset";

/// Returns when it is ready and leads.
fn run(estate: &Estate, release: &str, controllers: &str) -> Process {
    let (plane, port) = (&estate.plane, free_port());
    plane.run(
        "helm",
        &[
            "install",
            release,
            CHART,
            "--set",
            &format!("grantManagerRights=true,controllers={{{controllers}}}"),
        ],
    );
    let container =
        estate.api.get(&DEPLOYMENTS, "default", release)["spec"]["template"]["spec"]["containers"][0].take();
    assert_eq!(container["image"], concat!("localhost/kcm:", env!("CARGO_PKG_VERSION")));
    let mut config = plane.kubeconfig_for(User::Admin, &plane.url());
    config["users"][0]["user"] = json!({"token": plane.kubectl(&["create", "token", release])});
    let process = Process::start(
        Program::Kcm
            .command()
            .args(container["args"].as_array().unwrap().iter().map(text))
            .args([&format!("--secure-port={port}"), "--bind-address=127.0.0.1", "--kubeconfig"])
            .arg(plane.save_kubeconfig(&config)),
    );
    wait_eq(|| https::get(plane.folder(), port, "/readyz", &["-k"]), (200, "ok".to_owned()));
    wait_until("its Lease", || estate.api.find(&LEASES, "default", &format!("kcm-{release}")).is_some());
    process
}

fn may(estate: &Estate, account: &str, verb: &str, resource: &str) -> bool {
    let mut kubectl = Command::new(binary("kubectl"));
    kubectl.env("KUBECONFIG", estate.plane.kubeconfig(User::Admin)).env("HOME", estate.plane.folder());
    kubectl.args(["auth", "can-i", "-q", verb, resource, &format!("--as=system:serviceaccount:{account}")]);
    kubectl.output().unwrap().status.success()
}

#[test]
fn add_ons_get_only_their_own_roles_and_other_controllers_upstreams() {
    let estate = Estate::prepare();
    ["verticalpodautoscalers", "machines", "instancesets", "instances"]
        .iter()
        .for_each(|file| define(&estate, &format!("{file}.yaml")));
    drop(run(&estate, "alone", ADDONS));
    assert!(
        may(&estate, "default:alone", "create", "machinesets")
            && !may(&estate, "default:alone", "delete", "nodes")
    );

    let _manager = run(&estate, "mixed", "ttl,machinedeployment,vpa-butler");
    let annotations = || estate.api.get(&NODES, "", "stand-in")["metadata"]["annotations"].take();
    wait_eq(annotations, json!({"node.alpha.kubernetes.io/ttl": "0"}));
    assert!(estate.api.find(&SERVICE_ACCOUNTS, "kube-system", "ttl-controller").is_some());
    assert!(may(&estate, "kube-system:machinedeployment-controller", "create", "machinesets"));
    assert!(!may(&estate, "kube-system:vpa-butler", "create", "machinesets"));
}

#[test]
fn controllers_must_be_named_one_by_one() {
    for (value, message) in [
        ("controllers=null", "controllers"),
        ("replicas=1", "name at least one"),
        ("controllers={*}", "not the lower-case name"),
        ("controllers={vpa-buttler}", "is not an add-on"),
    ] {
        let mut helm = Command::new(binary("helm"));
        let output =
            helm.env("KUBECONFIG", "/dev/null").args(["template", CHART, "--set", value]).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && printed.contains(message), "{value}: {printed}");
    }
}
