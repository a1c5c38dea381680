//! Controllers of workload kinds.

pub mod autoscaler;
pub mod cron_job;
pub mod daemon_set;
pub mod deployment;
pub mod disruption;
pub mod finished_jobs;
pub mod job;
pub mod replica_set;
pub mod replication;
pub mod stateful_set;
#[cfg(test)]
mod testing;
mod time;
