//! The `kcm` binary: reads flags, connects, and runs the chosen controllers until it is told to stop.

mod controllers;
mod flags;
mod leadership;
mod lifecycle;
mod logging;
mod plan;
mod serving;
mod upstream;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use flags::{Flags, Mode};

fn main() -> ExitCode {
    let flags = Flags::read(std::env::args_os());
    let is_plan = match &flags {
        Ok(flags) => matches!(flags.mode, Some(Mode::Plan { .. })),
        Err(_) => std::env::args_os().any(|argument| argument == "plan"),
    };
    flags.and_then(|flags| run(&flags)).unwrap_or_else(|error| {
        eprintln!("kcm: {error:#}");
        // For a plan, 1 means that there are changes.
        if is_plan { plan::ERROR.into() } else { ExitCode::FAILURE }
    })
}

fn run(flags: &Flags) -> Result<ExitCode> {
    logging::init(flags.verbosity, flags.logging_format);
    match flags.mode {
        _ if flags.version => writeln!(std::io::stdout(), "kcm {}", env!("CARGO_PKG_VERSION"))?,
        Some(Mode::Plan { output }) => return plan::run(flags, output),
        Some(Mode::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Flags::definition(), "kcm", &mut script);
            std::io::stdout().write_all(&script)?;
        }
        None => lifecycle::run(flags)?,
    }
    Ok(ExitCode::SUCCESS)
}
