//! The form in which each built-in resource is cached, and the value types that controllers share.

mod conditions;
mod payload;
mod pod;
mod replica_owner;
mod replication_controller;
mod selector;

pub use conditions::{Condition, Conditions};
pub use payload::{ConfigMap, ConfigMapView, Secret, SecretView};
pub use pod::{Phase, Pod};
pub use replica_owner::{ReplicaOwner, ReplicaStatus};
pub use replication_controller::{ReplicationController, ReplicationControllerView};
pub use selector::Selector;
