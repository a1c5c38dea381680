//! The keys of labels and annotations.

pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "kubeblocks");
/// Selects what has [`MANAGED_BY`].
pub const MANAGED: &str = "app.kubernetes.io/managed-by=kubeblocks";
pub const MANAGED_BY_SET: (&str, &str) = ("workloads.kubeblocks.io/managed-by", "InstanceSet");
pub const SET_NAME: &str = "workloads.kubeblocks.io/instance";
pub const INSTANCE_NAME: &str = "apps.kubeblocks.io/instance-name";
pub const POD_NAME: &str = "apps.kubeblocks.io/pod-name";
pub const TEMPLATE: &str = "apps.kubeblocks.io/instance-template";
/// Only the pods of a set have this second label for the same.
pub const TEMPLATE_NAME: &str = "workloads.kubeblocks.io/template-name";
pub const CLAIM_TEMPLATE: &str = "apps.kubeblocks.io/vct-name";
pub const REVISION: &str = "controller-revision-hash";
pub const ROLE: &str = "kubeblocks.io/role";
pub const CLUSTER: &str = "app.kubernetes.io/instance";
pub const COMPONENT: &str = "apps.kubeblocks.io/component-name";
pub const RELEASE_PHASE: (&str, &str) = ("apps.kubeblocks.io/release-phase", "stable");

pub const CONFIG_HASHES: &str = "config.kubeblocks.io/config-hash";
pub const RESTART: &str = "kubeblocks.io/restart";
pub const CLAIM_PREFIX: &str = "apps.kubeblocks.io/pvc-name-prefix";
pub const RESTORE_SOURCE: &str = "apps.kubeblocks.io/restore-source-kind";
pub const NODES_ONCE: &str = "workloads.kubeblocks.io/node-selector-once";
pub const PROPOSED_ACCOUNT: &str = "workloads.kubeblocks.io/proposed-service-account-name";
pub const ACCOUNT_IN_USE: &str = "workloads.kubeblocks.io/service-account-in-use";
pub const TEMPLATE_REF: &str = "kubeblocks.io/template-ref";
pub const GENERATION: &str = "kubeblocks.io/generation";
pub const INSTANCE_HASH: &str = "workloads.kubeblocks.io/instance-revision-hash";
pub const PLACEMENT: &str = "apps.kubeblocks.io/multi-cluster-placement";

/// Ours: the revisions that stand in for those that we compute.
pub const ALIASES: &str = "kcm/revisions.v1";
/// Ours: an Instance that has it keeps its claims and runs no pod.
pub const STOPPED: &str = "kcm/stopped.v1";
