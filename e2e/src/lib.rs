//! A real control plane on loopback, and what scenarios, the demo and the benchmark do to it.
//!
//! This is test support: a failed step panics with its cause, and dropping a value ends its processes.

mod api;
mod control_plane;
mod csi_driver;
pub mod databases;
mod fleet;
mod heartbeats;
pub mod https;
mod kubelet;
mod manager;
mod metrics_server;
pub mod objects;
mod peer;
mod pki;
mod process;
pub mod proxy;
mod stand_in;
mod wait;
pub mod workloads;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

pub use api::{Api, Watch};
pub use control_plane::{ControlPlane, User, free_port};
pub use csi_driver::CsiDriver;
pub use fleet::Fleet;
pub use heartbeats::Heartbeats;
pub use kubelet::{Conduct, Kubelet, LINGER};
pub use manager::Program;
pub use metrics_server::MetricsServer;
pub use peer::{Call, Peer};
pub use pki::Authority;
pub use process::{Process, output_of};
pub use wait::{wait_eq, wait_eq_within, wait_for, wait_until, wait_within};

/// The runtime for the harness's own I/O.
pub fn runtime() -> &'static tokio::runtime::Handle {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().expect("cannot start a runtime"));
    RUNTIME.handle()
}

/// The path of a Kubernetes or etcd program.
pub fn binary(name: &str) -> PathBuf {
    let folder = std::env::var_os("KUBEBUILDER_ASSETS");
    let path =
        PathBuf::from(folder.expect("KUBEBUILDER_ASSETS is not set; run this through make")).join(name);
    assert!(path.exists(), "{} is missing", path.display());
    path
}

/// Whether the API server is of release 1.`minor` or a later one.
pub fn server_is_at_least(minor: u32) -> bool {
    static MINOR: LazyLock<Option<u32>> = LazyLock::new(|| {
        output_of(Command::new(binary("kube-apiserver")).arg("--version")).split('.').nth(1)?.parse().ok()
    });
    MINOR.expect("the server has no version") >= minor
}

/// The CustomResourceDefinitions of a file in `CRD_DIR`, or else our stand-ins.
pub fn definitions(file: &str) -> String {
    let folder =
        std::env::var("CRD_DIR").unwrap_or_else(|_| concat!(env!("CARGO_MANIFEST_DIR"), "/crds").to_owned());
    format!("{folder}/{file}")
}

/// The path of something that cargo built in the same profile as the running test, example or benchmark.
pub fn built(name: &str) -> PathBuf {
    let running = std::env::current_exe().expect("cannot find the running program");
    let path = running.ancestors().nth(2).expect("not inside cargo's target folder").join(name);
    assert!(path.exists(), "{} is missing; run this through make", path.display());
    path
}
