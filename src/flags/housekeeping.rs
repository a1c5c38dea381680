//! The flags of the controllers that keep a cluster in order.

use std::time::Duration;

use clap::{Args, value_parser};
use serde_json::{Value, json};

use super::{BOOL, boolean, duration};

#[derive(Debug, Args)]
pub struct HousekeepingFlags {
    /// Run the garbage collector. This must match the API server's flag of the same name
    #[arg(long, value_name = BOOL, default_value = "true", value_parser = boolean)]
    pub enable_garbage_collector: bool,

    /// Objects that the garbage collector may work on at once
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_gc_syncs: u16,

    /// Namespaces that may be emptied at once
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_namespace_syncs: u16,

    /// A namespace that is being deleted is looked at at least this often; 0 for no such limit
    #[arg(long, value_name = "DURATION", default_value = "5m0s", value_parser = duration)]
    pub namespace_sync_period: Duration,

    /// ResourceQuotas that may be recounted at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_resource_quota_syncs: u16,

    /// Every ResourceQuota is recounted at least this often; 0 for no such limit
    #[arg(long, value_name = "DURATION", default_value = "5m0s", value_parser = duration)]
    pub resource_quota_sync_period: Duration,

    /// ValidatingAdmissionPolicies that may be checked at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_validating_admission_policy_status_syncs: u16,

    /// Finished pods to keep; 0 or less to keep all
    #[arg(long, value_name = "N", default_value_t = 12500)]
    pub terminated_pod_gc_threshold: i32,
}

impl HousekeepingFlags {
    /// Its part of `/configz`.
    pub fn sections(&self) -> Value {
        json!({
            "GarbageCollectorController": {
                "EnableGarbageCollector": self.enable_garbage_collector,
                "ConcurrentGCSyncs": self.concurrent_gc_syncs,
            },
            "NamespaceController": {
                "NamespaceSyncPeriod": format!("{:?}", self.namespace_sync_period),
                "ConcurrentNamespaceSyncs": self.concurrent_namespace_syncs,
            },
            "ResourceQuotaController": {
                "ResourceQuotaSyncPeriod": format!("{:?}", self.resource_quota_sync_period),
                "ConcurrentResourceQuotaSyncs": self.concurrent_resource_quota_syncs,
            },
            "ValidatingAdmissionPolicyStatusController": {"ConcurrentPolicySyncs": self.concurrent_validating_admission_policy_status_syncs},
            "PodGCController": {"TerminatedPodGCThreshold": self.terminated_pod_gc_threshold},
        })
    }
}
