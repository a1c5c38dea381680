//! `kcm plan`, with the read-only role in `deploy/`.

use kcm_e2e::objects::{self, controlled_by};
use kcm_e2e::proxy::Action;
use kcm_e2e::{ControlPlane, Program, User, wait_until};
use serde_json::{Value, json};

use crate::scene::Scene;

#[test]
fn every_write_is_listed_and_none_is_sent() {
    let scene = Scene::prepare();
    scene.create_web(12);
    scene.create_pod(&objects::pod("orphan", "web"));
    let mut surplus = objects::pod("surplus", "db");
    surplus["metadata"]["ownerReferences"] = controlled_by(&scene.create_rc(&objects::rc("db", 0)));
    scene.create_pod(&surplus);

    let (status, printed) = scene.plan(&["-o", "json", "--use-service-account-credentials"]);
    let plan: Value = serde_json::from_str(&printed).unwrap();
    let summary = |write: &Value| {
        let object = write["object"].as_str().unwrap().rsplit('/').next();
        json!([write["verb"], object, write["count"]])
    };
    let expected = json!([
        ["delete", "surplus", null],
        ["update", "db", null],
        ["update", "sentinel", null],
        ["patch", "orphan", null],
        ["create", "web-", 11],
        ["update", "web", null],
    ]);
    assert_eq!(
        (status, plan["changes"].as_array().unwrap().iter().map(summary).collect()),
        (Some(1), expected)
    );

    let (_, text) = scene.plan(&[]);
    let namespace = &scene.namespace;
    assert!(
        text.contains(&format!(
            "create 11 pods {namespace}/web- (replication-controller, for {namespace}/web)\n"
        )),
        "{text}"
    );
    assert!(
        text.contains("-    \"replicas\": 0\n") && text.ends_with("Changes: 6. Retries: 0. Errors: 0.\n"),
        "{text}"
    );
}

#[test]
fn a_create_that_is_already_failing_is_no_change() {
    let scene = Scene::start();
    scene.intercept_pods("POST", |_| Action::refuse(403, "Forbidden", "over quota"));
    scene.create_web(3);
    wait_until("the failure", || scene.failure().is_some());
    let (status, text) = scene.plan(&[]);
    assert!(
        status == Some(0) && text.starts_with("Already failing") && text.contains("Retries: 1."),
        "{text}"
    );
}

#[test]
fn an_error_has_a_status_above_one() {
    let plane = ControlPlane::shared();
    for (flags, cause) in [(&[][..], "is forbidden"), (&["--nonsense"], "--nonsense")] {
        let (status, text) = Program::plan(&plane.kubeconfig(User::Named("stranger")), flags);
        assert!(status == Some(2) && text.contains(cause), "{text}");
    }
}
