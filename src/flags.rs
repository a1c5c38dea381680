//! The command line, in kube-controller-manager's names.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Parser, value_parser};
use kcm_client::Pacing;

/// What kube-controller-manager uses for the rate flag that is not given.
const UPSTREAM_QPS: f64 = 20.0;
const UPSTREAM_BURST: u32 = 30;
/// What client-go makes of a rate of zero.
const LIBRARY_QPS: f64 = 5.0;

/// Runs Kubernetes' controllers in place of kube-controller-manager.
#[derive(Debug, Parser)]
#[command(name = "kcm", version, args_override_self = true)]
pub struct Flags {
    /// The kubeconfig whose current context gives the API server and credentials
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: PathBuf,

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

    /// Only false is accepted: there is no election, so run one instance
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = no_election)]
    pub leader_elect: Option<bool>,

    /// Only 0 is accepted: no port is served
    #[arg(long, value_name = "PORT", value_parser = no_port)]
    secure_port: Option<u16>,

    /// Log detail: 4 adds every sync and retry, 6 every wait for a cache
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u8,
}

impl Flags {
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

fn no_election(text: &str) -> Result<bool, &'static str> {
    match text {
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err("leader election is not supported; run one instance"),
    }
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
    fn repeated_lists_add_up() {
        assert_eq!(parse("--controllers -a,b --controllers=c").unwrap().controllers, ["-a", "b", "c"]);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for flag in [
            "--leader-elect",
            "--leader-elect=true",
            "--secure-port=10257",
            "--kube-api-qps=NaN",
            "--nonsense",
        ] {
            let message = parse(flag).unwrap_err();
            assert!(message.contains(flag.split('=').next().unwrap()), "{message}");
        }
    }
}
