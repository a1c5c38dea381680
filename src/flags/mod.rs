//! The command line: kube-controller-manager's flags, in Go's spellings.

mod accounts;
mod addons;
mod clusters;
mod election;
mod feature_gates;
mod go_values;
mod housekeeping;
mod inert;
mod network;
mod nodes;
mod serving;
mod signing;
mod storage;
mod workloads;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::error::ErrorKind;
use clap::{Command, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, value_parser};
use election::ElectionFlags;
pub use go_values::path;
use go_values::{BOOL, above_zero, boolean, duration, in_go_syntax, without_underscores};
use kcm_client::{Config, Pacing};
pub use serving::{ServingFlags, TlsVersion};

/// What kube-controller-manager uses for the rate flag that is not given.
const UPSTREAM_QPS: f64 = 20.0;
const UPSTREAM_BURST: u32 = 30;
/// What client-go makes of a rate of zero.
const LIBRARY_QPS: f64 = 5.0;

/// Runs Kubernetes' controllers in place of kube-controller-manager.
#[derive(Debug, Parser)]
#[command(
    name = "kcm",
    args_override_self = true,
    args_conflicts_with_subcommands = true,
    max_term_width = 120
)]
pub struct Flags {
    #[command(subcommand)]
    pub mode: Option<Mode>,

    /// Controllers to run: '*' for all that are on by default, 'name' to add one, '-name' to leave one out
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "*",
        help_heading = "Controllers"
    )]
    pub controllers: Vec<String>,

    /// Every object is synced again after one to two times this long
    #[arg(long, value_name = "DURATION", default_value = "12h0m0s", value_parser = duration, help_heading = "Controllers")]
    pub min_resync_period: Duration,

    /// Upstream's gates as Name=true|false. One that would change a controller must keep its default
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = feature_gates::check, help_heading = "Controllers")]
    feature_gates: Vec<String>,

    /// The kubeconfig whose current context gives the API server and credentials; without one, the pod's own
    #[arg(
        long,
        value_name = "FILE",
        default_value = "",
        hide_default_value = true,
        help_heading = "API server"
    )]
    kubeconfig: String,

    /// The API server's address, in place of the kubeconfig's
    #[arg(
        long,
        value_name = "URL",
        default_value = "",
        hide_default_value = true,
        help_heading = "API server"
    )]
    master: String,

    /// Let each controller act as its own service account in kube-system
    #[arg(long, value_name = BOOL, default_value = "false", value_parser = boolean, help_heading = "API server")]
    pub use_service_account_credentials: bool,

    /// Requests a second for each controller; negative for no limit. Without it, kcm adapts to the server
    #[arg(long, value_name = "RATE", value_parser = finite, help_heading = "API server")]
    kube_api_qps: Option<f64>,

    /// Requests that each controller may send at once above that rate; 30 if only the rate is given
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "API server")]
    kube_api_burst: Option<u32>,

    /// Log detail: 4 adds every sync and retry, 6 every wait for a cache
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value_t = 0, help_heading = "Logs")]
    pub verbosity: u32,

    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "text", help_heading = "Logs")]
    pub logging_format: Format,

    /// Print the version
    #[arg(long, value_name = BOOL, default_value = "false", value_parser = wants_version)]
    pub version: bool,

    #[command(flatten, next_help_heading = "Single controllers")]
    pub workloads: workloads::WorkloadFlags,

    #[command(flatten, next_help_heading = "Single controllers")]
    pub housekeeping: housekeeping::HousekeepingFlags,

    #[command(flatten, next_help_heading = "Single controllers")]
    pub accounts: accounts::AccountFlags,

    #[command(flatten, next_help_heading = "Nodes")]
    pub nodes: nodes::NodeFlags,

    #[command(flatten, next_help_heading = "Endpoints")]
    pub network: network::NetworkFlags,

    #[command(flatten, next_help_heading = "Volumes")]
    pub storage: storage::StorageFlags,

    #[command(flatten, next_help_heading = "Certificates")]
    pub signing: signing::SigningFlags,

    #[command(flatten, next_help_heading = "Add-ons")]
    pub addons: addons::AddonFlags,

    #[command(flatten, next_help_heading = "InstanceSet add-on")]
    pub instance_sets: addons::InstanceSetFlags,

    #[command(flatten)]
    clusters: clusters::ClusterFlags,

    #[command(flatten, next_help_heading = "Leader election")]
    pub election: ElectionFlags,

    #[command(flatten, next_help_heading = "Health and metrics")]
    pub serving: ServingFlags,
}

