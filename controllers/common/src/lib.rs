//! Algorithms that several controllers use.

pub mod claiming;
pub mod hashes;
pub mod history;
pub mod json;
pub mod metadata;
pub mod notices;
pub mod outcomes;
pub mod pods;
pub mod references;
pub mod replicas;
pub mod revisions;
pub mod rollout;
