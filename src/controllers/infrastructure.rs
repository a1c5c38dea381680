//! The entries for nodes, endpoints, volumes and certificates.

use kcm_certificates::{approver, cleaner, signer};
use kcm_network::{endpoints, mirroring, service_cidr, slices};
use kcm_nodes::{eviction, ipam, lifecycle, ttl};
use kcm_storage::{attachment, binder, ephemeral, expander, protection, resource_claim};

use super::entry::{Entry, FEW_WORKERS, entry};

/// For those whose every key takes a write, and whose keys come by the thousand.
const MANY_WORKERS: u16 = 16;

pub(super) const TABLE: &[Entry] = &[
    Entry::new(
        &["certificatesigningrequest-approving-controller", "csrapproving"],
        kcm_certificates::COMPONENT,
        |parts| approver::controller(parts.factory, parts.client),
    )
    .with_workers(|_| FEW_WORKERS),
    Entry::new(
        &["certificatesigningrequest-cleaner-controller", "csrcleaner"],
        kcm_certificates::COMPONENT,
        |parts| cleaner::controller(parts.factory, parts.client),
    ),
    Entry::new(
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
    .with_workers(|_| FEW_WORKERS)
    .unless(|flags| (!flags.signing.name_a_file()).then_some("no --cluster-signing file is given")),
    Entry::new(&["endpoints-controller", "endpoint"], endpoints::COMPONENT, |parts| {
        endpoints::controller(parts.factory, parts.client, parts.flags.network.endpoint_updates_batch_period)
    })
    .with_workers(|flags| flags.network.concurrent_endpoint_syncs),
    Entry::new(&["endpointslice-controller", "endpointslice"], slices::COMPONENT, |parts| {
        let flags = &parts.flags.network;
        slices::controller(
            parts.factory,
            parts.client,
            flags.max_endpoints_per_slice.into(),
            flags.endpointslice_updates_batch_period,
        )
    })
    .with_workers(|flags| flags.network.concurrent_service_endpoint_syncs),
    Entry::new(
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
    .with_workers(|flags| flags.network.mirroring_concurrent_service_endpoint_syncs),
    entry!(ephemeral, "ephemeral-volume-controller", "ephemeral-volume")
        .with_workers(|flags| flags.storage.concurrent_ephemeralvolume_syncs),
    Entry::new(&["node-ipam-controller", "nodeipam"], kcm_nodes::COMPONENT, |parts| {
        ipam::controller(
            parts.factory,
            parts.client,
            parts.flags.nodes.pools()?,
            parts.flags.nodes.service_ranges()?,
        )
    })
    .unless(|flags| (!flags.nodes.allocate_node_cidrs).then_some("--allocate-node-cidrs is not given")),
    Entry::new(&["node-lifecycle-controller", "nodelifecycle"], kcm_nodes::COMPONENT, |parts| {
        lifecycle::controller(parts.factory, parts.client, parts.flags.nodes.lifecycle())
    })
    .with_workers(|_| FEW_WORKERS)
    .with_companions(&[
        |parts| lifecycle::scheduling_controller(parts.factory, parts.client),
        |parts| lifecycle::pods_controller(parts.factory, parts.client),
    ]),
    Entry::new(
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
    .with_workers(|_| MANY_WORKERS),
    Entry::new(
        &["persistentvolume-binder-controller", "persistentvolume-binder"],
        binder::COMPONENT,
        |parts| binder::controller(parts.factory, parts.client, parts.flags.storage.binder()),
    )
    .with_workers(|_| MANY_WORKERS)
    .with_companions(&[|parts| binder::volumes_controller(parts.factory, parts.client)]),
    entry!(expander, "persistentvolume-expander-controller", "persistentvolume-expander")
        .with_workers(|_| FEW_WORKERS),
    entry!(protection::volumes, "persistentvolume-protection-controller", "pv-protection"),
    entry!(protection::claims, "persistentvolumeclaim-protection-controller", "pvc-protection")
        .with_workers(|_| FEW_WORKERS),
    entry!(resource_claim, "resourceclaim-controller", "resource-claim-controller")
        .with_workers(|_| MANY_WORKERS)
        .with_companions(&[|parts| resource_claim::releasing_controller(parts.factory, parts.client)]),
    entry!(service_cidr, "service-cidr-controller"),
    Entry::new(&["taint-eviction-controller"], kcm_nodes::COMPONENT, |parts| {
        eviction::controller(parts.factory, parts.client)
    })
    .with_workers(|_| MANY_WORKERS),
    entry!(ttl, "ttl-controller", "ttl").with_workers(|_| FEW_WORKERS),
    entry!(protection::classes, "volumeattributesclass-protection-controller"),
];
