//! Starting and stopping.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kcm_e2e::{Authority, ControlPlane, Process, Program, User, wait_eq, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::scene::Scene;

#[track_caller]
fn fails_with_one_line(mut process: Process, cause: &str) {
    let (status, log) = (process.wait(), process.log());
    assert_eq!((status.code(), log.lines().count()), (Some(1), 1), "{log}");
    assert!(log.contains(cause), "{log}");
}

#[test]
fn bad_input_gives_one_line_naming_the_cause() {
    let malformed = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&malformed, "clusters: [\n").unwrap();
    let missing = Path::new("/no/such/file");
    for (kubeconfig, flags, cause) in [
        (missing, &[][..], r#"kubeconfig "/no/such/file": No such file"#),
        (malformed.path(), &[], "not a valid kubeconfig at line"),
        (missing, &["--no-such-flag"], "--no-such-flag"),
        (missing, &["--concurrent-rc-syncs=many"], "--concurrent-rc-syncs"),
        (missing, &["--leader-elect", "--leader-elect-lease-duration=1s"], "longer than the renew deadline"),
        (missing, &["--controllers=typo"], r#""typo" is not one of"#),
    ] {
        fails_with_one_line(Program::Kcm.start(kubeconfig, flags), cause);
    }
}

#[test]
fn a_wrong_ca_gives_one_line_naming_the_cause() {
    let plane = ControlPlane::shared();
    for name in ["other", "kcm-e2e"] {
        let mut config = plane.kubeconfig_for(User::Manager, &plane.url());
        let wrong = BASE64_STANDARD.encode(Authority::new(name).certificate());
        config["clusters"][0]["cluster"]["certificate-authority-data"] = wrong.into();
        fails_with_one_line(
            Program::Kcm.start(&plane.save_kubeconfig(&config), &[]),
            "certificate is not trusted",
        );
    }
}

#[test]
fn the_version_is_printed() {
    let output = Program::Kcm.command().arg("--version").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), format!("kcm {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn an_unreachable_server_is_retried_until_it_answers() {
    let mut scene = Scene::on(ControlPlane::start().into(), kcm_e2e::proxy::Protocol::Http2);
    scene.create_web(2);
    scene.plane.kill_api_server();
    scene.manager = Some(Program::Kcm.start(&scene.plane.kubeconfig(User::Manager), &[]));
    wait_until("two tries", || scene.manager().log().matches("Connection refused").count() >= 2);
    assert!(scene.manager().log().contains(&scene.plane.url()));
    scene.plane.start_api_server();
    scene.settles_at(2, 2);
}

#[test]
fn sigterm_lets_sent_requests_finish_and_starts_no_more() {
    let mut scene = Scene::start();
    let gate = scene.gate_creates();
    gate.admit(1);
    scene.create_web(100);
    wait_eq(|| scene.pod_requests("POST").len(), 3);
    scene.manager().signal(Signal::SIGTERM);
    wait_until("the signal to arrive", || scene.manager().log().contains("stopping"));
    gate.open();
    assert!(scene.manager().wait().success());
    wait_eq(|| scene.answered_creates(), 3);
    assert_eq!((scene.pod_requests("POST").len(), scene.failure()), (3, None));
}

#[test]
fn the_most_detailed_log_names_controller_and_object_and_holds_no_token() {
    let mut scene = Scene::prepare();
    scene.start_manager(&["-v=10", "--logging-format=json"]);
    scene.create_web(1);
    scene.settles_at(1, 1);
    scene.manager().signal(Signal::SIGTERM);
    scene.manager().wait();
    let (log, config) = (scene.manager().log(), scene.plane.kubeconfig_for(User::ManagerToken, ""));
    // Every service-account token starts like this.
    assert!(!log.contains("eyJ") && !log.contains(config["users"][0]["user"]["token"].as_str().unwrap()));

    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let context = json!({"name": "sync", "controller": "replication-controller", "object": format!("{}/web", scene.namespace)});
    assert!(lines.iter().any(|line| line["message"] == "synced" && line["span"] == context), "{log}");
}

#[test]
fn master_overrides_the_kubeconfigs_server() {
    let mut scene = Scene::prepare();
    let master = format!("--master={}", scene.proxy.url());
    let elsewhere = scene.plane.kubeconfig_for(User::ManagerToken, "https://127.0.0.1:1");
    scene.manager = Some(Program::Kcm.start(&scene.plane.save_kubeconfig(&elsewhere), &[&master]));
    scene.create_web(1);
    scene.settles_at(1, 1);
}

#[test]
fn a_healthy_manager_logs_only_its_start() {
    let mut scene = Scene::start();
    scene.create_web(5);
    scene.settles_at(5, 5);
    scene.scale(1);
    scene.settles_at(1, 5);
    let log = scene.manager().log();
    assert!(
        log.lines().all(|line| line.contains("INFO connected") || line.contains("INFO started")),
        "{log}"
    );
}
