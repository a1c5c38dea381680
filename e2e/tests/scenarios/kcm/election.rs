//! Several managers on one Lease.

use std::time::Duration;

use kcm_e2e::objects::{self, LEASES, RCS};
use kcm_e2e::proxy::{Action, Gate, Protocol, Proxy, Seen};
use kcm_e2e::{ControlPlane, Process, Program, User, wait_eq, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::scene::Scene;

const LEASE: &str = "kube-controller-manager";
/// A Lease that no test waits out, so that a takeover proves a release.
const ENDLESS: &[&str] = &["--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=59m"];

/// A manager behind a proxy of its own.
struct Candidate {
    process: Process,
    proxy: Proxy,
}

impl Candidate {
    fn start(scene: &Scene, program: Program, flags: &[&str]) -> Self {
        let proxy = Proxy::start(&scene.plane, &scene.namespace, Protocol::Http2);
        let namespace = format!("--leader-elect-resource-namespace={}", scene.namespace);
        let flags = [Program::UNLIMITED, &["--leader-elect=true", &namespace], flags].concat();
        Self { process: program.start(proxy.kubeconfig(), &flags), proxy }
    }

    fn leader(scene: &Scene, program: Program, flags: &[&str]) -> Self {
        let leader = Self::start(scene, program, flags);
        scene.round_trip();
        leader
    }

    /// Returns once the candidate has looked at the Lease a few times.
    fn standby(scene: &Scene, program: Program, flags: &[&str]) -> Self {
        let standby = Self::start(scene, program, flags);
        wait_until("polls", || standby.proxy.seen(|seen| seen.path.ends_with(LEASE)).len() >= 3);
        standby
    }

    fn writes(&self) -> Vec<Seen> {
        self.proxy.seen(|seen| seen.method != "GET")
    }

    fn creates(&self) -> usize {
        self.proxy.seen(|seen| seen.is("POST", "pods")).len()
    }
}

fn lease(scene: &Scene) -> Value {
    scene.api.get(&LEASES, &scene.namespace, LEASE)
}

#[test]
fn sigterm_hands_over_to_a_warm_standby_that_wrote_nothing() {
    let scene = Scene::prepare();
    let mut leader = Candidate::leader(&scene, Program::Kcm, ENDLESS);
    let standby = Candidate::standby(&scene, Program::Kcm, ENDLESS);
    scene.create_web(3);
    scene.settles_at(3, 3);
    assert!(standby.writes().is_empty());
    assert!(!standby.proxy.seen(|seen| seen.is_snapshot("pods")).is_empty());

    leader.process.signal(Signal::SIGTERM);
    assert!(leader.process.wait().success());
    let release = leader.writes().pop().unwrap().json();
    assert!(release["metadata"]["annotations"]["kcm/handover.v1"].as_str().unwrap().contains("pods"));
    scene.scale(5);
    scene.settles_at(5, 5);
    assert!(
        standby.proxy.seen(|seen| seen.query.starts_with("limit=1&") || seen.query == "limit=1").is_empty()
    );
    assert_eq!((standby.creates(), lease(&scene)["spec"]["leaseTransitions"].take()), (2, json!(1)));

    let identity = lease(&scene)["spec"]["holderIdentity"].as_str().unwrap().to_owned();
    let announced = |event: &Value| event["message"] == format!("{identity} became leader");
    wait_until("an Event", || scene.events("LeaderElection").iter().any(announced));
}

/// The standby's cache has missed the leader's pods.
fn a_stale_standby_catches_up_first(signal: Signal, flags: &[&str]) {
    let scene = Scene::prepare();
    let leader = Candidate::leader(&scene, Program::Kcm, flags);
    let standby = Candidate::standby(&scene, Program::Kcm, flags);
    standby.proxy.watches("pods").freeze();
    scene.create_web(4);
    scene.settles_at(4, 4);
    leader.process.signal(signal);
    wait_eq(|| lease(&scene)["spec"]["leaseTransitions"].take(), 1);
    scene.scale(5);
    scene.settles_at(5, 5);
    assert_eq!(standby.creates(), 1);
}

#[test]
fn a_stale_standby_catches_up_after_a_release() {
    a_stale_standby_catches_up_first(Signal::SIGTERM, ENDLESS);
}

#[test]
fn a_stale_standby_catches_up_after_a_crash() {
    a_stale_standby_catches_up_first(Signal::SIGKILL, &[]);
}

#[test]
fn a_thawed_leader_that_was_deposed_starts_no_write() {
    let scene = Scene::prepare();
    let mut leader = Candidate::leader(&scene, Program::Kcm, &[]);
    let _standby = Candidate::standby(&scene, Program::Kcm, &[]);
    scene.create_web(0);
    scene.settles_at(0, 0);
    leader.process.signal(Signal::SIGSTOP);
    // Events that call for pods pile up in its socket, and those that would show the pods never come.
    leader.proxy.watches("pods").hold();
    scene.scale(3);
    scene.settles_at(3, 3);

    let before = leader.writes().len();
    leader.process.signal(Signal::SIGCONT);
    assert_eq!(leader.process.wait().code(), Some(1));
    assert!(leader.process.log().contains("lost the leader election"));
    assert_eq!(leader.writes().len(), before);
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_before_its_lease_expires() {
    let scene = Scene::prepare();
    let mut leader = Candidate::leader(&scene, Program::Kcm, &["--kube-api-qps=5", "--kube-api-burst=1"]);
    leader.proxy.intercept(|seen| match seen.is("PUT", "leases") {
        true => Action::refuse(500, "InternalError", "no renewals"),
        false => Action::Forward,
    });
    scene.create_web(400);
    assert_eq!(leader.process.wait().code(), Some(1));
    assert!(leader.process.log().contains("lost the leader election: no renewals"));

    let renewed = leader.proxy.seen(|seen| {
        seen.method != "GET" && seen.path.contains("/leases") && matches!(seen.code(), Some(200 | 201))
    });
    let last_create = leader.proxy.seen(|seen| seen.is("POST", "pods")).pop().unwrap();
    assert!(last_create.started < renewed.last().unwrap().started + Duration::from_secs(15));
}

#[test]
fn a_lease_with_old_timestamps_is_live_while_it_changes() {
    let scene = Scene::prepare();
    let renewal = |number: usize| {
        let time = format!("2001-01-01T00:00:00.{number:06}Z");
        json!({"metadata": {"name": LEASE}, "spec": {"holderIdentity": "other", "leaseDurationSeconds": 10, "renewTime": time}})
    };
    scene.api.create(&LEASES, &scene.namespace, &renewal(0));
    let standby = Candidate::start(&scene, Program::Kcm, &[]);
    let mut numbers = 1..;
    wait_until("the standby to look for longer than the lease lasts", || {
        scene.api.patch(&LEASES, &scene.namespace, LEASE, renewal(numbers.next().unwrap()));
        let polls = standby.proxy.seen(|seen| seen.path.ends_with(LEASE));
        polls.last().is_some_and(|last| last.started - polls[0].started > Duration::from_secs(11))
    });
    assert!(standby.writes().is_empty());
    scene.round_trip();
}

#[test]
fn leadership_passes_from_upstream_to_kcm_and_back() {
    let scene = Scene::prepare();
    let first = Candidate::leader(&scene, Program::Upstream, &[]);
    let ours = Candidate::standby(&scene, Program::Kcm, &[]);
    scene.create_web(2);
    scene.settles_at(2, 2);
    assert!(ours.writes().is_empty());

    drop(first);
    scene.scale(4);
    scene.settles_at(4, 4);
    let second = Candidate::standby(&scene, Program::Upstream, &[]);
    assert_eq!((ours.creates(), second.writes().len()), (2, 0));

    ours.process.signal(Signal::SIGTERM);
    wait_eq(|| lease(&scene)["spec"]["leaseTransitions"].take(), 2);
    scene.scale(5);
    scene.settles_at(5, 5);
    assert_eq!(second.creates(), 1);
}

#[test]
fn kcm_runs_some_controllers_beside_upstream_under_a_lease_of_its_own() {
    let scene = Scene::on(ControlPlane::start().into(), Protocol::Http2);
    let role = [
        "create",
        "clusterrole",
        "kcm-lease",
        "--verb=get,update",
        "--resource=leases",
        "--resource-name=kcm",
    ];
    scene.plane.kubectl(&role);
    scene.plane.grant("kcm-lease", "system:kube-controller-manager");
    let mut command = Program::Upstream.command();
    command.args([
        "--controllers=*,-replicationcontroller",
        "--use-service-account-credentials",
        "--secure-port=0",
    ]);
    let _upstream = Process::start(command.arg("--kubeconfig").arg(scene.plane.kubeconfig(User::Manager)));
    let flags = ["--leader-elect-resource-name=kcm", "--leader-elect-resource-namespace=kube-system"];
    let ours = Candidate::leader(&scene, Program::Kcm, &flags);

    scene.create_rc(&objects::rc("web", 3));
    scene.settles_at(3, 3);
    // Upstream's garbage collector cleans up after our controller.
    scene.api.delete(&RCS, &scene.namespace, "web");
    wait_eq(|| scene.pods().len(), 0);
    assert_eq!(ours.creates(), 3);
}

#[test]
fn the_lease_is_not_released_while_a_create_may_still_land() {
    for unknown in [Action::LandLate(Gate::shut()), Action::refuse(201, "", "a Status in place of the pod")] {
        let scene = Scene::prepare();
        let mut leader = Candidate::leader(&scene, Program::Kcm, ENDLESS);
        leader
            .proxy
            .intercept(move |seen| if seen.is("POST", "pods") { unknown.clone() } else { Action::Forward });
        scene.create_web(1);
        wait_until("a failure", || scene.failure().is_some());
        leader.process.signal(Signal::SIGTERM);
        assert!(leader.process.wait().success());
        assert_ne!(lease(&scene)["spec"]["holderIdentity"], "");
    }
}

#[test]
fn deleting_the_lease_does_not_make_a_second_leader() {
    let scene = Scene::prepare();
    let _leader = Candidate::leader(&scene, Program::Kcm, ENDLESS);
    let standby = Candidate::standby(&scene, Program::Kcm, ENDLESS);
    let holder = lease(&scene)["spec"]["holderIdentity"].take();
    scene.api.delete(&LEASES, &scene.namespace, LEASE);
    wait_until("a new Lease", || !scene.api.list(&LEASES, &scene.namespace).is_empty());
    assert!(lease(&scene)["spec"]["holderIdentity"] == holder && standby.writes().is_empty());
}
