//! Approving, signing and cleaning up requests for certificates. OpenSSL makes the requests and reads the certificates.

use std::process::Command;
use std::sync::{Arc, Weak};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kcm_client::Request;
use kcm_e2e::objects::{SIGNING_REQUESTS, ago, condition_of, name, text};
use kcm_e2e::workloads::merged;
use kcm_e2e::{Api, Program, User, output_of, wait_eq, wait_eq_within, wait_for};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::estate::{Estate, share};

const CONTROLLERS: &str = "--controllers=csrapproving,csrsigning,csrcleaner";
const NODE: &str = "/O=system:nodes/CN=system:node:a";
const CLIENT: [&str; 2] = ["digital signature", "client auth"];
const EC: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

struct Office(Arc<Estate>);

impl Office {
    fn shared() -> Self {
        static SHARED: Mutex<Weak<Estate>> = Mutex::new(Weak::new());
        Self(share(&SHARED, || {
            let office = Self(Estate::prepare());
            office.found("signer", "-newkey rsa:2048 -days 400");
            office.0.start_manager(&[
                CONTROLLERS,
                &office.file_flag("cert", "signer.crt"),
                &office.file_flag("key", "signer.key"),
            ]);
            office.0
        }))
    }

    /// `line` is split at spaces.
    #[track_caller]
    fn openssl(&self, line: &str) -> String {
        output_of(Command::new("openssl").current_dir(self.0.plane.folder()).args(line.split_whitespace()))
    }

    fn found(&self, name: &str, options: &str) {
        self.openssl(&format!(
            "req -x509 -nodes {options} -subj /CN={name} -keyout {name}.key -out {name}.crt"
        ));
    }

    fn file_flag(&self, flag: &str, file: &str) -> String {
        format!("--cluster-signing-{flag}-file={}", self.0.plane.folder().join(file).display())
    }

    /// Returns its name.
    fn submit_as(&self, api: &Api, signer: &str, subject: &str, usages: &[&str], more: Value) -> String {
        let request = self.openssl(&format!("req -new -nodes {EC} -keyout /dev/null -subj {subject}"));
        let spec = json!({"signerName": format!("kubernetes.io/{signer}"), "usages": usages, "request": BASE64_STANDARD.encode(request)});
        name(&api.create(
            &SIGNING_REQUESTS,
            "",
            &json!({"metadata": {"generateName": "csr-"}, "spec": merged(spec, more)}),
        ))
        .to_owned()
    }

    /// Submits a request and approves it.
    fn order(&self, signer: &str, subject: &str, usages: &[&str], more: Value) -> String {
        let name = self.submit_as(&self.0.plane.admin(), signer, subject, usages, more);
        self.0.plane.kubectl(&["certificate", "approve", &name]);
        name
    }

    fn get(&self, name: &str) -> Value {
        self.0.api.get(&SIGNING_REQUESTS, "", name)
    }

    /// Waits for the certificate, checks it against an authority, and returns its file.
    #[track_caller]
    fn collect(&self, name: &str, authority: &str) -> String {
        let pem = wait_for("a certificate", || {
            BASE64_STANDARD.decode(self.get(name)["status"]["certificate"].as_str()?).ok()
        });
        self.0.plane.write(name, &String::from_utf8(pem).unwrap());
        self.openssl(&format!("verify -CAfile {authority}.crt {name}"));
        name.to_owned()
    }

    fn describe(&self, file: &str) -> String {
        let text = self.openssl(&format!("x509 -in {file} -noout -subject -nameopt utf8,sep_comma_plus,sname -ext keyUsage,extendedKeyUsage,basicConstraints,subjectAltName"));
        Vec::from_iter(text.split_whitespace()).join(" ").replace("X509v3 ", "| ")
    }

    /// The start and the end.
    fn validity(&self, file: &str) -> Vec<i64> {
        let dates = self.openssl(&format!("x509 -in {file} -noout -dates -dateopt iso_8601"));
        dates
            .lines()
            .map(|line| line.split_once('=').unwrap().1.parse::<Timestamp>().unwrap().as_second())
            .collect()
    }
}

