//! The name and version under which the cluster knows us.

use anyhow::Result;
use kcm_client::{Client, Config, Pacing};
use tokio::runtime::Handle;

/// Appears in Events, audit logs and `managedFields`.
pub const NAME: &str = "kube-controller-manager";
/// The release whose behaviour we follow.
pub const VERSION: &str = "v1.34.3";
/// Its major and minor number.
pub const RELEASE: [&str; 2] = ["1", "34"];

/// A client with upstream's user agent, which has our own version in place of a commit.
pub fn client(config: &Config, pacing: Pacing, runtime: &Handle) -> Result<Client> {
    let architecture = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let user_agent = format!(
        "{NAME}/{VERSION} ({}/{architecture}) kcm/{}",
        std::env::consts::OS,
        env!("CARGO_PKG_VERSION")
    );
    Ok(Client::new(config, pacing, runtime.clone())?.with_user_agent(&user_agent)?)
}
