//! Runs two instances of `kcm` with all controllers under churn and faults, then audits what they did.
//!
//! In the first half, faults end processes. In the second they do not, so that one leader's memory can be followed.

mod aftermath;
mod audit;
mod churn;
mod credentials;
mod faults;
mod history;
mod instances;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use credentials::Credentials;
use fastrand::Rng;
use faults::Fault;
use instances::Instances;
use kcm_e2e::{ControlPlane, CsiDriver, Fleet, Heartbeats};

/// How much the leader's memory may grow from the second quarter of its longest term to the fourth.
const MEMORY_SLACK: f64 = 0.1;

#[derive(Parser)]
struct Options {
    /// How long the churn and the faults last
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(2..=60))]
    minutes: u64,
    /// Decides which changes and faults come in which order
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> ExitCode {
    let Options { minutes, seed } = Options::parse();
    // The audit reads the whole history from etcd.
    let plane = ControlPlane::start_with(|_| vec!["--etcd-compaction-interval=0".to_owned()]);
    let (api, mut random) = (plane.admin(), Rng::with_seed(seed));
    let stand_ins = (Fleet::start(&plane, 0), CsiDriver::start(&api));
    let heartbeats = Heartbeats::start(&api, churn::furnish(&api), Duration::from_secs(5));
    let credentials = Credentials::issue(&plane);
    let instances = Instances::start(&plane, &credentials);

    let (start, length) = (Instant::now(), Duration::from_mins(minutes));
    let (mut faults, mut memory) = (BTreeMap::<Fault, usize>::new(), Vec::new());
    let (changes, deleted_by_users) = thread::scope(|scope| {
        let (api, churn_random) = (&api, random.fork());
        let churn = scope.spawn(move || churn::run(api, churn_random, start + length));
        while start.elapsed() < length {
            let is_gentle = start.elapsed() > length / 2;
            let fault = Fault::pick(&mut random, is_gentle);
            println!("{:4} s  {fault:?}", start.elapsed().as_secs());
            fault.inflict(&mut random, &plane, &instances, &credentials);
            *faults.entry(fault).or_default() += 1;
            instances.keep_running_for(Duration::from_secs(random.u64(2..10)));
            memory.extend(instances.leader_memory().filter(|_| is_gentle));
        }
        churn.join().expect("the churn has failed")
    });
    println!("{changes} changes, and these faults: {faults:?}");

    let mut findings = aftermath::settle(&plane, &instances);
    findings.extend(memory_growth(&memory));
    let record = instances.stop();
    println!(
        "{} processes, of which {} led and sent {} writes",
        record.processes,
        record.terms.len(),
        record.writes
    );
    drop((stand_ins, heartbeats));
    let history = history::read(&plane);
    let verdict = audit::of_history(&history, &(&record.collected() - &deleted_by_users));
    println!("{} changes in the history; checked {:?}", history.len(), verdict.checks);
    findings.extend(verdict.gap());
    findings.extend((record.terms.len() < 2).then(|| "the lead never changed hands".to_owned()));
    findings
        .extend(record.findings.into_iter().chain(audit::of_terms(&record.terms)).chain(verdict.findings));

    findings.iter().for_each(|finding| println!("FAILED: {finding}"));
    if findings.is_empty() {
        println!("Seed {seed} passed.");
        return ExitCode::SUCCESS;
    }
    println!("The logs are in {}", record.logs.keep().display());
    ExitCode::FAILURE
}

/// `samples` are of the leader, with the number of its process.
fn memory_growth(samples: &[(usize, f64)]) -> Option<String> {
    let term = samples.chunk_by(|a, b| a.0 == b.0).max_by_key(|term| term.len()).unwrap_or_default();
    if term.len() < 4.max(samples.len() / 2) {
        return Some("no leader lasted long enough for its memory to be judged".to_owned());
    }
    let quarter = term.len() / 4;
    let mean = |part: &[(usize, f64)]| part.iter().map(|(_, size)| size).sum::<f64>() / part.len() as f64;
    let (early, late) = (mean(&term[quarter..2 * quarter]), mean(&term[term.len() - quarter..]));
    let line = format!("the leader's memory went from {early:.1} to {late:.1} MiB");
    println!("{line}");
    (late > early * (1.0 + MEMORY_SLACK)).then_some(line)
}
