//! Who the cluster sees acting. The manager itself has only its stock role, which cannot create pods.

use kcm_e2e::objects::SERVICE_ACCOUNTS;
use kcm_e2e::proxy::Protocol;
use kcm_e2e::{ControlPlane, Program, User, wait_until};

use crate::scene::Scene;

#[test]
fn a_controller_acts_as_its_service_account_under_upstreams_name() {
    let scene = Scene::start();
    scene.create_web(1);
    scene.settles_at(1, 1);
    let (writes, reads) =
        (&scene.pod_requests("POST")[0].user_agent, &scene.pod_requests("GET")[0].user_agent);
    assert!(writes.starts_with("kube-controller-manager/v1.34."), "{writes}");
    assert!(writes.ends_with("/system:serviceaccount:kube-system:replication-controller"), "{writes}");
    assert!(reads.ends_with("/shared-informers"), "{reads}");
    assert_eq!(scene.pods()[0]["metadata"]["managedFields"][0]["manager"], "kube-controller-manager");
    assert_eq!(
        scene
            .proxy
            .seen(|seen| seen.path.ends_with("/replication-controller/token") && seen.code() == Some(201))
            .len(),
        1
    );
}

#[test]
fn a_deleted_service_account_is_made_again_and_its_token_renewed() {
    let mut scene = Scene::on(ControlPlane::start().into(), Protocol::Http2);
    scene.start_manager(Program::UNLIMITED);
    scene.api.delete(&SERVICE_ACCOUNTS, "kube-system", "replication-controller");
    // The server goes on accepting the old token for a few seconds.
    wait_until("a 401", || {
        scene.round_trip();
        !scene.proxy.seen(|seen| seen.code() == Some(401)).is_empty()
    });
    scene.create_web(2);
    scene.settles_at(2, 2);

    // Without the flag the manager acts as itself, here by certificate.
    scene.plane.grant_controller_role();
    let flags = ["--use-service-account-credentials=false"];
    scene.manager = None;
    scene.api.delete(&SERVICE_ACCOUNTS, "kube-system", "replication-controller");
    scene.manager = Some(Program::under_test().start(&scene.plane.kubeconfig(User::Manager), &flags));
    scene.scale(3);
    scene.settles_at(3, 3);
    assert!(scene.api.list(&SERVICE_ACCOUNTS, "kube-system").is_empty());
}
