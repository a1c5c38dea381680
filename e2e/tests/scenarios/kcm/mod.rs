//! Behaviour that is our own.

mod backoff;
mod election;
mod freshness;
mod overlap;
mod pacing;
mod process;
mod unknown_data;
