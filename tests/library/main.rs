//! The crates' public interfaces against a real API server.

mod cache_forms;
mod client;
mod credentials;
mod example;
mod quantities;
mod runtime;
