//! Behaviour that is our own.

mod backoff;
mod election;
mod endpoints;
mod flags;
mod freshness;
mod overlap;
mod pacing;
mod plan;
mod process;
mod unknown_data;
