//! Flag values as Go spells them.

use std::time::Duration;

pub use kcm_model::go_duration as duration;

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
