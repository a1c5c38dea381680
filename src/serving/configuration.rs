//! What `/configz` shows: the settings that have an effect, under upstream's keys.

use kcm_client::Pacing;
use kcm_client::election::Settings;
use serde_json::{Map, Value, json};

use crate::flags::Flags;

pub(super) fn configuration(flags: &Flags, election: Option<&Settings>) -> Value {
    let election = election.map_or(json!({"LeaderElect": false}), |settings| {
        json!({
            "LeaderElect": true,
            "LeaseDuration": format!("{:?}", settings.lease_duration),
            "RenewDeadline": format!("{:?}", settings.renew_deadline),
            "RetryPeriod": format!("{:?}", settings.retry_period),
            "ResourceName": settings.name,
            "ResourceNamespace": settings.namespace,
        })
    });
    let connection = match flags.pacing() {
        Pacing::Adaptive => json!({}),
        Pacing::Rate { interval, burst } => json!({"QPS": 1.0 / interval.as_secs_f64(), "Burst": burst}),
    };
    let (tuning, workloads) = (&flags.tuning, &flags.tuning.workloads);
    let autoscaling = workloads.autoscaling();
    let general = json!({
        "Generic": {
            "Controllers": flags.controllers,
            "MinResyncPeriod": format!("{:?}", flags.min_resync_period),
            "ClientConnection": connection,
            "LeaderElection": election,
        },
        "KubeCloudShared": {"UseServiceAccountCredentials": flags.use_service_account_credentials},
        "ReplicationController": {"ConcurrentRCSyncs": tuning.concurrent_rc_syncs},
        "ReplicaSetController": {"ConcurrentRSSyncs": workloads.concurrent_replicaset_syncs},
        "DeploymentController": {"ConcurrentDeploymentSyncs": workloads.concurrent_deployment_syncs},
        "StatefulSetController": {"ConcurrentStatefulSetSyncs": workloads.concurrent_statefulset_syncs},
        "DaemonSetController": {"ConcurrentDaemonSetSyncs": workloads.concurrent_daemonset_syncs},
        "JobController": {"ConcurrentJobSyncs": workloads.concurrent_job_syncs},
        "CronJobController": {"ConcurrentCronJobSyncs": workloads.concurrent_cron_job_syncs},
        "TTLAfterFinishedController": {"ConcurrentTTLSyncs": workloads.concurrent_ttl_after_finished_syncs},
        "HPAController": {
            "ConcurrentHorizontalPodAutoscalerSyncs": workloads.concurrent_horizontal_pod_autoscaler_syncs,
            "HorizontalPodAutoscalerSyncPeriod": format!("{:?}", autoscaling.sync_period),
            "HorizontalPodAutoscalerDownscaleStabilizationWindow": format!("{:?}", autoscaling.downscale_stabilization),
            "HorizontalPodAutoscalerTolerance": autoscaling.tolerance,
            "HorizontalPodAutoscalerCPUInitializationPeriod": format!("{:?}", autoscaling.cpu_initialization_period),
            "HorizontalPodAutoscalerInitialReadinessDelay": format!("{:?}", autoscaling.initial_readiness_delay),
        },
        "GarbageCollectorController": {
            "EnableGarbageCollector": tuning.enable_garbage_collector,
            "ConcurrentGCSyncs": tuning.concurrent_gc_syncs,
        },
        "NamespaceController": {
            "NamespaceSyncPeriod": format!("{:?}", tuning.namespace_sync_period),
            "ConcurrentNamespaceSyncs": tuning.concurrent_namespace_syncs,
        },
        "ResourceQuotaController": {
            "ResourceQuotaSyncPeriod": format!("{:?}", tuning.resource_quota_sync_period),
            "ConcurrentResourceQuotaSyncs": tuning.concurrent_resource_quota_syncs,
        },
        "ValidatingAdmissionPolicyStatusController": {"ConcurrentPolicySyncs": tuning.concurrent_validating_admission_policy_status_syncs},
        "PodGCController": {"TerminatedPodGCThreshold": tuning.terminated_pod_gc_threshold},
        "SAController": {
            "ServiceAccountKeyFile": tuning.service_account_private_key_file,
            "ConcurrentSATokenSyncs": tuning.concurrent_serviceaccount_token_syncs,
            "RootCAFile": tuning.root_ca_file,
        },
        "LegacySATokenCleaner": {"CleanUpPeriod": format!("{:?}", tuning.legacy_service_account_token_clean_up_period)},
    });
    let sections = [
        general,
        flags.nodes.sections(),
        flags.network.sections(),
        flags.storage.sections(),
        flags.signing.sections(),
    ];
    let mut all = Map::new();
    for (name, settings) in sections.iter().filter_map(Value::as_object).flatten() {
        let section = all.entry(name).or_insert_with(|| json!({}));
        settings.as_object().into_iter().flatten().for_each(|(key, value)| section[key] = value.clone());
    }
    json!({"kubecontrollermanager.config.k8s.io": all})
}
