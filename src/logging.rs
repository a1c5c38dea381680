//! Logs to standard error.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::Format;

pub fn init(verbosity: u32, format: Format) {
    let level = match verbosity {
        0..=3 => Level::INFO,
        4..=5 => Level::DEBUG,
        _ => Level::TRACE,
    };
    // Libraries stay quiet at every level: their traces can hold headers and bodies.
    let filter = Targets::new().with_target("kcm", level).with_default(Level::WARN);
    let lines = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .with_target(false)
        .with_max_level(level);
    match format {
        Format::Text => lines.finish().with(filter).init(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).finish().with(filter).init(),
    }
}
