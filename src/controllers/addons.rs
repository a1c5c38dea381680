//! The entries for the add-ons.

use kcm_addons::{hpa_replicas_syncer, instance_set, machines, vpa_butler};

use super::entry::{Entry, FEW_WORKERS, Parts, entry};

fn for_instance_sets<'a>(parts: &Parts<'a>) -> instance_set::Parts<'a> {
    let settings = parts.flags.instance_sets.settings();
    instance_set::Parts { factory: parts.factory, client: parts.client, clusters: parts.clusters, settings }
}

pub(super) const TABLE: &[Entry] = &[
    entry!(hpa_replicas_syncer, "hpa-replicas-syncer", "hpaReplicasSyncer")
        .off_by_default()
        .with_companions(&[|parts| hpa_replicas_syncer::labels_controller(parts.factory, parts.client)]),
    Entry::new(&["vpa-butler"], vpa_butler::COMPONENT, |parts| {
        vpa_butler::controller(parts.factory, parts.client, parts.flags.addons.vpa_butler())
    })
    .off_by_default()
    .with_workers(|_| FEW_WORKERS),
    entry!(machines, "machinedeployment")
        .off_by_default()
        .with_workers(|_| FEW_WORKERS)
        .with_companions(&[|parts| machines::sets_controller(parts.factory, parts.client)]),
    Entry::new(&["instanceset"], instance_set::COMPONENT, |parts| {
        instance_set::direct_controller(for_instance_sets(parts))
    })
    .off_by_default()
    .with_workers(|flags| flags.instance_sets.kubeblocks_reconcile_workers)
    .with_companions(&[
        |parts| instance_set::delegating_controller(for_instance_sets(parts)),
        |parts| instance_set::instance_controller(for_instance_sets(parts)),
        |parts| instance_set::roles_controller(for_instance_sets(parts)),
    ]),
];
