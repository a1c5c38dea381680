//! `kcm plan`: one pass over everything, printed and not sent.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kcm_client::{Fence, Stop};
use kcm_informer::{Factory, Unready};
use kcm_runtime::Clusters;
use kcm_runtime::plan::{Plan, PlannedWrite, Step};
use similar::TextDiff;

use crate::controllers::{self, Parts};
use crate::flags::{Flags, Format};
use crate::upstream;

/// Exit statuses, as `kubectl diff` has them.
const CHANGES: u8 = 1;
pub const ERROR: u8 = 2;

const POLL: Duration = Duration::from_millis(20);
/// A kind whose conversion webhook is dead never syncs, and takes minutes to fail.
const DISCOVERED_PATIENCE: Duration = Duration::from_secs(30);

pub fn run(flags: &Flags, output: Format) -> Result<ExitCode> {
    let selection = controllers::select(&flags.controllers)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let config = flags.config()?;
    // A fence that never opens: whatever a controller does, this client cannot write.
    let client = upstream::client(&config, flags.pacing(), runtime.handle())?
        .for_component("plan")?
        .behind(Fence::default());
    let factory = Factory::new(client.clone())?;
    let clusters = flags.clusters(&config, runtime.handle(), |member| member.behind(Fence::default()))?;
    let parts = Parts { flags, config: &config, factory: &factory, client: &client, clusters: &clusters };
    let built: Vec<_> = selection.runnable(flags).map(|entry| entry.build(&parts)).collect::<Result<_>>()?;
    let stop = Stop::new();
    factory.start(&stop);
    clusters.start(&stop);
    let mut plan = Plan { errors: wait_for_caches(&factory, &clusters)?, ..Plan::default() };
    selection.log_obstacles(flags);

    built.into_iter().flatten().for_each(|controller| plan.extend(controller.plan()));
    let incomplete = factory.reports().into_iter().filter(|cache| cache.unreadable > 0);
    plan.errors
        .extend(incomplete.map(|cache| format!("{}: {} cannot be decoded", cache.name, cache.unreadable)));
    stop.cancel();
    runtime.shutdown_background();

    match output {
        Format::Text => print(&plan, &mut io::stdout().lock())?,
        Format::Json => writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&plan)?)?,
    }
    Ok(match plan {
        _ if !plan.errors.is_empty() => ERROR.into(),
        _ if !plan.changes.is_empty() => CHANGES.into(),
        _ => ExitCode::SUCCESS,
    })
}

/// Gives up at the first failure, where a running manager would retry. Returns the discovered kinds and other clusters that are unread.
fn wait_for_caches(factory: &Factory, clusters: &Clusters) -> Result<Vec<String>> {
    let mut essentials_missing_at = Instant::now();
    loop {
        let unready = [factory.unready(), clusters.unready()].concat();
        let describe = |Unready { what, failure, .. }: &Unready| {
            format!(
                "cannot read {}: {}",
                what.trim_start_matches("informer "),
                failure.as_deref().unwrap_or("not synced in time")
            )
        };
        for essential in unready.iter().filter(|unready| unready.is_essential) {
            ensure!(essential.failure.is_none(), describe(essential));
            essentials_missing_at = Instant::now();
        }
        if unready.iter().all(|unready| unready.failure.is_some())
            || essentials_missing_at.elapsed() > DISCOVERED_PATIENCE
        {
            return Ok(unready.iter().map(describe).collect());
        }
        std::thread::sleep(POLL);
    }
}

fn print(plan: &Plan, out: &mut impl Write) -> io::Result<()> {
    for write in &plan.changes {
        writeln!(out, "{}", headline(write))?;
        let (before, after) = match &write.step {
            Step::Create { manifest: body, .. } | Step::Patch { patch: body } => {
                (String::new(), format!("{body:#}\n"))
            }
            Step::Update { before, after } => (format!("{before:#}\n"), format!("{after:#}\n")),
            Step::Delete => Default::default(),
        };
        writeln!(out, "{}", TextDiff::from_lines(&before, &after).unified_diff())?;
    }
    for write in &plan.retries {
        writeln!(out, "Already failing, and would be tried again: {}", headline(write))?;
    }
    for error in &plan.errors {
        writeln!(out, "Error: {}", error.escape_debug())?;
    }
    writeln!(
        out,
        "Changes: {}. Retries: {}. Errors: {}.",
        plan.changes.len(),
        plan.retries.len(),
        plan.errors.len()
    )
}

fn headline(PlannedWrite { controller, cause, cluster, resource, object, step }: &PlannedWrite) -> String {
    let verb = match step {
        Step::Create { count, .. } => format!("create {count}"),
        Step::Update { .. } => "update".to_owned(),
        Step::Patch { .. } => "patch".to_owned(),
        Step::Delete => "delete".to_owned(),
    };
    let place = cluster.as_ref().map(|cluster| format!(" in cluster {cluster}")).unwrap_or_default();
    format!("{verb} {resource} {}{place} ({controller}, for {})", object.escape_debug(), cause.escape_debug())
}
