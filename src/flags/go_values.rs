//! Flags and their values as Go spells them.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgAction};
pub use kcm_model::go_duration as duration;

/// The value name that gives a flag Go's boolean syntax.
pub const BOOL: &str = "BOOL";

/// In Go an empty path means none.
pub fn path(text: &str) -> Option<PathBuf> {
    (!text.is_empty()).then(|| text.into())
}

/// A boolean is bare or has `=`; any other flag takes the next argument, whatever that looks like.
pub fn in_go_syntax(flag: Arg) -> Arg {
    if flag.get_value_names().is_some_and(|names| names[0] == BOOL) {
        flag.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true")
    } else {
        flag.allow_hyphen_values(true)
    }
    .global(true)
}

pub fn without_underscores(argument: OsString) -> OsString {
    let Some(flag) = argument.to_str().filter(|text| text.starts_with("--")) else { return argument };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    (name.replace('_', "-") + value).into()
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err("not true or false"),
    }
}

pub fn above_zero(text: &str) -> Result<Duration, &'static str> {
    duration(text).and_then(|period| if period.is_zero() { Err("must be above zero") } else { Ok(period) })
}
