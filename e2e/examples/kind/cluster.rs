//! A kind cluster from `deploy/kind/cluster.yaml`.

use std::path::PathBuf;
use std::process::Command;

use kcm_e2e::objects::LEASES;
use kcm_e2e::workloads::merged;
use kcm_e2e::{Api, binary, output_of, wait_until};
use serde_json::Value;
use tempfile::TempDir;

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-controller-manager.yaml";

/// Deleted when dropped.
pub struct Cluster {
    name: String,
    folder: TempDir,
    is_kept: bool,
}

fn read_yaml(path: &str) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(path).expect("cannot read a file")).expect("not YAML")
}

impl Cluster {
    /// `additions` is a file with more of the configuration.
    pub fn create(node_image: &str, additions: Option<&str>, is_kept: bool) -> Self {
        let folder =
            tempfile::Builder::new().disable_cleanup(is_kept).tempdir().expect("cannot create a folder");
        let cluster = Self { name: format!("kcm-{}", std::process::id()), folder, is_kept };
        let config = additions.map(read_yaml).into_iter().fold(read_yaml("deploy/kind/cluster.yaml"), merged);
        let file = cluster.folder.path().join("cluster.json");
        std::fs::write(&file, config.to_string()).expect("cannot write a file");
        let mut create = cluster.kind("create cluster --retain --image");
        let status = create.arg(node_image).arg("--config").arg(file).status().expect("cannot run kind");
        assert!(status.success(), "kind could not create the cluster");
        cluster
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    fn command(&self, program: impl Into<PathBuf>, line: &str) -> Command {
        let mut command = Command::new(program.into());
        command.env("KUBECONFIG", self.kubeconfig()).env("KIND_CLUSTER_NAME", &self.name);
        command.env("KUBECACHEDIR", self.folder.path().join("cache")).args(line.split(' '));
        command
    }

    /// Here and below, `line` is split at spaces.
    pub fn kind(&self, line: &str) -> Command {
        self.command("kind", line)
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        output_of(&mut self.command(binary("kubectl"), line))
    }

    /// `None` if it fails.
    pub fn try_kubectl(&self, line: &str) -> Option<String> {
        let output = self.command(binary("kubectl"), line).output().expect("cannot run kubectl");
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }

    #[track_caller]
    pub fn helm(&self, line: &str) -> String {
        output_of(&mut self.command(binary("helm"), line))
    }

    #[track_caller]
    pub fn docker(&self, line: &str) -> String {
        output_of(&mut self.command("docker", line))
    }

    pub fn api(&self) -> Api {
        Api::new(&self.kubeconfig())
    }

    /// The name of that node and of its container.
    pub fn control_plane(&self) -> String {
        format!("{}-control-plane", self.name)
    }

    pub fn worker(&self) -> String {
        format!("{}-worker", self.name)
    }

    pub fn manager_pod(&self) -> String {
        format!("kube-controller-manager-{}", self.control_plane())
    }

    /// Replaces text in the manager's static pod, and waits until the new one leads.
    pub fn edit_manager(&self, from: &str, to: &str) {
        let api = self.api();
        let leader =
            || api.get(&LEASES, "kube-system", "kube-controller-manager")["spec"]["holderIdentity"].take();
        let before = leader();
        self.docker(&format!("exec {} sed -i s|{from}|{to}| {MANIFEST}", self.control_plane()));
        wait_until("a new leader", || leader().as_str().is_some_and(|now| !now.is_empty() && before != now));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for line in ["get pods,nodes -A -o wide", &format!("-n kube-system logs {}", self.manager_pod())]
            {
                println!("{}", self.try_kubectl(line).unwrap_or_default());
            }
        }
        if self.is_kept {
            println!("Kept the cluster {}: KUBECONFIG={}", self.name, self.kubeconfig().display());
        } else {
            let _ = self.kind("delete cluster").status();
        }
    }
}
