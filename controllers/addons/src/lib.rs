//! Controllers that are compatible with those of other projects. Each is off unless named.

pub mod hpa_replicas_syncer;
pub mod instance_set;
pub mod machines;
pub mod vpa_butler;
