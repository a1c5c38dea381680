//! Behaviour that both managers share.

mod accounts;
mod aggregation;
mod autoscaling;
mod bad_workloads;
mod bootstrap;
mod claiming;
mod cron_jobs;
mod daemon_sets;
mod deployments;
mod disruption;
mod faults;
mod garbage;
mod identity;
mod jobs;
mod kinds;
mod namespaces;
mod pod_garbage;
mod quota;
mod replica_sets;
mod scaling;
mod stateful_sets;
mod status;
