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

use super::entry::{Entry, FEW_WORKERS};

pub(super) const TABLE: &[Entry] = &[
    Entry {
        on_by_default: false,
        ..Entry::new(&["bootstrap-signer-controller", "bootstrapsigner"], signer::COMPONENT, |parts| {
            signer::controller(parts.factory, parts.client)
        })
    },
    Entry {
        workers: |_| FEW_WORKERS,
        ..Entry::new(
            &["clusterrole-aggregation-controller", "clusterrole-aggregation"],
            aggregation::COMPONENT,
            |parts| aggregation::controller(parts.factory, parts.client),
        )
    },
    Entry {
        workers: |flags| flags.tuning.workloads.concurrent_cron_job_syncs,
        ..Entry::new(&["cronjob-controller", "cronjob"], cron_job::COMPONENT, |parts| {
            cron_job::controller(parts.factory, parts.client)
        })
    },
    Entry {
        workers: |flags| flags.tuning.workloads.concurrent_daemonset_syncs,
        ..Entry::new(&["daemonset-controller", "daemonset"], daemon_set::COMPONENT, |parts| {
            daemon_set::controller(parts.factory, parts.client)
        })
    },
    Entry {
        workers: |flags| flags.tuning.workloads.concurrent_deployment_syncs,
        ..Entry::new(&["deployment-controller", "deployment"], deployment::COMPONENT, |parts| {
            deployment::controller(parts.factory, parts.client)
        })
    },
    Entry {
        workers: |_| FEW_WORKERS,
        companions: &[|parts| disruption::stale_conditions_controller(parts.factory, parts.client)],
        ..Entry::new(&["disruption-controller", "disruption"], disruption::COMPONENT, |parts| {
            disruption::controller(parts.factory, parts.client)
        })
    },
    Entry {
        workers: |flags| flags.tuning.concurrent_gc_syncs,
        rate: (2, 1),
        obstacle: |flags| {
            (!flags.tuning.enable_garbage_collector).then_some("--enable-garbage-collector is false")
        },
        ..Entry::new(&["garbage-collector-controller", "garbagecollector"], garbage::COMPONENT, |parts| {
            garbage::controller(parts.factory, parts.client)
        })
    },
    Entry {
        workers: |flags| flags.tuning.workloads.concurrent_horizontal_pod_autoscaler_syncs,
        ..Entry::new(
            &["horizontal-pod-autoscaler-controller", "horizontalpodautoscaling"],
            autoscaler::COMPONENT,
            |parts| {
                autoscaler::controller(
                    parts.factory,
                    parts.client,
                    parts.flags.tuning.workloads.autoscaling(),
                )
            },
        )
    },
    Entry {
        workers: |flags| flags.tuning.workloads.concurrent_job_syncs,
        companions: &[|parts| job::orphans_controller(parts.factory, parts.client)],
        ..Entry::new(&["job-controller", "job"], job::COMPONENT, |parts| {
            job::controller(parts.factory, parts.client)
        })
    },
    Entry::new(
        &["legacy-serviceaccount-token-cleaner-controller", "legacy-service-account-token-cleaner"],
        legacy_tokens::COMPONENT,
        |parts| {
            let period = parts.flags.tuning.legacy_service_account_token_clean_up_period;
            legacy_tokens::controller(parts.factory, parts.client, period)
        },
    ),
    Entry {
        workers: |flags| flags.tuning.concurrent_namespace_syncs,
        rate: (20, 100),
        ..Entry::new(&["namespace-controller", "namespace"], namespace::COMPONENT, |parts| {
            let period = unless_zero(parts.flags.tuning.namespace_sync_period);
            namespace::controller(parts.factory, parts.client, period)
        })
    },
    Entry::new(&["pod-garbage-collector-controller", "podgc"], pod_garbage::COMPONENT, |parts| {
        let most = parts.flags.tuning.terminated_pod_gc_threshold.try_into().ok().filter(|&most| most > 0);
        pod_garbage::controller(parts.factory, parts.client, most)
    }),
    Entry {
        workers: |flags| flags.tuning.workloads.concurrent_replicaset_syncs,
        ..Entry::new(&["replicaset-controller", "replicaset"], replica_set::COMPONENT, |parts| {
            replica_set::controller(parts.factory, parts.client)
        })
    },
    Entry {
        workers: |flags| flags.tuning.concurrent_rc_syncs,
        ..Entry::new(
            &["replicationcontroller-controller", "replicationcontroller"],
            replication::COMPONENT,
            |parts| {
                let (pods, controllers) = (parts.factory.informer()?, parts.factory.informer()?);
                Ok(ReplicationManager::new(&pods, &controllers, parts.client, BURST_REPLICAS).into())
            },
        )
    },
    Entry {
        workers: |flags| flags.tuning.concurrent_resource_quota_syncs,
        ..Entry::new(&["resourcequota-controller", "resourcequota"], quota::COMPONENT, |parts| {
            let period = unless_zero(parts.flags.tuning.resource_quota_sync_period);
            quota::controller(parts.factory, parts.client, period)
        })
    },
    Entry {
        workers: |_| FEW_WORKERS,
        ..Entry::new(
            &["root-ca-certificate-publisher-controller", "root-ca-cert-publisher"],
            root_ca::COMPONENT,
            |parts| {
                root_ca::controller(
                    parts.factory,
                    parts.client,
                    parts.flags.tuning.root_authority(parts.config)?,
                )
            },
        )
    },
    Entry {
        workers: |_| FEW_WORKERS,
        ..Entry::new(&["serviceaccount-controller", "serviceaccount"], default_account::COMPONENT, |parts| {
            default_account::controller(parts.factory, parts.client)
        })
    },
    Entry {
        workers: |flags| flags.tuning.concurrent_serviceaccount_token_syncs,
        is_privileged: true,
        obstacle: |flags| {
            let has_key = !flags.tuning.service_account_private_key_file.is_empty();
            (!has_key).then_some("--service-account-private-key-file is not given")
        },
        ..Entry::new(
            &["serviceaccount-token-controller", "serviceaccount-token"],
            tokens::COMPONENT,
            |parts| {
                let tuning = &parts.flags.tuning;
                let signer = tuning.token_signer()?.context("no key")?;
                tokens::controller(parts.factory, parts.client, signer, tuning.root_authority(parts.config)?)
            },
        )
    },
    Entry {
        workers: |flags| flags.tuning.workloads.concurrent_statefulset_syncs,
        ..Entry::new(&["statefulset-controller", "statefulset"], stateful_set::COMPONENT, |parts| {
            stateful_set::controller(parts.factory, parts.client)
        })
    },
    Entry {
        on_by_default: false,
        ..Entry::new(&["token-cleaner-controller", "tokencleaner"], cleaner::COMPONENT, |parts| {
            cleaner::controller(parts.factory, parts.client)
        })
    },
    Entry {
        workers: |flags| flags.tuning.workloads.concurrent_ttl_after_finished_syncs,
        ..Entry::new(
            &["ttl-after-finished-controller", "ttl-after-finished"],
            finished_jobs::COMPONENT,
            |parts| finished_jobs::controller(parts.factory, parts.client),
        )
    },
    Entry {
        workers: |flags| flags.tuning.concurrent_validating_admission_policy_status_syncs,
        ..Entry::new(&["validatingadmissionpolicy-status-controller"], policy_status::COMPONENT, |parts| {
            policy_status::controller(parts.factory, parts.client)
        })
    },
];

fn unless_zero(period: Duration) -> Option<Duration> {
    (!period.is_zero()).then_some(period)
}
