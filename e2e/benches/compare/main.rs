//! Runs kube-controller-manager and `kcm` in turn on the same work, and reports the ratios.

mod chart;
mod churn;
mod cluster;
mod large_cluster;
mod latency;
mod report;
mod workload;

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

    /// Runs of each measurement, of which the median counts
    #[arg(long, default_value_t = 3)]
    runs: usize,

    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Churn,
    Rounds,
    Defaults,
    Latency,
    Large,
    Distinct,
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    let mut report = Report::new(flags.runs);
    for part in
        Part::value_variants().iter().filter(|part| flags.only.is_empty() || flags.only.contains(part))
    {
        let cluster = Cluster::start();
        match part {
            Part::Large => large_cluster::of_replicas(&cluster, &mut report),
            Part::Distinct => large_cluster::of_distinct_pods(&cluster, &mut report),
            Part::Churn => churn::with_limit_lifted(&cluster, &mut report),
            Part::Defaults => churn::at_default_flags(&cluster, &mut report),
            Part::Latency => latency::of_replacement(&cluster, &mut report),
            Part::Rounds => churn::over_ten_rounds(&cluster, &mut report),
        }
    }
    println!("{}", report.markdown());
    if flags.only.is_empty() {
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
        report.write_into(&docs.join("performance.md"))?;
        chart::draw(&report, &docs.join("performance.svg"))?;
    }
    Ok(())
}
