//! Signing with bootstrap tokens, and cleaning them up. The objects have fixed names, so this is one scenario.

use kcm_e2e::objects::{CONFIG_MAPS, SECRETS, ago, name};
use kcm_e2e::{ControlPlane, Program, User, wait_eq};
use serde_json::{Value, json};

const CONTROLLERS: &str = "--controllers=bootstrapsigner,tokencleaner";
/// Of the kubeconfig `hello`, by the token `abcdef.0123456789abcdef`.
const SIGNATURE: &str =
    "eyJhbGciOiJIUzI1NiIsImtpZCI6ImFiY2RlZiJ9..MxsnbCjBaYzcbNIFa06F-wuF9LX26rhMlrL4zA1511s";

#[test]
fn usable_tokens_sign_cluster_info_and_expired_ones_are_deleted() {
    let plane = ControlPlane::start();
    let api = plane.admin();
    let token = |id: &str, changes: Value| {
        let mut data =
            json!({"token-id": id, "token-secret": "0123456789abcdef", "usage-bootstrap-signing": "true"});
        data.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap());
        json!({"metadata": {"name": format!("bootstrap-token-{id}")}, "type": "bootstrap.kubernetes.io/token", "stringData": data})
    };
    let mut opaque = token("opaque", json!({"expiration": ago(60)}));
    opaque["type"] = json!("Opaque");
    for secret in [
        token("abcdef", json!({"expiration": ago(-3600)})),
        token("expire", json!({"expiration": ago(60)})),
        token("garble", json!({"expiration": "tomorrow"})),
        token("nosign", json!({"usage-bootstrap-signing": "false"})),
        token("nosecr", json!({"token-secret": ""})),
        token("wrongi", json!({"token-id": "others"})),
        token("toolong", json!({})),
        opaque,
    ] {
        api.create(&SECRETS, "kube-system", &secret);
    }
    let data = json!({"kubeconfig": "hello", "other": "kept", "jws-kubeconfig-legacy": "stale"});
    api.create(&CONFIG_MAPS, "kube-public", &json!({"metadata": {"name": "cluster-info"}, "data": data}));

    let plan = || Program::plan(&plane.kubeconfig(User::Planner), &[CONTROLLERS]);
    wait_eq(
        || plan().1.lines().last().map(str::to_owned),
        Some("Changes: 3. Retries: 0. Errors: 0.".to_owned()),
    );

    let _manager = Program::under_test().start(&plane.kubeconfig(User::Manager), &[CONTROLLERS]);
    let info = || api.get(&CONFIG_MAPS, "kube-public", "cluster-info")["data"].take();
    let tokens = || {
        api.list(&SECRETS, "kube-system")
            .iter()
            .map(|secret| name(secret)[16..].to_owned())
            .collect::<Vec<_>>()
    };
    wait_eq(info, json!({"kubeconfig": "hello", "other": "kept", "jws-kubeconfig-abcdef": SIGNATURE}));
    wait_eq(tokens, ["abcdef", "nosecr", "nosign", "opaque", "toolong", "wrongi"]);
    assert_eq!(plan().0, Some(0));

    api.patch(
        &SECRETS,
        "kube-system",
        "bootstrap-token-abcdef",
        json!({"stringData": {"expiration": ago(-3)}}),
    );
    wait_eq(tokens, ["nosecr", "nosign", "opaque", "toolong", "wrongi"]);
    wait_eq(info, json!({"kubeconfig": "hello", "other": "kept"}));
}
