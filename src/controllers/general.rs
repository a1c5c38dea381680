//! The entries for workloads, and for the controllers that keep a cluster in order.

use std::time::Duration;

use anyhow::Context;
use kcm_cluster::accounts::{default_account, legacy_tokens, root_ca, tokens};
use kcm_cluster::bootstrap::{cleaner, signer};
use kcm_cluster::{aggregation, garbage, namespace, pod_garbage, policy_status, quota};
use kcm_workloads::replication::{self, BURST_REPLICAS, ReplicationManager};
use kcm_workloads::{
    autoscaler, cron_job, daemon_set, deployment, disruption, finished_jobs, job, replica_set, stateful_set,
};

use super::entry::{Entry, FEW_WORKERS, entry};

pub(super) const TABLE: &[Entry] = &[
    entry!(signer, "bootstrap-signer-controller", "bootstrapsigner").off_by_default(),
    entry!(aggregation, "clusterrole-aggregation-controller", "clusterrole-aggregation")
        .with_workers(|_| FEW_WORKERS),
    entry!(cron_job, "cronjob-controller", "cronjob")
        .with_workers(|flags| flags.workloads.concurrent_cron_job_syncs),
    entry!(daemon_set, "daemonset-controller", "daemonset")
        .with_workers(|flags| flags.workloads.concurrent_daemonset_syncs),
    entry!(deployment, "deployment-controller", "deployment")
        .with_workers(|flags| flags.workloads.concurrent_deployment_syncs),
    entry!(disruption, "disruption-controller", "disruption")
        .with_workers(|_| FEW_WORKERS)
        .with_companions(&[|parts| disruption::stale_conditions_controller(parts.factory, parts.client)]),
    entry!(garbage, "garbage-collector-controller", "garbagecollector")
        .with_workers(|flags| flags.housekeeping.concurrent_gc_syncs)
        .with_rate(2, 1)
        .unless(|flags| {
            (!flags.housekeeping.enable_garbage_collector).then_some("--enable-garbage-collector is false")
        }),
    Entry::new(
        &["horizontal-pod-autoscaler-controller", "horizontalpodautoscaling"],
        autoscaler::COMPONENT,
        |parts| autoscaler::controller(parts.factory, parts.client, parts.flags.workloads.autoscaling()),
    )
    .with_workers(|flags| flags.workloads.concurrent_horizontal_pod_autoscaler_syncs),
    entry!(job, "job-controller", "job")
        .with_workers(|flags| flags.workloads.concurrent_job_syncs)
        .with_companions(&[|parts| job::orphans_controller(parts.factory, parts.client)]),
    Entry::new(
        &["legacy-serviceaccount-token-cleaner-controller", "legacy-service-account-token-cleaner"],
        legacy_tokens::COMPONENT,
        |parts| {
            let period = parts.flags.accounts.legacy_service_account_token_clean_up_period;
            legacy_tokens::controller(parts.factory, parts.client, period)
        },
    ),
    Entry::new(&["namespace-controller", "namespace"], namespace::COMPONENT, |parts| {
        let period = unless_zero(parts.flags.housekeeping.namespace_sync_period);
        namespace::controller(parts.factory, parts.client, period)
    })
    .with_workers(|flags| flags.housekeeping.concurrent_namespace_syncs)
    .with_rate(20, 100),
    Entry::new(&["pod-garbage-collector-controller", "podgc"], pod_garbage::COMPONENT, |parts| {
        let most =
            parts.flags.housekeeping.terminated_pod_gc_threshold.try_into().ok().filter(|&most| most > 0);
        pod_garbage::controller(parts.factory, parts.client, most)
    }),
    entry!(replica_set, "replicaset-controller", "replicaset")
        .with_workers(|flags| flags.workloads.concurrent_replicaset_syncs),
    Entry::new(
        &["replicationcontroller-controller", "replicationcontroller"],
        replication::COMPONENT,
        |parts| {
            let (pods, controllers) = (parts.factory.informer()?, parts.factory.informer()?);
            Ok(ReplicationManager::new(&pods, &controllers, parts.client, BURST_REPLICAS).into())
        },
    )
    .with_workers(|flags| flags.workloads.concurrent_rc_syncs),
    Entry::new(&["resourcequota-controller", "resourcequota"], quota::COMPONENT, |parts| {
        let period = unless_zero(parts.flags.housekeeping.resource_quota_sync_period);
        quota::controller(parts.factory, parts.client, period)
    })
    .with_workers(|flags| flags.housekeeping.concurrent_resource_quota_syncs),
    Entry::new(
        &["root-ca-certificate-publisher-controller", "root-ca-cert-publisher"],
        root_ca::COMPONENT,
        |parts| {
            root_ca::controller(
                parts.factory,
                parts.client,
                parts.flags.accounts.root_authority(parts.config)?,
            )
        },
    )
    .with_workers(|_| FEW_WORKERS),
    entry!(default_account, "serviceaccount-controller", "serviceaccount").with_workers(|_| FEW_WORKERS),
    Entry::new(&["serviceaccount-token-controller", "serviceaccount-token"], tokens::COMPONENT, |parts| {
        let accounts = &parts.flags.accounts;
        let signer = accounts.token_signer()?.context("no key")?;
        tokens::controller(parts.factory, parts.client, signer, accounts.root_authority(parts.config)?)
    })
    .with_workers(|flags| flags.accounts.concurrent_serviceaccount_token_syncs)
    .privileged()
    .unless(|flags| {
        let has_key = !flags.accounts.service_account_private_key_file.is_empty();
        (!has_key).then_some("--service-account-private-key-file is not given")
    }),
    entry!(stateful_set, "statefulset-controller", "statefulset")
        .with_workers(|flags| flags.workloads.concurrent_statefulset_syncs),
    entry!(cleaner, "token-cleaner-controller", "tokencleaner").off_by_default(),
    entry!(finished_jobs, "ttl-after-finished-controller", "ttl-after-finished")
        .with_workers(|flags| flags.workloads.concurrent_ttl_after_finished_syncs),
    entry!(policy_status, "validatingadmissionpolicy-status-controller")
        .with_workers(|flags| flags.housekeeping.concurrent_validating_admission_policy_status_syncs),
];

fn unless_zero(period: Duration) -> Option<Duration> {
    (!period.is_zero()).then_some(period)
}
