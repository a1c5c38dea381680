//! Takes medians, and lays them out as a table.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use kcm_e2e::{Program, binary};
use serde::{Deserialize, Serialize};

use crate::cluster::progress;

const BEGIN: &str = "<!-- make bench: begin -->\n";
const END: &str = "<!-- make bench: end -->";

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Pair {
    pub upstream: f64,
    pub kcm: f64,
}

pub enum Target {
    /// Upstream's figure is at least this many times ours.
    Better(f64),
    /// Our figure is below this.
    Under(f64),
    None,
}

#[derive(Deserialize, Serialize)]
pub struct Report {
    runs: usize,
    rows: Vec<String>,
    /// Each comparison that has a target.
    pub compared: Vec<(String, Pair)>,
}

/// The nearest-rank percentile.
pub fn percentile(mut samples: Vec<f64>, rank: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(rank * samples.len() as f64).ceil() as usize - 1]
}

fn medians<const N: usize>(runs: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|figure| percentile(runs.iter().map(|run| run[figure]).collect(), 0.5))
}

fn amount(value: f64, unit: &str) -> String {
    let decimals = [10.0, 100.0].iter().filter(|&&bound| value < bound).count();
    format!("{value:.decimals$} {unit}")
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

impl Report {
    pub fn new(runs: usize) -> Self {
        Self { runs, rows: Vec::new(), compared: Vec::new() }
    }

    pub fn append(&mut self, part: Self) {
        self.runs = self.runs.min(part.runs);
        self.rows.extend(part.rows);
        self.compared.extend(part.compared);
    }

    /// Runs both programs in turn, alternating which goes first, and returns the medians of each figure.
    pub fn compare<const N: usize>(
        &self,
        label: &str,
        mut run: impl FnMut(Program) -> [f64; N],
    ) -> [Pair; N] {
        let bar = progress(label, 2 * self.runs);
        let (mut upstream, mut kcm) = (Vec::new(), Vec::new());
        let turns = [Program::Upstream, Program::Kcm, Program::Kcm, Program::Upstream];
        for program in turns.into_iter().cycle().take(2 * self.runs) {
            let figures = run(program);
            bar.suspend(|| eprintln!("  {program:?}: {figures:.2?}"));
            bar.inc(1);
            if program == Program::Kcm { &mut kcm } else { &mut upstream }.push(figures);
        }
        bar.finish();
        let (upstream, kcm) = (medians(&upstream), medians(&kcm));
        std::array::from_fn(|figure| Pair { upstream: upstream[figure], kcm: kcm[figure] })
    }

    /// The medians of a measurement that involves only `kcm`.
    pub fn measure<const N: usize>(&self, label: &str, mut run: impl FnMut() -> [f64; N]) -> [f64; N] {
        let bar = progress(label, self.runs);
        let show = |figures: &[f64; N]| bar.suspend(|| eprintln!("  {figures:.2?}"));
        medians(&bar.wrap_iter(0..self.runs).map(|_| run()).inspect(show).collect::<Vec<_>>())
    }

    pub fn add(&mut self, work: &str, unit: &str, pair: Pair, target: Target) {
        let ratio = pair.upstream / pair.kcm;
        let target = match target {
            Target::Better(least) => {
                self.compared.push((work.to_owned(), pair));
                format!("{least}×: {}", verdict(ratio >= least))
            }
            Target::Under(limit) => {
                self.compared.push((work.to_owned(), pair));
                format!("{limit} {unit}: {}", verdict(pair.kcm < limit))
            }
            Target::None => "none".to_owned(),
        };
        self.add_row([
            work,
            &amount(pair.upstream, unit),
            &amount(pair.kcm, unit),
            &format!("{ratio:.2}×"),
            &target,
        ]);
    }

    pub fn add_growth(&mut self, work: &str, before: f64, after: f64, limit: f64) {
        let growth = after / before - 1.0;
        let ours = format!("{before:.1} to {after:.1} MiB ({:+.0}%)", growth * 100.0);
        self.add_row([work, "", &ours, "", &format!("+{}%: {}", limit * 100.0, verdict(growth <= limit))]);
    }

    /// `after`, with how much that is above `before`.
    pub fn add_increase(&mut self, work: &str, unit: &str, before: Pair, after: Pair, limit: f64) {
        let show = |before: f64, after: f64| format!("{} ({:+.2})", amount(after, unit), after - before);
        self.compared.push((work.to_owned(), after));
        self.add_row([
            work,
            &show(before.upstream, after.upstream),
            &show(before.kcm, after.kcm),
            &format!("{:.2}×", after.upstream / after.kcm),
            &format!("+{limit} {unit}: {}", verdict(after.kcm - before.kcm < limit)),
        ]);
    }

    pub fn add_limit(&mut self, work: &str, unit: &str, value: f64, limit: f64) {
        self.add_row([
            work,
            "",
            &amount(value, unit),
            "",
            &format!("{limit} {unit}: {}", verdict(value < limit)),
        ]);
    }

    /// Two kinds of work under `kcm`, of which the second may take `most` times as much.
    pub fn add_multiple(&mut self, work: &str, unit: &str, [first, second]: [f64; 2], most: f64) {
        let ours =
            format!("{} against {} ({:.2}×)", amount(second, unit), amount(first, unit), second / first);
        self.add_row([work, "", &ours, "", &format!("{most}×: {}", verdict(second <= most * first))]);
    }

    pub fn add_count(&mut self, work: &str, count: usize, most: usize) {
        self.add_row([work, "", &count.to_string(), "", &format!("{most}: {}", verdict(count <= most))]);
    }

    fn add_row(&mut self, cells: [&str; 5]) {
        self.rows.push(format!("| {} |\n", cells.join(" | ")));
    }

    pub fn markdown(&self) -> String {
        let [server, upstream, etcd] = ["kube-apiserver", "kube-controller-manager", "etcd"].map(version);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let cpu = cpu
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
            .unwrap_or_default()
            .1;
        format!(
            "| Work | Upstream | kcm | Upstream ÷ kcm | Target |\n|---|--:|--:|--:|---|\n{}\n\
             Medians of {} runs against kube-controller-manager {upstream}, with kube-apiserver {server} and etcd {etcd}.\n\
             Everything shared {cores} cores ({cpu}).\n",
            self.rows.concat(),
            self.runs,
        )
    }

    /// Replaces the marked part of a page.
    pub fn write_into(&self, page: &Path) -> Result<()> {
        let text = fs::read_to_string(page)?;
        let ((before, _), (_, after)) =
            text.split_once(BEGIN).zip(text.split_once(END)).context("the page has no markers")?;
        Ok(fs::write(page, [before, BEGIN, &self.markdown(), END, after].concat())?)
    }
}

fn version(program: &str) -> String {
    let output = Command::new(binary(program)).arg("--version").output().expect("cannot ask for a version");
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines()
        .next()
        .and_then(|line| line.split_whitespace().last())
        .unwrap_or_default()
        .trim_start_matches('v')
        .to_owned()
}
