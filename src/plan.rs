//! `kcm plan`: one pass over everything, printed and not sent.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use kcm_client::{Fence, Stop};
use kcm_informer::Factory;
use kcm_runtime::plan::{Plan, PlannedWrite, Step};
use similar::TextDiff;

use crate::flags::{Flags, Format};
use crate::{controllers, upstream};

/// Exit statuses, as `kubectl diff` has them.
const CHANGES: u8 = 1;
pub const ERROR: u8 = 2;

const POLL: Duration = Duration::from_millis(20);

pub fn run(flags: &Flags, output: Format) -> Result<ExitCode> {
    let selection = controllers::select(&flags.controllers)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    // A fence that never opens: whatever a controller does, this client cannot write.
    let client = upstream::client(&flags.config()?, flags.pacing(), runtime.handle())?
        .for_component("plan")?
        .behind(Fence::default());
    let factory = Factory::new(client.clone())?;
    let built: Vec<_> =
        selection.entries.iter().map(|entry| (entry.build)(&factory, &client)).collect::<Result<_>>()?;
    factory.start(&Stop::new());
    wait_for_caches(&factory)?;
    selection.warn_of_missing();

    let mut plan = Plan::default();
    built.into_iter().for_each(|controller| plan.extend(controller.plan()));
    let incomplete = factory.reports().into_iter().filter(|cache| cache.unreadable > 0);
    plan.errors
        .extend(incomplete.map(|cache| format!("{}: {} cannot be decoded", cache.name, cache.unreadable)));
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

/// Gives up at the first failure, where a running manager would retry.
fn wait_for_caches(factory: &Factory) -> Result<()> {
    loop {
        let waiting: Vec<_> = factory.reports().into_iter().filter(|cache| !cache.synced).collect();
        if let Some((name, failure)) =
            waiting.iter().find_map(|cache| Some((&cache.name, cache.failure.as_ref()?)))
        {
            bail!("cannot read {name}: {failure}");
        }
        if waiting.is_empty() {
            return Ok(());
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

fn headline(PlannedWrite { controller, cause, resource, object, step }: &PlannedWrite) -> String {
    let verb = match step {
        Step::Create { count, .. } => format!("create {count}"),
        Step::Update { .. } => "update".to_owned(),
        Step::Patch { .. } => "patch".to_owned(),
        Step::Delete => "delete".to_owned(),
    };
    format!("{verb} {resource} {} ({controller}, for {})", object.escape_debug(), cause.escape_debug())
}
