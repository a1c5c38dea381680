//! The form in which each built-in resource is cached, and the value types that controllers share.

mod annotated;
pub mod autoscaler;
mod cluster_role;
mod conditions;
mod controller_revision;
pub mod cron_job;
pub mod daemon_set;
pub mod deployment;
mod digest;
mod disk;
pub mod disruption_budget;
mod duration;
pub mod endpoints;
pub mod job;
mod lease;
mod namespace;
mod node;
mod payload;
mod placement;
mod pod;
mod portion;
mod quantity;
mod readiness;
mod replica_owner;
mod replica_set;
mod replication_controller;
mod resource_claim;
mod resource_list;
mod resource_quota;
mod selector;
mod service;
mod service_account;
pub mod stateful_set;
pub mod storage;
mod template;
mod volume_claim;

pub use annotated::{Annotated, LAST_APPLIED};
pub use autoscaler::HorizontalPodAutoscaler;
pub use cluster_role::{ClusterRole, ClusterRoleView};
pub use conditions::{Condition, Conditions};
pub use controller_revision::{ControllerRevision, ControllerRevisionView};
pub use cron_job::CronJob;
pub use daemon_set::DaemonSet;
pub use deployment::Deployment;
pub use digest::Digest;
pub use disk::{Disk, Plugin};
pub use disruption_budget::PodDisruptionBudget;
pub use duration::go_duration;
pub use job::Job;
pub use lease::Lease;
pub use namespace::{Namespace, NamespaceView};
pub use node::{AttachedVolume, Node, Taint};
pub use payload::{ConfigMap, ConfigMapView, Secret, SecretView, TokenAccount};
pub use placement::{Placement, Toleration};
pub use pod::{
    ContainerRequests, Details, DeviceClaim, Exit, Footprint, JobRun, Phase, Pod, PodVolume, Ties, Traits,
    Unready,
};
pub use portion::{InvalidPortion, Portion};
pub use quantity::{InvalidQuantity, Quantity};
pub use readiness::time_to_available;
pub use replica_owner::{ReplicaOwner, ReplicaStatus};
pub use replica_set::{ReplicaSet, ReplicaSetView};
pub use replication_controller::{ReplicationController, ReplicationControllerView};
pub use resource_claim::{
    Consumer, ResourceClaim, ResourceClaimStatus, ResourceClaimTemplate, ResourceClaimTemplateView,
    ResourceClaimView,
};
pub use resource_list::ResourceList;
pub use resource_quota::{Amounts, ResourceQuota, ResourceQuotaView};
pub use selector::{InvalidSelector, Requirement, Selecting, Selector};
pub use service::{Service, ServicePort, ServiceView};
pub use service_account::{ServiceAccount, ServiceAccountView};
pub use stateful_set::StatefulSet;
pub use template::{TEMPLATE_HASH_LABEL, TemplateSummary};
pub use volume_claim::{PersistentVolumeClaim, PersistentVolumeClaimView};

/// For a list or map that Go sends as `null` when it is empty.
fn or_default<'de, D: serde::Deserializer<'de>, T: Default + serde::Deserialize<'de>>(
    field: D,
) -> Result<T, D::Error> {
    <Option<T> as serde::Deserialize>::deserialize(field).map(Option::unwrap_or_default)
}
