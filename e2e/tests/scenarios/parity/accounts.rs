//! Default service accounts, the published authority, and token Secrets.

use std::process::Command;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use kcm_client::Resource;
use kcm_e2e::objects::{self, CONFIG_MAPS, PODS, SECRETS, SERVICE_ACCOUNTS, ago};
use kcm_e2e::{ControlPlane, wait_eq, wait_for, wait_until};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};

const TOKEN_REVIEWS: Resource = Resource::new("authentication.k8s.io/v1", "TokenReview", "tokenreviews");
const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";
const INVALID_SINCE: &str = "kubernetes.io/legacy-token-invalid-since";

fn token_secret(name: &str, account: &str) -> Value {
    json!({"metadata": {"name": name, "annotations": {ACCOUNT_NAME: account}}, "type": "kubernetes.io/service-account-token"})
}

fn data(plot: &Plot, secret: &str, key: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(plot.find(&SECRETS, secret)?["data"][key].as_str()?).ok()?).ok()
}

fn token_part(token: &str, position: usize) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(position)?).ok()?).ok()
}

fn holder(plot: &Plot, token: &str) -> Value {
    plot.estate.api.create(&TOKEN_REVIEWS, "", &json!({"spec": {"token": token}}))["status"]["user"]["username"].take()
}

