//! The two controller managers.

use std::path::Path;
use std::process::Command;

use crate::{Process, binary, built};

/// Which controller manager to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// Ours.
    Kcm,
    /// kube-controller-manager.
    Upstream,
}

impl Program {
    /// Flags that take the request limit out of the picture.
    pub const UNLIMITED: &[&str] = &["--kube-api-qps=10000", "--kube-api-burst=10000"];

    /// `kcm`, unless `KCM_E2E_PROGRAM` is `upstream`.
    pub fn under_test() -> Self {
        match std::env::var("KCM_E2E_PROGRAM").as_deref() {
            Ok("upstream") => Self::Upstream,
            Ok(other) => panic!("KCM_E2E_PROGRAM is {other:?}; it can only be upstream"),
            Err(_) => Self::Kcm,
        }
    }

    /// A command without arguments.
    pub fn command(self) -> Command {
        Command::new(match self {
            Self::Kcm => built("kcm"),
            Self::Upstream => binary("kube-controller-manager"),
        })
    }

    /// Runs `kcm plan` to its end, and returns its exit status and what it printed.
    pub fn plan(kubeconfig: &Path, flags: &[&str]) -> (Option<i32>, String) {
        let output = Self::Kcm
            .command()
            .arg("plan")
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .args(flags)
            .output()
            .expect("cannot run kcm");
        let printed = if output.stdout.is_empty() { output.stderr } else { output.stdout };
        (output.status.code(), String::from_utf8_lossy(&printed).into_owned())
    }

    /// Starts the manager with the ReplicationController controller. Both programs get the same command line, which `flags` can override.
    pub fn start(self, kubeconfig: &Path, flags: &[&str]) -> Process {
        let common = [
            "--controllers=replicationcontroller-controller",
            "--use-service-account-credentials=true",
            "--leader-elect=false",
            "--secure-port=0",
        ];
        Process::start(self.command().arg("--kubeconfig").arg(kubeconfig).args(common).args(flags))
    }
}
