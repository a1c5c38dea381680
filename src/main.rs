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
    run().unwrap_or_else(|error| {
        eprintln!("kcm: {error:#}");
        // For a plan, 1 means that there are changes.
        if std::env::args_os().any(|argument| argument == "plan") {
            plan::ERROR.into()
        } else {
            ExitCode::FAILURE
        }
    })
}

fn run() -> Result<ExitCode> {
    let flags = Flags::read(std::env::args_os())?;
    logging::init(flags.verbosity, flags.logging_format);
    match flags.mode {
        _ if flags.version => writeln!(std::io::stdout(), "kcm {}", env!("CARGO_PKG_VERSION"))?,
        Some(Mode::Plan { output }) => return plan::run(&flags, output),
        Some(Mode::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Flags::definition(), "kcm", &mut script);
            std::io::stdout().write_all(&script)?;
        }
        None => lifecycle::run(&flags)?,
    }
    Ok(ExitCode::SUCCESS)
}
