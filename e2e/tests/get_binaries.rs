//! `get-binaries.sh`. The official download sites are played by a local server with the same layout.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use kcm_e2e::{Peer, Process, wait_for};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/get-binaries.sh");

fn shell(folder: &Path, line: &str) -> Vec<u8> {
    let output = Command::new("sh").args(["-c", line]).current_dir(folder).output().expect("no shell");
    assert!(output.status.success(), "{line}");
    output.stdout
}

/// The files of a release, by the last part of their URL.
fn release(folder: &Path) -> HashMap<String, Vec<u8>> {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let etcd = format!("etcd-v3.5.16-linux-{arch}");
    shell(folder, &format!("mkdir {etcd} && echo etcd >{etcd}/etcd && tar -czf {etcd}.tar.gz {etcd}"));
    let mut files = HashMap::from([
        (format!("{etcd}.tar.gz"), shell(folder, "cat *.tar.gz")),
        ("SHA256SUMS".to_owned(), shell(folder, "echo '0000  other.zip'; sha256sum *.tar.gz")),
    ]);
    let helm = format!("helm-v3.19.0-linux-{arch}.tar.gz");
    let archive = shell(
        folder,
        &format!("mkdir linux-{arch} && echo helm >linux-{arch}/helm && tar -cz linux-{arch} | tee helm.tgz"),
    );
    files.extend([(format!("{helm}.sha256sum"), shell(folder, "sha256sum helm.tgz")), (helm, archive)]);
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
        files.insert(name.to_owned(), format!("{name}\n").into_bytes());
        files.insert(
            format!("{name}.sha256"),
            shell(folder, &format!("echo {name} | sha256sum | head -c 64")),
        );
    }
    files
}

/// Runs the script where no conda can be found. Returns whether it succeeded, and its output.
fn run(folder: &Path, files: &HashMap<String, Vec<u8>>, assets: &str) -> (bool, String) {
    let tools = "bash curl sha256sum cut uname mkdir chmod awk tar gzip rm realpath touch";
    shell(
        folder,
        &format!("mkdir -p tools; for tool in {tools}; do ln -sf \"$(command -v $tool)\" tools/; done"),
    );
    let peer = Peer::start();
    let mut command = Command::new(SCRIPT);
    command.current_dir(folder).arg("cache").env_clear().env("PATH", folder.join("tools"));
    command
        .env("KUBEBUILDER_ASSETS", assets)
        .env("KCM_KUBERNETES_URL", peer.url())
        .env("KCM_HELM_URL", peer.url())
        .env("KCM_ETCD_URL", peer.url());
    let mut script = Process::start(&mut command);
    let status = wait_for("the script to end", || {
        if let Some(call) = peer.poll() {
            match call.line.rsplit('/').next().and_then(|name| files.get(name)) {
                Some(content) => call.begin(200, "").write(content),
                None => drop(call.begin(404, "")),
            }
        }
        script.status()
    });
    (status.success(), script.log())
}

#[test]
fn releases_are_downloaded_once() {
    let folder = tempfile::tempdir().unwrap();
    for files in [release(folder.path()), HashMap::new()] {
        let (success, log) = run(folder.path(), &files, "");
        assert!(success, "{log}");
        for name in ["etcd", "helm", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"]
        {
            assert_eq!(
                fs::read_to_string(Path::new(log.lines().last().unwrap()).join(name)).unwrap().trim(),
                name
            );
        }
    }
}

#[test]
fn a_download_that_does_not_match_its_sum_is_never_used() {
    let folder = tempfile::tempdir().unwrap();
    let genuine = release(folder.path());
    for name in genuine.keys().filter(|name| *name == "kubectl" || name.ends_with(".tar.gz")) {
        let mut files = genuine.clone();
        files.insert(name.clone(), b"tampered".to_vec());
        let (success, log) = run(folder.path(), &files, "");
        assert!(!success && log.contains(&format!("{name} does not match")), "{log}");
    }
}

#[test]
fn given_assets_are_used_or_refused_but_never_replaced() {
    let folder = tempfile::tempdir().unwrap();
    shell(folder.path(), "mkdir given && install /dev/null given/etcd");
    let (success, log) = run(folder.path(), &HashMap::new(), "given");
    assert!(!success && log.contains("has no kube-apiserver"), "{log}");
    shell(folder.path(), "install /dev/null given/kube-apiserver");
    let (success, log) = run(folder.path(), &HashMap::new(), "given");
    assert!(success && log.trim().ends_with("/given"), "{log}");
}
