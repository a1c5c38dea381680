//! Behaviour that is our own.

mod backoff;
mod freshness;
mod overlap;
mod pacing;
mod process;
mod unknown_data;
