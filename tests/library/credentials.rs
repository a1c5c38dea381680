//! Credentials and certificates in the forms that clusters use. OpenSSL makes them.

use std::path::Path;
use std::process::Command;

use kcm_client::{Client, Config, Error, Pacing, Request, Resource};
use kcm_e2e::objects::SERVICE_ACCOUNTS;
use kcm_e2e::{ControlPlane, Peer, User, runtime, wait_eq};
use serde_json::{Value, json};

const REVIEWS: Resource =
    Resource::new("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews");
const P256: &str = "openssl ecparam -genkey -name prime256v1";

fn shell(plane: &ControlPlane, script: &str) -> String {
    let output =
        Command::new("sh").args(["-ec", script]).current_dir(plane.folder()).output().expect("no shell");
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Writes `<name>.key` and an X.509 v1 certificate `<name>.crt` for the user `name`.
fn issue_v1(plane: &ControlPlane, name: &str, make_key: &str) {
    // Newer releases of OpenSSL must be told to make v1, and older ones cannot be.
    let sign = format!("-CA ca.crt -CAkey ca.key -days 1 -out {name}.crt");
    let request = format!("openssl req -new -key {name}.key -subj /CN={name}");
    let script = format!(
        "{make_key} >{name}.key
         {request} -x509v1 -config /dev/null {sign} || {request} | openssl x509 -req {sign}
         openssl x509 -in {name}.crt -noout -text"
    );
    assert!(shell(plane, &script).contains("Version: 1 "));
}

/// A client for a kubeconfig with this user, and with these changes to its cluster.
fn connect(plane: &ControlPlane, user: Value, cluster: Value) -> Client {
    let mut config = plane.kubeconfig_for(User::Admin, &plane.url());
    config["users"][0]["user"] = user;
    let settings = config["clusters"][0]["cluster"].as_object_mut().expect("no cluster");
    settings.extend(cluster.as_object().cloned().unwrap_or_default());
    client(&Config::from_kubeconfig(&plane.save_kubeconfig(&config)).expect("unusable kubeconfig"))
}

fn client(config: &Config) -> Client {
    Client::new(config, Pacing::Adaptive, runtime().clone()).expect("unusable settings")
}

fn admin(plane: &ControlPlane) -> Value {
    plane.kubeconfig_for(User::Admin, "")["users"][0]["user"].take()
}

fn who(client: &Client) -> Result<Value, Error> {
    Ok(client.call(Request::create(REVIEWS.collection(""), &json!({})))?.json::<Value>()?["status"]["userInfo"].take())
}

fn name(client: &Client) -> String {
    who(client).map_or_else(
        |error| error.to_string(),
        |user| user["username"].as_str().unwrap_or_default().to_owned(),
    )
}

/// Repeats a check until the client has had the chance to renew its credentials, which it does at most once a second.
fn throughout_a_renewal_pause(check: impl Fn()) {
    let start = std::time::Instant::now();
    kcm_e2e::wait_until("a second to pass", || {
        let has_passed = start.elapsed().as_millis() > 1100;
        check();
        has_passed
    });
}

/// A token, and the user that it stands for.
fn account_token(plane: &ControlPlane) -> (String, String) {
    let namespace = plane.namespace("token");
    let reply = plane
        .admin()
        .send(Request::create(SERVICE_ACCOUNTS.object(&namespace, "default").join("token"), &json!({})));
    (
        reply["status"]["token"].as_str().unwrap_or_default().to_owned(),
        format!("system:serviceaccount:{namespace}:default"),
    )
}

#[test]
fn v1_certificates_work_with_every_form_of_key() {
    let plane = ControlPlane::shared();
    for (user, make_key) in [
        ("pkcs1", "openssl genrsa -traditional 2048"),
        ("pkcs8-rsa", "openssl genpkey -algorithm RSA"),
        ("sec1-p256", P256),
        ("sec1-p384", "openssl ecparam -genkey -noout -name secp384r1"),
        ("sec1-p521", "openssl ecparam -genkey -noout -name secp521r1"),
        ("pkcs8-p521", "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521"),
        ("ed25519", "openssl genpkey -algorithm ED25519"),
    ] {
        issue_v1(&plane, user, make_key);
        shell(&plane, &format!("sed -i 's/$/\\r/' {user}.crt {user}.key"));
        let files = json!({"client-certificate": format!("{user}.crt"), "client-key": format!("{user}.key")});
        assert_eq!(name(&connect(&plane, files, Value::Null)), user);
    }
}

#[test]
fn servers_that_go_trusts_are_trusted_and_no_others() {
    let servers = [
        ("leaf", P256, "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"),
        ("self", P256, ""),
        ("signed-ca", P256, "-CA ca.crt -CAkey ca.key"),
        (
            "p521",
            "openssl ecparam -genkey -name secp521r1",
            "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE",
        ),
        ("client-only", P256, "-addext extendedKeyUsage=clientAuth"),
        ("sublet", P256, "-CA leaf.crt -CAkey leaf.key -addext basicConstraints=CA:FALSE"),
        ("sha1", P256, "-CA ca.crt -CAkey ca.key -sha1"),
        ("forged", P256, "-CA impostor.crt -CAkey impostor.key"),
    ];
    let plane = ControlPlane::start_with(|plane| {
        shell(
            plane,
            &format!(
                "{P256} >impostor.key; openssl req -x509 -key impostor.key -subj /CN=kcm-e2e -out impostor.crt"
            ),
        );
        let serve = |(name, make_key, options): (&str, &str, &str)| {
            let subject = format!("-subj /CN={name} -addext subjectAltName=DNS:{name}.test");
            shell(
                plane,
                &format!(
                    "{make_key} >{name}.key; openssl req -x509 -key {name}.key {subject} {options} -out {name}.crt"
                ),
            );
            format!("--tls-sni-cert-key={name}.crt,{name}.key:{name}.test,{name}.misnamed.test")
        };
        servers.map(serve).into()
    });
    for (server_name, authority, trusted) in [
        ("leaf.test", "ca.crt", true),
        ("leaf.test", "leaf.crt", true),
        ("self.test", "self.crt", true),
        ("signed-ca.test", "ca.crt", true),
        ("p521.test", "ca.crt", true),
        ("127.0.0.1", "ca.crt", true),
        ("192.0.2.1", "ca.crt", false),
        ("leaf.test", "impostor.crt", false),
        ("self.test", "ca.crt", false),
        ("forged.test", "ca.crt", false),
        ("sublet.test", "leaf.crt", false),
        ("sha1.test", "ca.crt", false),
        ("client-only.test", "client-only.crt", false),
        ("self.misnamed.test", "self.crt", false),
        ("signed-ca.misnamed.test", "ca.crt", false),
    ] {
        let cluster = json!({"tls-server-name": server_name, "certificate-authority": authority, "certificate-authority-data": null});
        let outcome = who(&connect(&plane, admin(&plane), cluster));
        assert!(
            if trusted { outcome.is_ok() } else { matches!(outcome, Err(Error::Untrusted(_))) },
            "{server_name} {authority}: {outcome:?}"
        );
    }
}

#[test]
fn a_rotated_token_file_is_read_after_a_401_and_a_broken_one_is_not_used() {
    let plane = ControlPlane::shared();
    let (token, user) = account_token(&plane);
    let folder = plane.folder().join("pod");
    std::fs::create_dir(&folder).unwrap();
    shell(&plane, "cp ca.crt pod; echo revoked >pod/token");
    let port = plane.url().rsplit(':').next().unwrap().to_owned();
    let client = client(&Config::in_cluster("127.0.0.1", &port, &folder).unwrap());
    assert_eq!(name(&client), "Unauthorized");
    plane.write("pod/token", "");
    throughout_a_renewal_pause(|| assert_eq!(name(&client), "Unauthorized"));
    plane.write("pod/token", &token);
    wait_eq(|| name(&client), user);
    assert!(Config::in_cluster("", "", Path::new("")).is_err());
}

#[test]
fn a_rotated_certificate_is_picked_up_unprompted() {
    let plane = ControlPlane::shared();
    ["before", "after"].iter().for_each(|user| issue_v1(&plane, user, P256));
    let client =
        connect(&plane, json!({"client-certificate": "before.crt", "client-key": "before.key"}), Value::Null);
    assert_eq!(name(&client), "before");
    shell(&plane, "mv after.crt before.crt; mv after.key before.key");
    wait_eq(|| name(&client), "after");
}

#[test]
fn an_exec_plugin_is_run_again_only_when_its_credential_expires() {
    let plane = ControlPlane::shared();
    let (token, user) = account_token(&plane);
    issue_v1(&plane, "plugged", P256);
    let read = |file: &str| std::fs::read_to_string(plane.folder().join(file)).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let offer = |status| {
        plane.write(
            "offer",
            &json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string(),
        )
    };
    shell(
        &plane,
        r#"printf '#!/bin/sh\ncd "$FOLDER"; echo "$KUBERNETES_EXEC_INFO" >>calls; cat "$1"\n' >plugin; chmod +x plugin"#,
    );
    let exec = json!({
        "apiVersion": version,
        "command": "./plugin",
        "args": ["offer"],
        "env": [{"name": "FOLDER", "value": plane.folder()}],
        "provideClusterInfo": true,
    });
    let client = connect(&plane, json!({"exec": exec}), Value::Null);
    assert!(name(&client).contains("exit status: 1"));

    offer(json!({"token": token, "expirationTimestamp": "2001-01-01T00:00:00Z"}));
    wait_eq(|| name(&client), user);
    offer(json!({"clientCertificateData": read("plugged.crt"), "clientKeyData": read("plugged.key")}));
    wait_eq(|| name(&client), "plugged");
    let calls = read("calls");
    throughout_a_renewal_pause(|| {
        assert_eq!((name(&client).as_str(), read("calls")), ("plugged", calls.clone()))
    });
    let info: Value = serde_json::from_str(calls.lines().next().unwrap()).unwrap();
    assert_eq!(info["spec"]["cluster"]["server"], plane.url());
}

#[test]
fn impersonation_reaches_the_server_and_does_not_extend_to_service_accounts() {
    let plane = ControlPlane::shared();
    let mut user = admin(&plane);
    let extra = json!({"example.com/scope": ["a", "b"]});
    (user["as"], user["as-uid"], user["as-user-extra"]) = (json!("robot"), json!("7"), extra.clone());
    user["as-groups"] = json!(["system:masters"]);
    let client = connect(&plane, user, Value::Null);
    let groups = ["system:masters", "system:authenticated"];
    assert_eq!(
        who(&client).unwrap(),
        json!({"username": "robot", "uid": "7", "groups": groups, "extra": extra})
    );

    let namespace = plane.namespace("account");
    assert_eq!(
        name(&client.for_service_account(&namespace, "new").unwrap()),
        format!("system:serviceaccount:{namespace}:new")
    );
}

#[test]
fn a_proxy_url_is_used() {
    let (plane, proxy) = (ControlPlane::shared(), Peer::start());
    let client = connect(&plane, admin(&plane), json!({"proxy-url": proxy.url()}));
    let answer = std::thread::spawn(move || name(&client));
    let address = plane.url().replace("https://", "");
    proxy.expect(&[&format!("CONNECT {address}")]).tunnel_to(&address);
    assert_eq!(answer.join().unwrap(), "admin");
}

#[test]
fn a_burst_of_requests_with_a_token_takes_one_connection_for_every_80() {
    let (plane, proxy) = (ControlPlane::shared(), Peer::start());
    let mut config = plane.kubeconfig_for(User::ManagerToken, &plane.url());
    config["clusters"][0]["cluster"]["proxy-url"] = proxy.url().into();
    let api = kcm_e2e::Api::new(&plane.save_kubeconfig(&config));
    let burst = std::thread::spawn(move || {
        let request = Request::get(kcm_client::Path::root("version"));
        [1, 400]
            .iter()
            .flat_map(|&count| api.client().call_all(vec![request.clone(); count]))
            .all(|reply| reply.is_ok())
    });
    let mut connections = 0;
    kcm_e2e::wait_until("the burst to end", || {
        for call in std::iter::from_fn(|| proxy.poll()) {
            connections += 1;
            call.tunnel_to(&plane.url().replace("https://", ""));
        }
        burst.is_finished()
    });
    assert!(burst.join().unwrap() && connections <= 5, "{connections} connections");
}