#[test]
fn a_certificate_keeps_every_group_and_is_no_authority() {
    let office = Office::shared();
    let subject = "/CN=zoë/O=ops/OU=x?/O=dev/emailAddress=a@example.com -utf8 -addext basicConstraints=critical,CA:TRUE \
                   -addext subjectAltName=URI:spiffe://example.com/a,IP:192.0.2.1,DNS:a.example.com";
    let file = office.collect(
        &office.order(
            "kube-apiserver-client",
            subject,
            &["client auth", "key encipherment", "digital signature"],
            json!({}),
        ),
        "signer",
    );
    let expected = "subject=O=dev+O=ops,OU=x?,CN=zoë | Key Usage: critical Digital Signature, Key Encipherment | Extended Key Usage: \
                    TLS Web Client Authentication | Basic Constraints: critical CA:FALSE | Subject Alternative Name: DNS:a.example.com, \
                    IP Address:192.0.2.1, URI:spiffe://example.com/a";
    assert_eq!(office.describe(&file), expected);
    let validity = office.validity(&file);
    assert!(validity[1] - validity[0] == 365 * 86_400 && Timestamp::now().as_second() - validity[0] >= 300);
    let brief = office.collect(
        &office.order("kube-apiserver-client", "/CN=a", &CLIENT, json!({"expirationSeconds": 900})),
        "signer",
    );
    assert_eq!(office.validity(&brief).into_iter().reduce(|start, end| end - start), Some(900 + 300));
}

#[test]
fn each_signer_has_its_rules() {
    let (office, serving) = (Office::shared(), ["digital signature", "server auth"]);
    let with = |names| format!("{NODE} -addext subjectAltName={names}");
    let failures = [
        (
            "kube-apiserver-client",
            "/CN=a".to_owned(),
            &["client auth", "cert sign"][..],
            "invalid usage for client certificate: cert sign",
        ),
        (
            "kube-apiserver-client",
            "/CN=a".to_owned(),
            &["digital signature"],
            "missing required usage for client certificate: client auth",
        ),
        (
            "kube-apiserver-client-kubelet",
            format!("/O=admins{NODE}"),
            &CLIENT,
            "subject organization is not system:nodes",
        ),
        (
            "kube-apiserver-client-kubelet",
            format!("{NODE}/CN=admin"),
            &CLIENT,
            "subject common name does not begin with system:node:",
        ),
        ("kube-apiserver-client-kubelet", with("DNS:a"), &CLIENT, "DNS subjectAltNames are not allowed"),
        (
            "kube-apiserver-client-kubelet",
            with("IP:192.0.2.1"),
            &CLIENT,
            "IP subjectAltNames are not allowed",
        ),
        (
            "kube-apiserver-client-kubelet",
            NODE.to_owned(),
            &serving,
            "usages did not match [client auth digital signature key encipherment]",
        ),
        ("kubelet-serving", NODE.to_owned(), &serving, "DNS or IP subjectAltName is required"),
        (
            "kubelet-serving",
            with("DNS:a,email:a@example.com"),
            &serving,
            "Email subjectAltNames are not allowed",
        ),
        ("kubelet-serving", with("DNS:a,URI:spiffe://a"), &serving, "URI subjectAltNames are not allowed"),
    ];
    for (signer, subject, usages, reason) in failures {
        let name = office.order(signer, &subject, usages, json!({}));
        let failure = wait_for("a failure", || {
            Some(condition_of(&office.get(&name), "Failed")).filter(Value::is_object)
        });
        assert_eq!([&failure["reason"], &failure["message"]], ["SignerValidationFailure", reason]);
    }
    let file = office
        .collect(&office.order("kubelet-serving", &with("IP:192.0.2.1"), &serving, json!({})), "signer");
    assert!(office.describe(&file).contains("TLS Web Server Authentication"));
}

#[test]
fn a_kubelet_is_approved_by_its_rights() {
    let (office, signer) = (Office::shared(), "kube-apiserver-client-kubelet");
    let ask = |user, role: &str| {
        ["system:node-bootstrapper", role].iter().for_each(|role| office.0.plane.grant(role, user));
        let api = Api::new(&office.0.plane.kubeconfig(User::Named(user)));
        kcm_e2e::wait_until("the right to ask", || {
            api.try_send(Request::get(SIGNING_REQUESTS.collection(""))).is_ok()
        });
        office.submit_as(&api, signer, NODE, &CLIENT, json!({}))
    };
    let [joining, renewing] = ["nodeclient", "selfnodeclient"]
        .map(|right| format!("system:certificates.k8s.io:certificatesigningrequests:{right}"));
    let stranger = ask("system:node:b", &renewing);
    for (name, whose) in
        [(ask("joiner", &joining), "kubelet"), (ask("system:node:a", &renewing), "self kubelet")]
    {
        office.collect(&name, "signer");
        let approval = condition_of(&office.get(&name), "Approved");
        assert_eq!(
            [text(&approval["reason"]), text(&approval["message"])],
            [
                "AutoApproved",
                &format!("Auto approving {whose} client certificate after SubjectAccessReview.")
            ]
        );
    }
    assert_eq!(office.get(&stranger)["status"], json!({}));
}

