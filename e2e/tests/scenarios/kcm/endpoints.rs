//! The HTTPS port, under kubeadm's flags.

use std::collections::BTreeSet;
use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;

use kcm_client::Request;
use kcm_e2e::objects::SERVICE_ACCOUNTS;
use kcm_e2e::proxy::Action;
use kcm_e2e::{Authority, Program, User, free_port, https, wait_eq, wait_for, wait_until, wait_within};
use serde_json::{Value, json};

use crate::scene::Scene;

struct Served {
    scene: Scene,
    port: u16,
}

impl Served {
    /// `@` in a flag stands for the control plane's folder.
    fn start(scene: Scene, more: &[&str]) -> Self {
        Self::by(Program::Kcm, scene, more)
    }

    fn by(program: Program, scene: Scene, more: &[&str]) -> Self {
        let (mut served, kubeconfig) = (Self { port: free_port(), scene }, "KUBECONFIG");
        let Self { scene, port } = &mut served;
        let flags = [
            &format!("--secure-port={port}"),
            &format!("--leader-elect-resource-namespace={}", scene.namespace),
            &format!("--authentication-kubeconfig={kubeconfig}"),
            &format!("--authorization-kubeconfig={kubeconfig}"),
            "--bind-address=127.0.0.1",
            "--cluster-name=kubernetes",
            "--cluster-signing-cert-file=@/ca.crt",
            "--cluster-signing-key-file=@/ca.key",
            "--controllers=bootstrapsigner,tokencleaner",
            "--leader-elect=true",
            "--requestheader-client-ca-file=@/ca.crt",
            "--root-ca-file=@/ca.crt",
            "--service-account-private-key-file=@/sa.key",
        ];
        let (folder, direct) =
            (scene.plane.folder().display().to_string(), scene.plane.kubeconfig(User::Manager));
        let fill =
            |flag: &&str| flag.replace('@', &folder).replace(kubeconfig, &direct.display().to_string());
        let flags: Vec<_> = flags.iter().chain(more).map(fill).collect();
        scene.manager = Some(
            program.start(scene.proxy.kubeconfig(), &flags.iter().map(String::as_str).collect::<Vec<_>>()),
        );
        wait_eq(|| served.get("/healthz", &["-k"]), (200, "ok".to_owned()));
        served
    }

    fn get(&self, path: &str, options: &[&str]) -> (u16, String) {
        https::get(self.scene.plane.folder(), self.port, path, options)
    }

    fn as_admin(&self, path: &str) -> (u16, String) {
        let file = self.certificate(&self.scene.plane.authority, "system:masters");
        self.get(path, &["-k", "--cert", &file])
    }

    fn certificate(&self, authority: &Authority, group: &str) -> String {
        let (issued, name) = (authority.client("caller", Some(group)), format!("caller-{}.pem", self.port));
        self.scene.plane.write(&name, &(issued.certificate + &issued.key));
        name
    }
}

#[test]
fn only_callers_that_the_cluster_allows_get_metrics() {
    for flags in [&["--client-ca-file=@/ca.crt", "--authentication-skip-lookup"][..], &[]] {
        let served = Served::start(Scene::prepare(), flags);
        let Scene { plane, api, namespace, .. } = &served.scene;
        let with_certificate = |authority, group| {
            served.get("/metrics", &["-k", "--cert", &served.certificate(authority, group)]).0
        };
        wait_eq(|| with_certificate(&plane.authority, "system:monitoring"), 200);
        assert_eq!(with_certificate(&plane.authority, "strangers"), 403);
        let impostor = Authority::new("kcm-e2e");
        assert_eq!(with_certificate(&impostor, "system:masters"), 401);

        let reply = api
            .send(Request::create(SERVICE_ACCOUNTS.object(namespace, "default").join("token"), &json!({})));
        let with_token = |token: &str| served.get("/metrics", &["-k", "--oauth2-bearer", token]).0;
        let token = reply["status"]["token"].as_str().unwrap();
        assert_eq!([with_token("guess"), with_token(token)], [401, 403]);
        plane.grant("system:monitoring", &format!("system:serviceaccount:{namespace}:default"));
        wait_eq(|| with_token(token), 200);

        let anonymous = ["/livez", "/metrics", "/configz", "/debug/explain?name=x"]
            .map(|path| served.get(path, &["-k"]).0);
        assert_eq!(anonymous, [200, 403, 403, 403]);
        let oversized = format!("X-Padding: {}", "x".repeat(100_000));
        assert_ne!(served.get("/healthz", &["-k", "--http1.1", "-H", &oversized]).0, 200);
        let _idle: Vec<_> =
            (0..200).map(|_| TcpStream::connect(("127.0.0.1", served.port)).unwrap()).collect();
        assert_eq!(served.get("/healthz", &["-k"]).0, 200);
    }
}

