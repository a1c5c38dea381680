//! Controllers that are compatible with those of other projects. Each is off unless named.

pub mod hpa_replicas_syncer;
pub mod machines;
pub mod vpa_butler;
