//! An add-on that runs alone, under its role in `deploy/`.

use std::path::Path;
use std::sync::Arc;

use kcm_e2e::{Process, Program, User, free_port, https, wait_until};

use crate::estate::{Estate, Plot};

const HERE: &str = env!("CARGO_MANIFEST_DIR");

pub struct Addon {
    process: Process,
    port: u16,
    pub estate: Arc<Estate>,
}

impl Addon {
    /// A control plane that has the add-on's role.
    pub fn prepare(name: &str) -> Arc<Estate> {
        let estate = Estate::prepare();
        estate.plane.kubectl(&["apply", "-f", &format!("{HERE}/../deploy/{name}.yaml")]);
        estate
    }

    /// Starts it behind the proxy, with a service account, and waits until it is ready.
    pub fn start(name: &str, estate: &Arc<Estate>) -> Self {
        Self::start_and_wait(name, estate, &[])
    }

    /// Like [`Addon::start`], with more flags.
    pub fn start_and_wait(name: &str, estate: &Arc<Estate>, flags: &[&str]) -> Self {
        let flags = [&["--use-service-account-credentials"], flags].concat();
        let addon = Self::start_with(name, estate, estate.proxy.kubeconfig(), &flags);
        wait_until("its caches", || addon.fetch("/readyz").0 == 200);
        addon
    }

    /// Starts it as a user who has that role and no other.
    pub fn start_as_user(name: &str, estate: &Arc<Estate>, flags: &[&str]) -> Self {
        estate.plane.kubectl(&[
            "create",
            "clusterrolebinding",
            "user",
            &format!("--clusterrole=kcm-{name}"),
            "--user=addon",
        ]);
        Self::start_with(name, estate, &estate.plane.kubeconfig(User::Named("addon")), flags)
    }

    pub fn start_with(name: &str, estate: &Arc<Estate>, kubeconfig: &Path, flags: &[&str]) -> Self {
        let (mut command, port) = (Program::Kcm.command(), free_port());
        command.args([format!("--controllers={name}"), format!("--secure-port={port}")]);
        command.args([
            "--leader-elect=false",
            "--bind-address=127.0.0.1",
            "--authorization-always-allow-paths=/*",
        ]);
        let process = Process::start(command.arg("--kubeconfig").arg(kubeconfig).args(flags));
        Self { process, port, estate: estate.clone() }
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn fetch(&self, path: &str) -> (u16, String) {
        https::get(self.estate.plane.folder(), self.port, path, &["-k"])
    }
}

/// Installs the CustomResourceDefinitions of a file.
pub fn define(estate: &Estate, file: &str) {
    estate.plane.kubectl(&["create", "-f", &kcm_e2e::definitions(file)]);
}

/// Leaves one rule of an add-on's role with only the verbs that read.
pub fn forbid_writing(estate: &Estate, name: &str, rule: usize) {
    let patch =
        format!(r#"[{{"op": "replace", "path": "/rules/{rule}/verbs", "value": ["get", "list", "watch"]}}]"#);
    estate.plane.kubectl(&["patch", "clusterrole", &format!("kcm-{name}"), "--type=json", "-p", &patch]);
}

/// The method and the path within a namespace of each write to it, Events included.
pub fn writes(plot: &Plot) -> Vec<String> {
    let namespace = format!("/namespaces/{}/", plot.name);
    let writes = plot.estate.proxy.seen(|seen| seen.method != "GET");
    let show = |method: &str, path: &str| Some(format!("{method} {}", path.split_once(&namespace)?.1));
    writes.iter().filter_map(|seen| show(&seen.method, &seen.path)).collect()
}
