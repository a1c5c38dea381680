//! The entries for the add-ons.

use kcm_addons::{hpa_replicas_syncer, instance_set, machines, vpa_butler};

use super::entry::{Entry, FEW_WORKERS, Parts};

fn for_instance_sets<'a>(parts: &Parts<'a>) -> instance_set::Parts<'a> {
    let settings = parts.flags.instance_sets.settings();
    instance_set::Parts { factory: parts.factory, client: parts.client, clusters: parts.clusters, settings }
}

pub(super) const TABLE: &[Entry] = &[
    Entry {
        on_by_default: false,
        companions: &[|parts| hpa_replicas_syncer::labels_controller(parts.factory, parts.client)],
        ..Entry::new(&["hpa-replicas-syncer", "hpaReplicasSyncer"], hpa_replicas_syncer::COMPONENT, |parts| {
            hpa_replicas_syncer::controller(parts.factory, parts.client)
        })
    },
    Entry {
        on_by_default: false,
        workers: |_| FEW_WORKERS,
        ..Entry::new(&["vpa-butler"], vpa_butler::COMPONENT, |parts| {
            vpa_butler::controller(parts.factory, parts.client, parts.flags.addons.vpa_butler())
        })
    },
    Entry {
        on_by_default: false,
        workers: |_| FEW_WORKERS,
        companions: &[|parts| machines::sets_controller(parts.factory, parts.client)],
        ..Entry::new(&["machinedeployment"], machines::COMPONENT, |parts| {
            machines::controller(parts.factory, parts.client)
        })
    },
    Entry {
        on_by_default: false,
        workers: |flags| flags.instance_sets.kubeblocks_reconcile_workers,
        companions: &[
            |parts| instance_set::delegating_controller(for_instance_sets(parts)),
            |parts| instance_set::instance_controller(for_instance_sets(parts)),
            |parts| instance_set::roles_controller(for_instance_sets(parts)),
        ],
        ..Entry::new(&["instanceset"], instance_set::COMPONENT, |parts| {
            instance_set::direct_controller(for_instance_sets(parts))
        })
    },
];
