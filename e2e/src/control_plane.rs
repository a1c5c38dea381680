//! etcd and kube-apiserver on loopback, with generated certificates and RBAC.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kcm_client::{Request, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::objects::{CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, NAMESPACES, SERVICE_ACCOUNTS};
use crate::{Api, Authority, Process, binary, output_of, pki, runtime, wait_within};

const MANAGER: &str = "system:kube-controller-manager";

/// Whose credentials a kubeconfig holds.
#[derive(Clone, Copy)]
pub enum User {
    /// May do anything.
    Admin,
    /// The controller manager, by certificate.
    Manager,
    /// The controller manager, by token, which can pass through a proxy.
    ManagerToken,
    /// kube-scheduler, which shares the manager's priority level on the server.
    Scheduler,
    /// The holder of the `kcm-plan` role in `deploy/`, by token.
    Planner,
    /// Someone with no rights but those that a test grants.
    Named(&'static str),
}

/// A running control plane.
pub struct ControlPlane {
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    /// For clients, and for peers.
    etcd_urls: [String; 2],
    port: u16,
    more_flags: Vec<String>,
    token: String,
    /// The CA of the server and of its users.
    pub authority: Authority,
    folder: TempDir,
}

impl ControlPlane {
    /// Starts a control plane and waits until it is ready.
    pub fn start() -> Self {
        Self::start_with(|_| Vec::new())
    }

    /// Like [`ControlPlane::start`]. `prepare` can add files to the folder, and returns more flags for the server.
    pub fn start_with(prepare: impl FnOnce(&Self) -> Vec<String>) -> Self {
        let folder = tempfile::Builder::new().prefix("kcm-").tempdir().expect("cannot create a folder");
        let mut plane = Self {
            more_flags: Vec::new(),
            api_server: Mutex::default(),
            etcd: Mutex::default(),
            etcd_urls: [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port())),
            port: free_port(),
            token: uuid::Uuid::new_v4().to_string(),
            authority: Authority::new("kcm-e2e"),
            folder,
        };
        plane.restart_etcd();
        let (server, account_key) = (plane.authority.server(), pki::new_key());
        plane.write("ca.crt", &plane.authority.certificate());
        plane.write("ca.key", &plane.authority.key());
        plane.write("server.crt", &server.certificate);
        plane.write("server.key", &server.key);
        plane.write("sa.key", &account_key.serialize_pem());
        plane.write("sa.pub", &account_key.public_key_pem());
        plane.write("tokens.csv", &format!("{0},{MANAGER},manager\nplan-{0},planner,planner\n", plane.token));
        plane.more_flags = prepare(&plane);
        plane.start_api_server();
        for role in serde_saphyr::from_multiple::<Value>(include_str!("../../deploy/plan-role.yaml"))
            .expect("invalid role")
        {
            plane.admin().create(&CLUSTER_ROLES, "", &role);
        }
        plane.grant("kcm-plan", "planner");
        plane
    }

    /// One whose Services can have both families of address.
    pub fn start_dual_stack() -> Self {
        Self::start_with(|_| vec!["--service-cluster-ip-range=10.96.0.0/12,fd00:96::/112".to_owned()])
    }

