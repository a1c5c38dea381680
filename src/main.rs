//! The `kcm` binary: reads flags, connects, and runs the chosen controllers until it is told to stop.

mod controllers;
mod flags;
mod go_values;
mod leadership;
mod lifecycle;
mod logging;

use std::process::ExitCode;

use clap::Parser;
use flags::Flags;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let flags = match Flags::try_parse() {
        Ok(flags) => flags,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => return fail(&flags::one_line(&error)),
    };
    logging::init(flags.verbosity, flags.logging_format);
    match lifecycle::run(&flags) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&format!("{error:#}")),
    }
}

fn fail(cause: &str) -> ExitCode {
    eprintln!("kcm: {cause}");
    ExitCode::FAILURE
}
