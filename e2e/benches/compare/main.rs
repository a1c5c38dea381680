//! Runs kube-controller-manager and `kcm` in turn on the same work, and reports the ratios.

mod addons;
mod binding;
mod chart;
mod churn;
mod cluster;
mod deletion;
mod infrastructure;
mod instance_sets;
mod large_cluster;
mod latency;
mod other_kinds;
mod report;
mod scale;
mod shop;
mod takeover;
mod waiting;
mod workload;
mod workloads;

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use cluster::Cluster;
use report::Report;

#[derive(Parser)]
struct Flags {
    /// Run only these parts, print their figures, and leave the documentation alone
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,

    /// Go on with a run that broke off, keeping the parts that it finished
    #[arg(long)]
    resume: bool,

    /// Runs of each measurement, of which the median counts
    #[arg(long, default_value_t = 3)]
    runs: usize,

    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    Large,
    Latency,
    Distinct,
    Churn,
    Defaults,
    Rounds,
    Cascade,
    Namespaces,
    Payloads,
    Custom,
    Rolling,
    Strangers,
    Job,
    History,
    Whole,
    Binding,
    Scale,
    Addons,
    Butler,
    Databases,
}

impl Part {
    fn run(self, runs: usize) -> Report {
        let (cluster, mut report) = (Cluster::start, Report::new(runs));
        match self {
            Self::Large => large_cluster::of_replicas(&cluster(), &mut report),
            Self::Latency => latency::of_replacement(&cluster(), &mut report),
            Self::Distinct => large_cluster::of_distinct_pods(&cluster(), &mut report),
            Self::Churn => churn::with_limit_lifted(&cluster(), &mut report),
            Self::Defaults => churn::at_default_flags(&cluster(), &mut report),
            Self::Rounds => churn::over_ten_rounds(&cluster(), &mut report),
            Self::Cascade => deletion::of_pods(&cluster(), &mut report),
            Self::Namespaces => deletion::of_namespaces(&cluster(), &mut report),
            Self::Payloads => other_kinds::with_large_payloads(&cluster(), &mut report),
            Self::Custom => other_kinds::with_custom_resources(&cluster(), &mut report),
            Self::Rolling => workloads::rolling(&cluster(), &mut report),
            Self::Strangers => workloads::among_strangers(&cluster(), &mut report),
            Self::Job => workloads::large_job(&cluster(), &mut report),
            Self::History => workloads::with_history(&cluster(), &mut report),
            Self::Whole => infrastructure::on_a_large_cluster(&cluster(), &mut report),
            Self::Binding => binding::of_claims(&mut report),
            Self::Scale => scale::tenfold(&mut report),
            Self::Addons => addons::on_the_large_cluster(&cluster(), &mut report),
            Self::Butler => addons::at_work(&cluster(), &mut report),
            Self::Databases => instance_sets::beside_stateful_sets(&cluster(), &mut report),
        }
        report
    }
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let finished = Path::new(env!("CARGO_TARGET_TMPDIR")).join("finished-parts");
    if !flags.resume && finished.exists() {
        fs::remove_dir_all(&finished)?;
    }
    fs::create_dir_all(&finished)?;

    let mut report = Report::new(flags.runs);
    for part in
        Part::value_variants().iter().filter(|part| flags.only.is_empty() || flags.only.contains(part))
    {
        let file = finished.join(format!("{part:?}.json"));
        if !file.exists() {
            fs::write(&file, serde_json::to_vec(&part.run(flags.runs))?)?;
        }
        report.append(serde_json::from_slice(&fs::read(file)?)?);
    }
    println!("{}", report.markdown());
    if flags.only.is_empty() {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
        report.write_into(&docs.join("performance.md"))?;
        chart::draw_into(&report, &docs)?;
    }
    Ok(())
}