    /// A control plane that lives for as long as some test uses it.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<ControlPlane>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let plane = shared.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *shared = Arc::downgrade(&plane);
        plane
    }

    /// The API server's address.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// A client with the administrator's credentials.
    pub fn admin(&self) -> Api {
        Api::new(&self.kubeconfig(User::Admin))
    }

    /// Creates a namespace in which pods can be created, named after `prefix`.
    pub fn namespace(&self, prefix: &str) -> String {
        let api = self.admin();
        let namespace =
            api.create(&NAMESPACES, "", &json!({"metadata": {"generateName": format!("{prefix}-")}}));
        let name = namespace["metadata"]["name"].as_str().expect("a namespace without a name");
        let account =
            Request::create(SERVICE_ACCOUNTS.collection(name), &json!({"metadata": {"name": "default"}}));
        let failure = api.try_send(account).err().filter(|error| !error.is_already_exists());
        assert!(failure.is_none(), "cannot create a service account: {failure:?}");
        name.to_owned()
    }

    /// Writes a kubeconfig for `user`.
    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.save_kubeconfig(&self.kubeconfig_for(user, &self.url()))
    }

    /// The content of a kubeconfig for `user` that leads to `server`.
    pub fn kubeconfig_for(&self, user: User, server: &str) -> Value {
        let certified = |name, group| {
            let issued = self.authority.client(name, group);
            json!({
                "client-certificate-data": BASE64_STANDARD.encode(issued.certificate),
                "client-key-data": BASE64_STANDARD.encode(issued.key),
            })
        };
        let credentials = match user {
            User::Admin => certified("admin", Some("system:masters")),
            User::Manager => certified(MANAGER, None),
            User::ManagerToken => json!({"token": self.token}),
            User::Named(name) => certified(name, None),
            User::Planner => json!({"token": format!("plan-{}", self.token)}),
            User::Scheduler => certified("system:kube-scheduler", None),
        };
        let authority = BASE64_STANDARD.encode(self.authority.certificate());
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": "local", "user": credentials}],
        })
    }

    /// Writes a kubeconfig to a new file.
    pub fn save_kubeconfig(&self, content: &Value) -> PathBuf {
        self.write(&format!("kubeconfig-{}", uuid::Uuid::new_v4().simple()), &format!("{content:#}"))
    }

    /// Writes a file into the control plane's folder.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder().join(name);
        std::fs::write(&path, content).expect("cannot write a file");
        path
    }

    /// Where the certificates and kubeconfigs are.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Flags that add the controllers which keep a cluster in order, with the files that kubeadm gives them.
    pub fn housekeeping_flags(&self) -> Vec<String> {
        let controllers = "garbagecollector,namespace,serviceaccount,serviceaccount-token,root-ca-cert-publisher,\
            legacy-service-account-token-cleaner,clusterrole-aggregation,resourcequota,podgc";
        let folder = self.folder().display();
        vec![
            format!("--controllers={controllers}"),
            format!("--root-ca-file={folder}/ca.crt"),
            format!("--service-account-private-key-file={folder}/sa.key"),
        ]
    }

    /// The flags with which kubeadm has all 41 controllers run.
    pub fn kubeadm_flags(&self) -> Vec<String> {
        let folder = self.folder().display();
        let fixed = [
            "--controllers=*,bootstrapsigner,tokencleaner",
            "--allocate-node-cidrs=true",
            "--cluster-cidr=10.128.0.0/11",
            "--service-cluster-ip-range=10.96.0.0/12",
        ];
        let files = [
            format!("--cluster-signing-cert-file={folder}/ca.crt"),
            format!("--cluster-signing-key-file={folder}/ca.key"),
        ];
        self.housekeeping_flags().into_iter().chain(fixed.map(str::to_owned)).chain(files).collect()
    }

    /// Runs kubectl as the administrator, in the control plane's folder.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.run("kubectl", arguments)
    }

    /// Likewise for any program that reads a kubeconfig.
    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        let mut command = Command::new(binary(program));
        command
            .current_dir(self.folder())
            .env("KUBECONFIG", self.kubeconfig(User::Admin))
            .env("HOME", self.folder())
            .env("KUBECACHEDIR", "cache");
        output_of(command.args(arguments))
    }

    /// Registers a `group/version` as an aggregated API that is served on this port of this machine.
    pub fn aggregate(&self, api_version: &str, port: u16) {
        let (group, version) = api_version.split_once('/').expect("no group");
        let service = group.replace('.', "-");
        self.kubectl(&["create", "service", "externalname", &service, "--external-name=localhost"]);
        let spec = json!({
            "group": group,
            "version": version,
            "groupPriorityMinimum": 100,
            "versionPriority": 1,
            "insecureSkipTLSVerify": true,
            "service": {"namespace": "default", "name": service, "port": port},
        });
        let resource = Resource::new("apiregistration.k8s.io/v1", "APIService", "apiservices");
        self.admin().create(
            &resource,
            "",
            &json!({"metadata": {"name": format!("{version}.{group}")}, "spec": spec}),
        );
    }

    /// Changes an object behind the API server's back. The two texts must be of one length.
    pub fn edit_stored(&self, path: &str, from: &str, to: &str) {
        let call = |method: &str, body: Value| -> Value {
            let http = reqwest::Client::builder().no_proxy().build().expect("cannot build a client");
            let request = http.post(format!("{}/v3/kv/{method}", self.etcd_urls[0])).body(body.to_string());
            let reply = runtime().block_on(async { request.send().await?.error_for_status()?.bytes().await });
            serde_json::from_slice(&reply.expect("etcd refused")).expect("the reply is not JSON")
        };
        let key = BASE64_STANDARD.encode(format!("/registry/{path}"));
        let stored = call("range", json!({"key": key}))["kvs"][0]["value"].take();
        let mut bytes =
            BASE64_STANDARD.decode(stored.as_str().expect("nothing is stored")).expect("not base64");
        let at = bytes.windows(from.len()).position(|part| part == from.as_bytes()).expect("no such text");
        bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
        call("put", json!({"key": key, "value": BASE64_STANDARD.encode(bytes)}));
    }

    /// Kills etcd if it is running, and starts it on the same data.
    pub fn restart_etcd(&self) {
        let (mut etcd, [clients, peers]) = (self.etcd.lock(), &self.etcd_urls);
        etcd.take();
        *etcd = Some(Process::start(
            Command::new(binary("etcd"))
                .current_dir(&self.folder)
                .args(["--listen-client-urls", clients, "--advertise-client-urls", clients])
                .args(["--listen-peer-urls", peers, "--quota-backend-bytes=8589934592"]),
        ));
    }

    /// Kills the API server and leaves etcd running.
    pub fn kill_api_server(&self) {
        self.api_server.lock().take();
    }

    /// Starts the API server and waits until it is ready.
    pub fn start_api_server(&self) {
        self.start_api_server_with(&[]);
    }

    /// Likewise, with more flags for this once.
    pub fn start_api_server_with(&self, flags: &[&str]) {
        let mut server = Process::start(
            Command::new(binary("kube-apiserver"))
                .current_dir(&self.folder)
                .args([
                    &format!("--etcd-servers={}", self.etcd_urls[0]),
                    &format!("--secure-port={}", self.port),
                    "--bind-address=127.0.0.1",
                    "--advertise-address=127.0.0.1",
                    "--endpoint-reconciler-type=none",
                    "--service-cluster-ip-range=10.96.0.0/12",
                    "--tls-cert-file=server.crt",
                    "--tls-private-key-file=server.key",
                    "--client-ca-file=ca.crt",
                    "--token-auth-file=tokens.csv",
                    "--authorization-mode=Node,RBAC",
                    "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
                    "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
                    "--service-account-key-file=sa.pub",
                    "--service-account-signing-key-file=sa.key",
                ])
                .args(&self.more_flags)
                .args(flags),
        );
        let api = self.admin();
        wait_within(Duration::from_secs(180), || {
            assert!(server.status().is_none(), "kube-apiserver has ended:\n{}", server.log());
            api.try_send(Request::get(kcm_client::Path::root("readyz"))).map_err(|error| error.to_string())
        });
        *self.api_server.lock() = Some(server);
    }

    /// Gives the manager its controller's stock role, which it needs without service-account credentials.
    pub fn grant_controller_role(&self) {
        self.grant("system:controller:replication-controller", MANAGER);
    }

    /// Binds a ClusterRole to a user.
    pub fn grant(&self, role: &str, user: &str) {
        let binding = json!({
            "metadata": {"generateName": "e2e-"},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "User", "name": user}],
        });
        self.admin().create(&CLUSTER_ROLE_BINDINGS, "", &binding);
    }
}

/// A port below the range of outgoing connections, which could otherwise take it before its server starts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset =
            std::process::id().wrapping_mul(211).wrapping_add(TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000;
        let port = 12_000 + offset as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}