#[test]
fn metrics_and_explanations_follow_the_work() {
    let mut served =
        Served::start(Scene::prepare(), &["--disabled-metrics=process_threads", "--controllers=deployment"]);
    wait_until("a warning", || served.scene.manager().log().contains("deployment-controller"));
    let scene = &served.scene;
    scene.create_web(2);
    scene.settles_at(2, 2);
    let metrics = || served.as_admin("/metrics").1;
    let all = metrics();
    for expected in [
        r#"workqueue_depth{name="replicationmanager"} "#,
        r#"workqueue_adds_total{name="replicationmanager"} "#,
        r#"workqueue_work_duration_seconds_bucket{name="replicationmanager",le="0.1"} "#,
        r#"workqueue_queue_duration_seconds_count{name="token_cleaner"} "#,
        r#"rest_client_requests_total{code="201",host="127.0.0.1:"#,
        "rest_client_request_duration_seconds_sum{",
        r#"leader_election_master_status{name="kube-controller-manager"} 1"#,
        "process_resident_memory_bytes ",
        r#"kcm_cache_objects{resource="pods"} 2"#,
    ] {
        assert!(all.lines().any(|line| line.starts_with(expected)), "{expected} in {all}");
    }
    assert!(!all.contains("process_threads"));
    let (_, settings) = served.as_admin("/configz");
    for setting in
        [r#""ConcurrentRCSyncs": 5"#, r#""NodeMonitorPeriod": "5s""#, "UseServiceAccountCredentials"]
    {
        assert!(settings.contains(setting), "{setting}");
    }

    let explain = || {
        let (_, body) = served.as_admin(&format!("/debug/explain?namespace={}&name=web", scene.namespace));
        serde_json::from_str::<Value>(&body).unwrap()["replication-controller"].take()
    };
    scene.intercept_pods("POST", |_| Action::refuse(403, "Forbidden", "over quota"));
    scene.scale(3);
    let failed = wait_for("a failure", || Some(explain()).filter(|state| state["outcome"] == "failed"));
    assert!(failed["error"] == "over quota" && failed["lastSync"].is_string());

    scene.proxy.watches("pods").hold();
    scene.proxy.stop_intercepting();
    wait_until("a hold", || {
        explain()["waitsFor"].as_str().unwrap().starts_with("the cache of pods to show its write")
    });
    let lag = |line: &str| line.strip_prefix(r#"kcm_cache_lag_seconds{resource="pods"} "#)?.parse().ok();
    wait_until("a lag", || metrics().lines().find_map(lag) >= Some(1.0));
    assert_eq!(served.as_admin("/debug/explain?name=absent").0, 404);
}

/// Each series of the families that dashboards share, with only the values of `le` kept, and of `name` for one queue.
fn shared_series(metrics: &str) -> BTreeSet<String> {
    let shared = ["workqueue_", "rest_client_", "leader_election_", "process_"];
    let shape = |line: &str| {
        let series = line.rsplit_once(' ').unwrap_or_default().0;
        let parts = series.split(['{', ',', '}']).map(|part| match part.split_once('=') {
            Some((label, _)) if label != "le" && !part.contains("replicationmanager") => label,
            _ => part,
        });
        parts.collect::<Vec<_>>().join(" ")
    };
    metrics.lines().filter(|line| shared.iter().any(|prefix| line.starts_with(prefix))).map(shape).collect()
}

#[test]
fn shared_metrics_have_upstreams_names_labels_and_buckets() {
    let [theirs, ours] = [Program::Upstream, Program::Kcm].map(|program| {
        let served = Served::by(program, Scene::prepare(), &["--client-ca-file=@/ca.crt"]);
        served.scene.intercept_pods("POST", |number| match number {
            0 => Action::refuse(429, "TooManyRequests", "later"),
            _ => Action::Forward,
        });
        served.scene.create_web(1);
        served.scene.settles_at(1, 1);
        shared_series(&served.as_admin("/metrics").1)
    });
    let absent = [
        "rest_client_exec_plugin_",
        "rest_client_transport_",
        "process_network_",
        "process_virtual_memory_max",
    ];
    let missing: Vec<_> = theirs
        .difference(&ours)
        .filter(|series| !absent.iter().any(|prefix| series.starts_with(prefix)))
        .collect();
    assert!(missing.is_empty() && theirs.len() > 100, "{missing:#?}");
    assert!(ours.contains("rest_client_request_retries_total code host verb "));
}

#[test]
fn http2_is_served_unless_disabled() {
    for (flags, expected) in [(&[][..], "HTTP/2 200"), (&["--disable-http2-serving"], "HTTP/1.1 200")] {
        let (_, reply) = Served::start(Scene::prepare(), flags).get("/healthz", &["-ki", "--http2"]);
        assert!(reply.starts_with(expected), "{reply}");
    }
}

#[test]
fn a_caller_that_says_nothing_is_dropped() {
    let served = Served::start(Scene::prepare(), &[]);
    let mut silent = TcpStream::connect(("127.0.0.1", served.port)).unwrap();
    silent.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}

#[test]
fn readyz_names_a_forbidden_informer_while_other_controllers_run() {
    let scene = Scene::prepare();
    scene.proxy.intercept(|seen| match seen.is("GET", "secrets") {
        true => Action::refuse(403, "Forbidden", "secrets is forbidden"),
        false => Action::Forward,
    });
    let served = Served::start(scene, &[]);
    served.scene.create_web(1);
    served.scene.settles_at(1, 1);
    let (code, body) = served.get("/readyz", &["-k"]);
    assert!(
        code == 500 && body.contains("[-]informer secrets/kube-system") && body.contains("is forbidden"),
        "{body}"
    );
    assert_eq!(served.get("/healthz", &["-k"]).0, 200);
    served.scene.proxy.stop_intercepting();
    wait_eq(|| served.get("/readyz", &["-k"]), (200, "ok".to_owned()));
}

#[test]
fn readyz_names_an_unreachable_server() {
    let served = Served::start(Scene::prepare(), &["--master=https://127.0.0.1:1"]);
    wait_until("the cause", || {
        served.get("/readyz", &["-k"]).1.contains("[-]api-server failed: cannot connect")
    });
}

#[test]
fn the_served_certificate_and_tls_follow_the_flags() {
    let given = [
        "--tls-cert-file=@/server.crt",
        "--tls-private-key-file=@/server.key",
        "--tls-min-version=VersionTLS13",
        "--disable-http2-serving",
    ];
    let served = Served::start(Scene::prepare(), &given);
    let verified = |options: &[&str]| served.get("/healthz", &[&["--cacert", "ca.crt"], options].concat()).0;
    assert_eq!([verified(&[]), verified(&["--tls-max", "1.2"])], [200, 0]);
    let version = served.get("/healthz", &["-ki", "--http2"]).1;
    assert!(version.starts_with("HTTP/1.1 200"), "{version}");

    let served = Served::start(
        Scene::prepare(),
        &["--cert-dir=@/made", "--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305"],
    );
    let with_suite = |suite| {
        served
            .get(
                "/healthz",
                &["--cacert", "made/kube-controller-manager.crt", "--tls-max", "1.2", "--ciphers", suite],
            )
            .0
    };
    assert_eq!(["ECDHE-ECDSA-CHACHA20-POLY1305", "ECDHE-ECDSA-AES128-GCM-SHA256"].map(with_suite), [200, 0]);
}

#[test]
fn a_replaced_certificate_and_client_ca_are_picked_up() {
    let scene = Scene::prepare();
    let (name, authority) = (scene.namespace.clone(), Authority::new("second"));
    let [ca, certificate, key] = ["ca", "crt", "key"].map(|extension| format!("{name}.{extension}"));
    let install = |plane: &kcm_e2e::ControlPlane, authority: &Authority| {
        let issued = authority.server();
        for (file, content) in
            [(&ca, authority.certificate()), (&certificate, issued.certificate), (&key, issued.key)]
        {
            plane.write(file, &content);
        }
    };
    install(&scene.plane, &scene.plane.authority);
    let flags = [("client-ca", &ca), ("tls-cert", &certificate), ("tls-private-key", &key)]
        .map(|(flag, file)| format!("--{flag}-file=@/{file}"));
    let served = Served::start(scene, &flags.each_ref().map(String::as_str));
    assert_eq!(served.as_admin("/configz").0, 200);

    install(&served.scene.plane, &authority);
    let caller = served.certificate(&authority, "system:masters");
    wait_eq(|| served.get("/configz", &["--cacert", &ca, "--cert", &caller]).0, 200);
    assert_eq!(served.as_admin("/configz").0, 401);
}

/// Named to start early, since it runs for three minutes.
#[test]
fn a_long_stuck_worker_fails_readyz() {
    let served = Served::start(Scene::prepare(), &["--kube-api-qps=1", "--kube-api-burst=10"]);
    served.scene.create_web(500);
    wait_within(Duration::from_secs(360), || match served.get("/readyz", &["-k"]) {
        (500, body) if body.contains("[-]controller replication-controller failed: 1 workers are stuck") => {
            Ok(())
        }
        (_, body) => Err(body),
    });
    assert_eq!(served.get("/healthz", &["-k"]).0, 200);
}
