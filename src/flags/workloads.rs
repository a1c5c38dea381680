//! The flags of the workload controllers.

use std::time::Duration;

use clap::{Args, value_parser};
use kcm_workloads::autoscaler;
use serde_json::{Value, json};

use super::{above_zero, duration, finite};

#[derive(Debug, Args)]
pub struct WorkloadFlags {
    /// ReplicationControllers that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_rc_syncs: u16,

    /// ReplicaSets that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_replicaset_syncs: u16,

    /// Deployments that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_deployment_syncs: u16,

    /// StatefulSets that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_statefulset_syncs: u16,

    /// DaemonSets that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_daemonset_syncs: u16,

    /// Jobs that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_job_syncs: u16,

    /// CronJobs that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_cron_job_syncs: u16,

    /// Finished Jobs with a time to live that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_ttl_after_finished_syncs: u16,

    /// HorizontalPodAutoscalers that may be synced at once
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub concurrent_horizontal_pod_autoscaler_syncs: u16,

    /// How often each autoscaler is evaluated
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = above_zero)]
    pub horizontal_pod_autoscaler_sync_period: Duration,

    /// How long a recommendation keeps a workload from shrinking below it, unless its autoscaler says otherwise
    #[arg(long, value_name = "DURATION", default_value = "5m0s", value_parser = duration)]
    pub horizontal_pod_autoscaler_downscale_stabilization: Duration,

    /// For this long after its start, a pod's CPU use counts only once it has been ready for a whole sample
    #[arg(long, value_name = "DURATION", default_value = "5m0s", value_parser = duration)]
    pub horizontal_pod_autoscaler_cpu_initialization_period: Duration,

    /// A pod that turned unready this soon after its start is taken to have never been ready
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pub horizontal_pod_autoscaler_initial_readiness_delay: Duration,

    /// How far a metric may be from its target, as a ratio, without a resize
    #[arg(long, value_name = "NUMBER", default_value = "0.1", value_parser = finite)]
    pub horizontal_pod_autoscaler_tolerance: f64,
}

impl WorkloadFlags {
    /// Its part of `/configz`.
    pub fn sections(&self) -> Value {
        let autoscaling = self.autoscaling();
        json!({
            "ReplicationController": {"ConcurrentRCSyncs": self.concurrent_rc_syncs},
            "ReplicaSetController": {"ConcurrentRSSyncs": self.concurrent_replicaset_syncs},
            "DeploymentController": {"ConcurrentDeploymentSyncs": self.concurrent_deployment_syncs},
            "StatefulSetController": {"ConcurrentStatefulSetSyncs": self.concurrent_statefulset_syncs},
            "DaemonSetController": {"ConcurrentDaemonSetSyncs": self.concurrent_daemonset_syncs},
            "JobController": {"ConcurrentJobSyncs": self.concurrent_job_syncs},
            "CronJobController": {"ConcurrentCronJobSyncs": self.concurrent_cron_job_syncs},
            "TTLAfterFinishedController": {"ConcurrentTTLSyncs": self.concurrent_ttl_after_finished_syncs},
            "HPAController": {
                "ConcurrentHorizontalPodAutoscalerSyncs": self.concurrent_horizontal_pod_autoscaler_syncs,
                "HorizontalPodAutoscalerSyncPeriod": format!("{:?}", autoscaling.sync_period),
                "HorizontalPodAutoscalerDownscaleStabilizationWindow": format!("{:?}", autoscaling.downscale_stabilization),
                "HorizontalPodAutoscalerTolerance": autoscaling.tolerance,
                "HorizontalPodAutoscalerCPUInitializationPeriod": format!("{:?}", autoscaling.cpu_initialization_period),
                "HorizontalPodAutoscalerInitialReadinessDelay": format!("{:?}", autoscaling.initial_readiness_delay),
            },
        })
    }

    pub fn autoscaling(&self) -> autoscaler::Settings {
        autoscaler::Settings {
            sync_period: self.horizontal_pod_autoscaler_sync_period,
            downscale_stabilization: self.horizontal_pod_autoscaler_downscale_stabilization,
            tolerance: self.horizontal_pod_autoscaler_tolerance,
            cpu_initialization_period: self.horizontal_pod_autoscaler_cpu_initialization_period,
            initial_readiness_delay: self.horizontal_pod_autoscaler_initial_readiness_delay,
        }
    }
}
