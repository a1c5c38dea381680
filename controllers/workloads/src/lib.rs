//! Controllers of workload kinds.

pub mod replication;
