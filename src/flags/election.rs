//! The flags of leader election.

use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use kcm_client::election::Settings;

use super::{BOOL, boolean, duration};

#[derive(Debug, Args)]
pub struct ElectionFlags {
    /// Run controllers only while holding the Lease
    #[arg(long, value_name = BOOL, default_value = "true", value_parser = boolean)]
    leader_elect: bool,

    /// How long a standby waits after the last renewal that it saw
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    leader_elect_lease_duration: Duration,

    /// How long a leader goes on after its last renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    leader_elect_renew_deadline: Duration,

    /// The time between renewals
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    leader_elect_retry_period: Duration,

    /// The kind of lock
    #[arg(long, value_name = "KIND", default_value = "leases", value_parser = ["leases"])]
    leader_elect_resource_lock: String,

    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "kube-controller-manager")]
    leader_elect_resource_name: String,

    /// The Lease's namespace
    #[arg(long, value_name = "NAME", default_value = "kube-system")]
    leader_elect_resource_namespace: String,
}

impl ElectionFlags {
    /// The election to take part in, if any.
    pub fn settings(&self) -> Result<Option<Settings>> {
        if !self.leader_elect {
            return Ok(None);
        }
        let settings = Settings {
            namespace: self.leader_elect_resource_namespace.clone(),
            name: self.leader_elect_resource_name.clone(),
            identity: format!("{}_{}", nix::unistd::gethostname()?.display(), uuid::Uuid::new_v4()),
            lease_duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        };
        settings.check().map_err(|fault| anyhow!("--leader-elect: {fault}"))?;
        Ok(Some(settings))
    }
}
