//! The entries for nodes, endpoints, volumes and certificates.

use kcm_certificates::{approver, cleaner, signer};
use kcm_network::{endpoints, mirroring, service_cidr, slices};
use kcm_nodes::{eviction, ipam, lifecycle, ttl};
use kcm_storage::{attachment, binder, ephemeral, expander, protection, resource_claim};

use super::entry::{Entry, FEW_WORKERS};

/// For those whose every key takes a write, and whose keys come by the thousand.
const MANY_WORKERS: u16 = 16;

pub(super) const TABLE: &[Entry] = &[
    Entry {
        workers: |_| FEW_WORKERS,
        ..Entry::new(
            &["certificatesigningrequest-approving-controller", "csrapproving"],
            kcm_certificates::COMPONENT,
            |parts| approver::controller(parts.factory, parts.client),
        )
    },
    Entry::new(
        &["certificatesigningrequest-cleaner-controller", "csrcleaner"],
        kcm_certificates::COMPONENT,
        |parts| cleaner::controller(parts.factory, parts.client),
    ),
    Entry {
        workers: |_| FEW_WORKERS,
        obstacle: |flags| (!flags.signing.name_a_file()).then_some("no --cluster-signing file is given"),
        ..Entry::new(
            &["certificatesigningrequest-signing-controller", "csrsigning"],
            kcm_certificates::COMPONENT,
            |parts| {
                let flags = &parts.flags.signing;
                signer::controller(
                    parts.factory,
                    parts.client,
                    flags.authorities()?,
                    flags.cluster_signing_duration,
                )
            },
        )
    },
    Entry {
        workers: |flags| flags.network.concurrent_endpoint_syncs,
        ..Entry::new(&["endpoints-controller", "endpoint"], endpoints::COMPONENT, |parts| {
            endpoints::controller(
                parts.factory,
                parts.client,
                parts.flags.network.endpoint_updates_batch_period,
            )
        })
    },
    Entry {
        workers: |flags| flags.network.concurrent_service_endpoint_syncs,
        ..Entry::new(&["endpointslice-controller", "endpointslice"], slices::COMPONENT, |parts| {
            let flags = &parts.flags.network;
            slices::controller(
                parts.factory,
                parts.client,
                flags.max_endpoints_per_slice.into(),
                flags.endpointslice_updates_batch_period,
            )
        })
    },
    Entry {
        workers: |flags| flags.network.mirroring_concurrent_service_endpoint_syncs,
        ..Entry::new(
            &["endpointslice-mirroring-controller", "endpointslicemirroring"],
            mirroring::COMPONENT,
            |parts| {
                let flags = &parts.flags.network;
                let most = flags.mirroring_max_endpoints_per_subset.into();
                mirroring::controller(
                    parts.factory,
                    parts.client,
                    most,
                    flags.mirroring_endpointslice_updates_batch_period,
                )
            },
        )
    },
    Entry {
        workers: |flags| flags.storage.concurrent_ephemeralvolume_syncs,
        ..Entry::new(&["ephemeral-volume-controller", "ephemeral-volume"], ephemeral::COMPONENT, |parts| {
            ephemeral::controller(parts.factory, parts.client)
        })
    },
    Entry {
        obstacle: |flags| (!flags.nodes.allocate_node_cidrs).then_some("--allocate-node-cidrs is not given"),
        ..Entry::new(&["node-ipam-controller", "nodeipam"], kcm_nodes::COMPONENT, |parts| {
            ipam::controller(
                parts.factory,
                parts.client,
                parts.flags.nodes.pools()?,
                parts.flags.nodes.service_ranges()?,
            )
        })
    },
    Entry {
        workers: |_| FEW_WORKERS,
        companions: &[
            |parts| lifecycle::scheduling_controller(parts.factory, parts.client),
            |parts| lifecycle::pods_controller(parts.factory, parts.client),
        ],
        ..Entry::new(&["node-lifecycle-controller", "nodelifecycle"], kcm_nodes::COMPONENT, |parts| {
            lifecycle::controller(parts.factory, parts.client, parts.flags.nodes.lifecycle())
        })
    },
    Entry {
        workers: |_| MANY_WORKERS,
        ..Entry::new(
            &["persistentvolume-attach-detach-controller", "attachdetach"],
            attachment::COMPONENT,
            |parts| {
                attachment::controller(
                    parts.factory,
                    parts.client,
                    !parts.flags.storage.disable_force_detach_on_timeout,
                )
            },
        )
    },
    Entry {
        workers: |_| MANY_WORKERS,
        companions: &[|parts| binder::volumes_controller(parts.factory, parts.client)],
        ..Entry::new(
            &["persistentvolume-binder-controller", "persistentvolume-binder"],
            binder::COMPONENT,
            |parts| binder::controller(parts.factory, parts.client, parts.flags.storage.binder()),
        )
    },
    Entry {
        workers: |_| FEW_WORKERS,
        ..Entry::new(
            &["persistentvolume-expander-controller", "persistentvolume-expander"],
            expander::COMPONENT,
            |parts| expander::controller(parts.factory, parts.client),
        )
    },
    Entry::new(
        &["persistentvolume-protection-controller", "pv-protection"],
        protection::VOLUMES_COMPONENT,
        |parts| protection::volumes_controller(parts.factory, parts.client),
    ),
    Entry {
        workers: |_| FEW_WORKERS,
        ..Entry::new(
            &["persistentvolumeclaim-protection-controller", "pvc-protection"],
            protection::CLAIMS_COMPONENT,
            |parts| protection::claims_controller(parts.factory, parts.client),
        )
    },
    Entry {
        workers: |_| MANY_WORKERS,
        companions: &[|parts| resource_claim::releasing_controller(parts.factory, parts.client)],
        ..Entry::new(
            &["resourceclaim-controller", "resource-claim-controller"],
            resource_claim::COMPONENT,
            |parts| resource_claim::controller(parts.factory, parts.client),
        )
    },
    Entry::new(&["service-cidr-controller"], service_cidr::COMPONENT, |parts| {
        service_cidr::controller(parts.factory, parts.client)
    }),
    Entry {
        workers: |_| MANY_WORKERS,
        ..Entry::new(&["taint-eviction-controller"], kcm_nodes::COMPONENT, |parts| {
            eviction::controller(parts.factory, parts.client)
        })
    },
    Entry {
        workers: |_| FEW_WORKERS,
        ..Entry::new(&["ttl-controller", "ttl"], ttl::COMPONENT, |parts| {
            ttl::controller(parts.factory, parts.client)
        })
    },
    Entry::new(&["volumeattributesclass-protection-controller"], protection::CLASSES_COMPONENT, |parts| {
        protection::classes_controller(parts.factory, parts.client)
    }),
];
