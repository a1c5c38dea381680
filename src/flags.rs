//! The command line, in kube-controller-manager's names.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::{ArgAction, Args, Parser, ValueEnum, value_parser};
use kcm_client::Pacing;
use kcm_client::election::Settings;

use crate::go_values::{boolean, duration};

/// What kube-controller-manager uses for the rate flag that is not given.
const UPSTREAM_QPS: f64 = 20.0;
const UPSTREAM_BURST: u32 = 30;
/// What client-go makes of a rate of zero.
const LIBRARY_QPS: f64 = 5.0;

/// Runs Kubernetes' controllers in place of kube-controller-manager.
#[derive(Debug, Parser)]
#[command(name = "kcm", version, args_override_self = true)]
pub struct Flags {
    /// The kubeconfig whose current context gives the API server and credentials [default: the pod's own]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub master: Option<String>,

    /// Let each controller act as its own service account in kube-system
    #[arg(long, default_value = "false", value_parser = boolean, action = ArgAction::Set)]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub use_service_account_credentials: bool,

    /// Controllers to run: '*' for all, 'name' to add one, '-name' to leave one out
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "*", allow_hyphen_values = true)]
    pub controllers: Vec<String>,

    /// ReplicationControllers that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_rc_syncs: u16,

    /// Requests a second for each controller; negative for no limit [default: adapt to the server]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true, value_parser = finite)]
    kube_api_qps: Option<f64>,

    /// Requests that each controller may send at once above that rate [default: 30]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    kube_api_burst: Option<u32>,

    /// Only 0 is accepted: no port is served
    #[arg(long, value_name = "PORT", value_parser = no_port)]
    secure_port: Option<u16>,

    /// Log detail: 4 adds every sync and retry, 6 every wait for a cache
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u8,

    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub logging_format: LogFormat,

    #[command(flatten, next_help_heading = "Leader election")]
    election: ElectionFlags,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Args)]
struct ElectionFlags {
    /// Run controllers only while holding the Lease
    #[arg(long, default_value = "true", value_parser = boolean, action = ArgAction::Set)]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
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

impl Flags {
    /// The election to take part in, if any.
    pub fn election(&self) -> Result<Option<Settings>> {
        let flags = &self.election;
        if !flags.leader_elect {
            return Ok(None);
        }
        let settings = Settings {
            namespace: flags.leader_elect_resource_namespace.clone(),
            name: flags.leader_elect_resource_name.clone(),
            identity: format!("{}_{}", nix::unistd::gethostname()?.display(), uuid::Uuid::new_v4()),
            lease_duration: flags.leader_elect_lease_duration,
            renew_deadline: flags.leader_elect_renew_deadline,
            retry_period: flags.leader_elect_retry_period,
        };
        settings.check().map_err(|fault| anyhow!("--leader-elect: {fault}"))?;
        Ok(Some(settings))
    }

    pub fn pacing(&self) -> Pacing {
        if self.kube_api_qps.is_none() && self.kube_api_burst.is_none() {
            return Pacing::Adaptive;
        }
        let qps = self.kube_api_qps.unwrap_or(UPSTREAM_QPS);
        let seconds = 1.0 / if qps == 0.0 { LIBRARY_QPS } else { qps };
        let interval = Duration::from_secs_f64(seconds.clamp(0.0, u32::MAX.into()));
        Pacing::Rate { interval, burst: self.kube_api_burst.unwrap_or(UPSTREAM_BURST) }
    }
}

/// clap's message without the usage text that follows it.
pub fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    cause.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate: &f64| rate.is_finite()).ok_or("not a number")
}

fn no_port(text: &str) -> Result<u16, &'static str> {
    text.parse().ok().filter(|&port| port == 0).ok_or("serving is not supported; only 0 is accepted")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags, String> {
        Flags::try_parse_from(format!("kcm --kubeconfig k {line}").split_whitespace())
            .map_err(|error| one_line(&error))
    }

    #[test]
    fn either_rate_flag_turns_adaptive_pacing_into_a_rate() {
        let rate = |millis, burst| Pacing::Rate { interval: Duration::from_millis(millis), burst };
        for (line, expected) in [
            ("--leader-elect=false --secure-port=0 -v=2", Pacing::Adaptive),
            ("--kube-api-qps 1 --kube-api-qps=100 --v 2", rate(10, 30)),
            ("--kube-api-burst=7", rate(50, 7)),
            ("--kube-api-qps=0.5 --kube-api-burst=1", rate(2000, 1)),
            ("--kube-api-qps=0", rate(200, 30)),
            ("--kube-api-qps -1", rate(0, 30)),
        ] {
            assert_eq!(parse(line).unwrap().pacing(), expected, "{line}");
        }
    }

    #[test]
    fn election_is_on_by_default_and_its_times_must_be_safe() {
        for (line, expected) in [
            ("", Some(Some(15))),
            ("--leader-elect=false --leader-elect --leader-elect-lease-duration 1m", Some(Some(60))),
            ("--leader-elect=0 --leader-elect-retry-period=0", Some(None)),
            ("--leader-elect-lease-duration=10s", None),
            ("--leader-elect-retry-period=9s", None),
            ("--leader-elect-retry-period=0", None),
        ] {
            let election = parse(line).unwrap().election().ok();
            assert_eq!(
                election.map(|on| on.map(|settings| settings.lease_duration.as_secs())),
                expected,
                "{line}"
            );
        }
    }

    #[test]
    fn repeated_lists_add_up() {
        assert_eq!(parse("--controllers -a,b --controllers=c").unwrap().controllers, ["-a", "b", "c"]);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for flag in [
            "--leader-elect=maybe",
            "--leader-elect-resource-lock=endpoints",
            "--secure-port=10257",
            "--kube-api-qps=NaN",
            "--nonsense",
        ] {
            let message = parse(flag).unwrap_err();
            assert!(message.contains(flag.split('=').next().unwrap()), "{message}");
        }
    }
}