#[test]
fn every_namespace_keeps_its_default_account_and_the_authority() {
    let estate = Estate::shared();
    let plot = Plot { name: format!("bare-{}", uuid::Uuid::new_v4()), estate };
    plot.kubectl(&format!("create namespace {}", plot.name));
    let published = || plot.find(&CONFIG_MAPS, "kube-root-ca.crt").unwrap_or_default();
    let expected = json!({"ca.crt": plot.estate.plane.authority.certificate()});
    for _ in 0..2 {
        wait_eq(
            || (plot.names(&SERVICE_ACCOUNTS), published()["data"].take()),
            (vec!["default".to_owned()], expected.clone()),
        );
        plot.kubectl("delete serviceaccount/default configmap/kube-root-ca.crt");
    }
    let annotations = wait_for("the ConfigMap", || published()["metadata"].get("annotations").cloned());
    let description = "Contains a CA bundle that can be used to verify the kube-apiserver when using internal endpoints such as \
        the internal service IP or kubernetes.default.svc. No other usage is guaranteed across distributions of Kubernetes clusters.";
    assert_eq!(annotations, json!({"kubernetes.io/description": description}));

    plot.kubectl("label configmap kube-root-ca.crt mine=kept");
    for damage in [
        json!({"data": {"ca.crt": "forged"}}),
        json!({"data": {"more": "x"}}),
        json!({"metadata": {"annotations": null}}),
    ] {
        plot.patch(&CONFIG_MAPS, "kube-root-ca.crt", damage);
        let parts =
            |map: Value| json!([map["data"], map["metadata"]["annotations"], map["metadata"]["labels"]]);
        wait_eq(|| parts(published()), json!([expected, annotations, {"mine": "kept"}]));
    }
    plot.estate.wait_for_metric(r#"root_ca_cert_publisher_sync_total{code="200"}"#);
    plot.estate
        .wait_for_metric(r#"root_ca_cert_publisher_sync_duration_seconds_bucket{code="200",le="16.384"}"#);
}

#[test]
fn a_token_secret_is_filled_in_and_lives_as_long_as_its_account() {
    let plot = Estate::shared().plot();
    plot.kubectl("create serviceaccount robot");
    let uid = plot.metadata(&SERVICE_ACCOUNTS, "robot", "uid");
    let (mut given, mut outdated) = (token_secret("given", "robot"), token_secret("outdated", "robot"));
    given["stringData"] = json!({"token": "mine", "ca.crt": "old", "extra": "kept"});
    outdated["metadata"]["annotations"][ACCOUNT_UID] = "another".into();
    let opaque = json!({"metadata": {"name": "opaque", "annotations": {ACCOUNT_NAME: "nobody"}}});
    for secret in [opaque, token_secret("plain", "robot"), given, outdated, token_secret("stray", "nobody")] {
        plot.create(&SECRETS, &secret);
    }
    wait_eq(|| plot.names(&SECRETS), ["given", "opaque", "plain"]);

    let token = wait_for("a token", || data(&plot, "plain", "token"));
    let user = format!("system:serviceaccount:{}:robot", plot.name);
    assert_eq!(holder(&plot, &token), user);
    let claims = json!({
        "iss": "kubernetes/serviceaccount",
        "sub": user,
        "kubernetes.io/serviceaccount/namespace": plot.name,
        "kubernetes.io/serviceaccount/secret.name": "plain",
        "kubernetes.io/serviceaccount/service-account.name": "robot",
        "kubernetes.io/serviceaccount/service-account.uid": uid,
    });
    assert_eq!(token_part(&token, 1), Some(claims));
    assert_eq!(
        plot.metadata(&SECRETS, "plain", "annotations"),
        json!({ACCOUNT_NAME: "robot", ACCOUNT_UID: uid})
    );
    let authority = plot.estate.plane.authority.certificate();
    wait_eq(
        || ["token", "extra", "namespace", "ca.crt"].map(|key| data(&plot, "given", key).unwrap_or_default()),
        ["mine", "kept", &plot.name, &authority],
    );

    plot.patch(&SERVICE_ACCOUNTS, "robot", json!({"secrets": [{"name": "given"}, {"name": "other"}]}));
    plot.kubectl("delete secret given");
    wait_eq(|| plot.find(&SERVICE_ACCOUNTS, "robot").unwrap()["secrets"].take(), json!([{"name": "other"}]));
    plot.kubectl("delete serviceaccount robot");
    wait_eq(|| plot.names(&SECRETS), ["opaque"]);
}

#[test]
fn every_form_of_signing_key_makes_tokens_that_the_server_accepts() {
    let keys = [
        ("pkcs1", "RS256", "genrsa -traditional 2048"),
        ("pkcs8", "RS256", "genpkey -algorithm RSA"),
        ("p384", "ES384", "ecparam -genkey -name secp384r1"),
        ("p521", "ES512", "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521"),
    ];
    let plane = ControlPlane::start_with(|plane| {
        let make = |(name, _, command): (&str, &str, &str)| {
            let openssl = |arguments: &str| {
                let output =
                    Command::new("openssl").current_dir(plane.folder()).args(arguments.split(' ')).output();
                String::from_utf8(output.unwrap().stdout).unwrap()
            };
            plane.write(name, &openssl(command).replace('\n', "\r\n"));
            plane.write(&format!("{name}.pub"), &openssl(&format!("pkey -pubout -in {name}")));
            format!("--service-account-key-file={name}.pub")
        };
        keys.map(make).into()
    });
    let plot = Estate::on(plane).plot();
    let published = plot.kubectl("get --raw /openid/v1/jwks");
    for (name, algorithm, _) in keys {
        let file = plot.estate.plane.folder().join(name);
        plot.estate.start_manager(&[&format!("--service-account-private-key-file={}", file.display())]);
        plot.create(&SECRETS, &token_secret(name, "default"));
        let token = wait_for("a token", || data(&plot, name, "token"));
        let header = token_part(&token, 0).unwrap();
        assert!(header["alg"] == algorithm && published.contains(&header["kid"].to_string()), "{header}");
        assert_eq!(holder(&plot, &token), format!("system:serviceaccount:{}:default", plot.name));
        assert!(!plot.estate.log().contains(token.rsplit('.').next().unwrap()));
    }
}

#[test]
fn unused_generated_tokens_are_invalidated_and_then_deleted() {
    let plot = Estate::prepare().plot();
    let (estate, long_ago, tomorrow) = (&plot.estate, "2020-01-01", &ago(-86_400)[..10]);
    let tokens = [
        ("expired", json!({INVALID_SINCE: long_ago})),
        ("idle", json!({"kubernetes.io/legacy-token-last-used": long_ago})),
        ("mounted", json!({INVALID_SINCE: long_ago})),
        ("used", json!({"kubernetes.io/legacy-token-last-used": tomorrow})),
        ("users-own", json!({INVALID_SINCE: long_ago})),
    ];
    let authority = estate.plane.authority.certificate();
    for (name, labels) in &tokens {
        let mut secret = token_secret(name, "default");
        secret["metadata"]["labels"] = labels.clone();
        secret["stringData"] = json!({"token": "old", "namespace": plot.name, "ca.crt": authority});
        plot.create(&SECRETS, &secret);
    }
    let generated = Value::from_iter(tokens[..4].iter().map(|(name, _)| json!({"name": name})));
    plot.patch(&SERVICE_ACCOUNTS, "default", json!({"secrets": generated}));
    let mut pod = objects::pod("user", "x");
    pod["spec"]["volumes"] = json!([{"name": "token", "secret": {"secretName": "mounted"}}]);
    plot.create(&PODS, &pod);

    let period = "--legacy-service-account-token-clean-up-period=1ms";
    let tracking = "kube-apiserver-legacy-service-account-token-tracking";
    wait_until("tracking", || estate.api.find(&CONFIG_MAPS, "kube-system", tracking).is_some());
    estate.api.patch(&CONFIG_MAPS, "kube-system", tracking, json!({"data": {"since": tomorrow}}));
    let planned = || estate.plan(&[period]).1.matches("(legacy-service-account-token-cleaner").count();
    assert_eq!(planned(), 0, "use has not been tracked for long enough");
    estate.api.patch(&CONFIG_MAPS, "kube-system", tracking, json!({"data": {"since": long_ago}}));
    assert_eq!(planned(), 2);
    let before = ago(0);
    estate.start_manager(&[period]);
    wait_eq(|| plot.names(&SECRETS), ["idle", "mounted", "used", "users-own"]);
    let since = wait_for("the label", || {
        plot.metadata(&SECRETS, "idle", "labels")[INVALID_SINCE].as_str().map(str::to_owned)
    });
    assert!([before, ago(0)].iter().any(|time| time[..10] == since));
    assert!(plot.metadata(&SECRETS, "used", "labels")[INVALID_SINCE].is_null());
    plot.collect_garbage();
    assert_eq!(plot.names(&SECRETS), ["idle", "mounted", "used", "users-own"]);
}
