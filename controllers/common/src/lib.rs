//! Algorithms that several controllers use.

pub mod claiming;
pub mod hashes;
pub mod notices;
pub mod pods;
pub mod references;
pub mod replicas;
pub mod revisions;
pub mod rollout;