#[test]
fn signers_have_their_own_files_which_are_read_again() {
    let office = Office(Estate::prepare());
    office.found("short", "-newkey ec -pkeyopt ec_paramgen_curve:P-384 -days 1");
    let files = [
        office.file_flag("kube-apiserver-client-cert", "short.crt"),
        office.file_flag("kube-apiserver-client-key", "short.key"),
    ];
    office.0.start_manager(&[CONTROLLERS, &files[0], &files[1], "--cluster-signing-duration=48h"]);

    let unserved = office.order("kube-apiserver-client-kubelet", NODE, &CLIENT, json!({}));
    let file = office.collect(&office.order("kube-apiserver-client", "/CN=a", &CLIENT, json!({})), "short");
    assert_eq!(
        (office.validity(&file)[1], &office.get(&unserved)["status"]["certificate"]),
        (office.validity("short.crt")[1], &Value::Null)
    );

    office.found("short", &format!("{EC} -days 9"));
    wait_for("the new authority", || {
        let name = office.order("kube-apiserver-client", "/CN=a", &CLIENT, json!({}));
        let pem = wait_for("a certificate", || {
            BASE64_STANDARD.decode(office.get(&name)["status"]["certificate"].as_str()?).ok()
        });
        office.0.plane.write(&name, &String::from_utf8(pem).unwrap());
        (office.validity(&name).into_iter().reduce(|start, end| end - start) == Some(48 * 3600))
            .then(|| office.collect(&name, "short"))
    });
}

#[test]
fn an_oversized_request_holds_up_no_other() {
    let office = Office::shared();
    let request = office.openssl(&format!("req -new -nodes {EC} -keyout /dev/null -subj /CN=a"))
        + &"\n".repeat(300_000);
    let large = office.order(
        "kube-apiserver-client",
        "/CN=a",
        &CLIENT,
        json!({"request": BASE64_STANDARD.encode(request)}),
    );
    office.collect(&office.order("kube-apiserver-client", "/CN=a", &CLIENT, json!({})), "signer");
    if Program::under_test() == Program::Kcm {
        wait_eq(
            || condition_of(&office.get(&large), "Failed")["message"].take(),
            "the request is larger than 256 KiB",
        );
    }
}

#[test]
fn a_request_from_before_signers_had_names_is_signed_for_any_use() {
    let office = Office::shared();
    let usages = ["code signing", "server auth"];
    let name = office.submit_as(&office.0.api, "legacy-upgrade", "/O=a/CN=old", &usages, json!({}));
    // The server no longer takes a new request for this signer.
    office.0.plane.edit_stored(
        &format!("certificatesigningrequests/{name}"),
        "legacy-upgrade",
        "legacy-unknown",
    );
    office.0.plane.kubectl(&["certificate", "approve", &name]);
    assert_eq!(
        office.describe(&office.collect(&name, "signer")),
        "subject=O=a,CN=old | Extended Key Usage: TLS Web Server Authentication, Code Signing | Basic Constraints: critical CA:FALSE"
    );
}

/// Upstream first looks before its cache is filled, and then once an hour.
#[test]
fn old_requests_go_within_the_hour() {
    let office = Office(Estate::prepare());
    let [old, pending] = [(); 2]
        .map(|()| office.submit_as(&office.0.api, "kube-apiserver-client", "/CN=a", &CLIENT, json!({})));
    let conditions = json!({"status": {"conditions": [{"type": "Denied", "status": "True", "lastUpdateTime": ago(3700)}]}});
    office.0.api.send(Request::replace(
        SIGNING_REQUESTS.object("", &old).join("approval"),
        &merged(office.get(&old), conditions),
    ));
    office.0.start_manager(&["--controllers=csrcleaner"]);
    let minutes = if Program::under_test() == Program::Upstream { 65 } else { 2 };
    let left =
        || Vec::from_iter(office.0.api.list(&SIGNING_REQUESTS, "").iter().map(|own| name(own).to_owned()));
    wait_eq_within(Duration::from_mins(minutes), left, [pending]);
}
