//! The form in which each built-in resource is cached, and the value types that controllers share.

mod cluster_role;
mod conditions;
mod label_selector;
mod namespace;
mod node;
mod payload;
mod pod;
mod quantity;
mod replica_owner;
mod replication_controller;
mod resource_claim;
mod resource_list;
mod resource_quota;
mod selector;
mod service;
mod service_account;
mod volume_claim;

pub use cluster_role::{ClusterRole, ClusterRoleView};
pub use conditions::{Condition, Conditions};
pub use label_selector::{LabelSelector, Requirement};
pub use namespace::{Namespace, NamespaceView};
pub use node::Node;
pub use payload::{ConfigMap, ConfigMapView, Secret, SecretView, TokenAccount};
pub use pod::{Footprint, Phase, Pod};
pub use quantity::{InvalidQuantity, Quantity};
pub use replica_owner::{ReplicaOwner, ReplicaStatus};
pub use replication_controller::{ReplicationController, ReplicationControllerView};
pub use resource_claim::{ResourceClaim, ResourceClaimView};
pub use resource_list::ResourceList;
pub use resource_quota::{Amounts, ResourceQuota, ResourceQuotaView};
pub use selector::Selector;
pub use service::{Service, ServiceView};
pub use service_account::{ServiceAccount, ServiceAccountView};
pub use volume_claim::{PersistentVolumeClaim, PersistentVolumeClaimView};
