//! Behaviour that is our own.

mod accounts_and_quota;
mod backoff;
mod election;
mod endpoints;
mod flags;
mod freshness;
mod garbage;
mod garbage_storm;
mod handover;
mod hpa_replicas_syncer;
mod instance_sets;
mod kinds;
mod machines;
mod metrics;
mod nodes;
mod overlap;
mod pacing;
mod plan;
mod process;
mod stale_caches;
mod unknown_data;
mod volumes;
mod vpa_butler;
mod whole;
mod workload_storm;
mod workloads;