#[derive(Debug, Subcommand)]
pub enum Mode {
    /// Print the writes that kcm would make, and send none. Exits with 0 for none, 1 for some, 2 for an error
    Plan {
        /// How to print them
        #[arg(short, long, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// Print a completion script
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Flags {
    pub fn definition() -> Command {
        Self::command().args(inert::flags()).mut_args(in_go_syntax)
    }

    /// Prints help and exits if that is asked for.
    pub fn read(arguments: impl Iterator<Item = OsString>) -> Result<Self> {
        let matches = Self::definition().try_get_matches_from(arguments.map(without_underscores));
        matches.and_then(|matches| Self::from_arg_matches(&matches)).map_err(|error| match error.kind() {
            ErrorKind::DisplayHelp => error.exit(),
            _ => anyhow!(one_line(&error)),
        })
    }

    pub fn config(&self) -> Result<Config> {
        Ok(Config::load(
            path(&self.kubeconfig).as_deref(),
            Some(self.master.as_str()).filter(|master| !master.is_empty()),
        )?)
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
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    cause.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate: &f64| rate.is_finite()).ok_or("not a number")
}

/// Upstream also takes `raw`, and a version for it to report as its own.
fn wants_version(text: &str) -> Result<bool, &'static str> {
    if text == "raw" || text.starts_with('v') { Ok(text == "raw") } else { boolean(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags> {
        Flags::read(format!("kcm {line}").split_whitespace().map(OsString::from))
    }

    #[test]
    fn either_rate_flag_turns_adaptive_pacing_into_a_rate() {
        let rate = |millis, burst| Pacing::Rate { interval: Duration::from_millis(millis), burst };
        for (line, expected) in [
            ("--leader-elect=false --secure-port=0 -v=2", Pacing::Adaptive),
            ("--kube-api-qps 1 --kube_api_qps=100 --v 2", rate(10, 30)),
            ("--kube-api-burst=7 --emulated-version=1.34", rate(50, 7)),
            ("plan --kube-api-qps=0.5 -o json --kube-api-burst=1", rate(2000, 1)),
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
            let election = parse(line).unwrap().election.settings().ok();
            assert_eq!(
                election.map(|on| on.map(|settings| settings.lease_duration.as_secs())),
                expected,
                "{line}"
            );
        }
    }

    #[test]
    fn repeated_lists_add_up_and_values_keep_their_underscores() {
        assert_eq!(parse("plan --controllers=a --controllers=b").unwrap().controllers, ["a", "b"]);
        assert!(parse("--controllers=a plan --controllers=b").is_err(), "one of the lists would be lost");
        assert_eq!(parse("--controllers -a,b --controllers=c_d").unwrap().controllers, ["-a", "b", "c_d"]);
    }

    #[test]
    fn settings_that_change_nothing_here_are_accepted() {
        for line in [
            "--profiling=false --cloud-provider=external --cluster-cidr 10.0.0.0/8 --node-monitor-period=2s",
            "--enable-leader-migration=False --emulated-version= --kubeconfig= --feature-gates=",
            "--feature-gates=PodDeletionCost=true,kube:EventedPLEG=1 --feature-gates RotateKubeletServerCertificate=true",
        ] {
            parse(line).unwrap();
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_with_the_reason() {
        for (flag, reason) in [
            ("--leader-elect=maybe", "not true or false"),
            ("--leader-elect-resource-lock=endpoints", "leases"),
            ("--kube-api-qps=NaN", "not a number"),
            ("--node-monitor-period=5", "not a duration"),
            ("--enable-leader-migration", "a second Lease"),
            ("--emulated-version=1.33", "behaves as 1.34"),
            ("--feature-gates=PodDeletionCost=false", "cannot be changed"),
            ("--feature-gates=Nonsense=true", "not a feature gate"),
            ("--nonsense", "unexpected"),
        ] {
            let message = parse(flag).unwrap_err().to_string();
            assert!(
                message.contains(flag.split('=').next().unwrap()) && message.contains(reason),
                "{message}"
            );
        }
    }

    #[test]
    fn the_butler_takes_quoted_modes_and_only_sound_values() {
        let settings =
            parse(r#"--default-vpa-update-mode="Auto" --capacity-percent=100"#).unwrap().addons.vpa_butler();
        assert_eq!((settings.update_mode.as_str(), settings.capacity_percent), ("Auto", 100));
        for flag in [
            "capacity-percent=0",
            "capacity-percent=101",
            "default-vpa-update-mode=off",
            "default-min-allowed-cpu=x",
            "default-vpa-supported-values=x",
        ] {
            assert!(parse(&format!("--{flag}")).is_err(), "{flag}");
        }
    }

    #[test]
    fn node_ranges_need_sizes_that_fit_their_families() {
        for (line, expected) in [
            ("--cluster-cidr=10.0.0.0/8", Ok(1)),
            ("--cluster-cidr=fd00::/48,10.0.0.0/8 --node-cidr-mask-size-ipv6=56", Ok(2)),
            ("", Err("needs --cluster-cidr")),
            ("--cluster-cidr=10.0.0.0", Err("--cluster-cidr: ")),
            ("--cluster-cidr=10.0.0.0/25", Err("cannot be cut")),
            ("--cluster-cidr=10.0.0.0/8,11.0.0.0/8", Err("one range of each")),
            ("--cluster-cidr=fd00::/48,10.0.0.0/8 --node-cidr-mask-size=24", Err("for one family")),
            ("--cluster-cidr=fd00::/48 --node-cidr-mask-size-ipv4=24", Err("ipv4 is for a family")),
            ("--cluster-cidr=10.0.0.0/8 --cidr-allocator-type=CloudAllocator", Err("RangeAllocator")),
        ] {
            match (parse(line).unwrap().nodes.pools(), expected) {
                (Ok(pools), Ok(count)) => assert_eq!(pools.len(), count),
                (Err(error), Err(part)) => assert!(error.to_string().contains(part), "{error}"),
                _ => panic!("{line}"),
            }
        }
    }

    #[test]
    fn the_manual_names_every_flag() {
        let manual = include_str!("../../docs/flags.md");
        for flag in Flags::definition().get_arguments().filter_map(clap::Arg::get_long) {
            assert!(manual.contains(&format!("`--{flag}`")), "{flag}");
        }
    }
}
