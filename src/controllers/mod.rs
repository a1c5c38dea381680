//! Choosing controllers with `--controllers`.

mod table;

use anyhow::{Result, bail};
use table::TABLE;
pub use table::{Entry, Parts};

use crate::flags::Flags;

/// Upstream's controllers that run by default and that we lack.
const MISSING: &[&[&str]] = &[
    &["certificatesigningrequest-approving-controller", "csrapproving"],
    &["certificatesigningrequest-cleaner-controller", "csrcleaner"],
    &["certificatesigningrequest-signing-controller", "csrsigning"],
    &["endpoints-controller", "endpoint"],
    &["endpointslice-controller", "endpointslice"],
    &["endpointslice-mirroring-controller", "endpointslicemirroring"],
    &["ephemeral-volume-controller", "ephemeral-volume"],
    &["node-ipam-controller", "nodeipam"],
    &["node-lifecycle-controller", "nodelifecycle"],
    &["persistentvolume-attach-detach-controller", "attachdetach"],
    &["persistentvolume-binder-controller", "persistentvolume-binder"],
    &["persistentvolume-expander-controller", "persistentvolume-expander"],
    &["persistentvolume-protection-controller", "pv-protection"],
    &["persistentvolumeclaim-protection-controller", "pvc-protection"],
    &["resourceclaim-controller", "resource-claim-controller"],
    &["service-cidr-controller"],
    &["taint-eviction-controller"],
    &["ttl-controller", "ttl"],
    &["validatingadmissionpolicy-status-controller"],
    &["volumeattributesclass-protection-controller"],
];

/// Upstream's controllers that are off by default or behind a feature gate, and that we lack too.
const MISSING_OPTIONAL: &[&[&str]] = &[
    &["device-taint-eviction-controller"],
    &["kube-apiserver-serving-clustertrustbundle-publisher-controller"],
    &["podcertificaterequest-cleaner-controller"],
    &["selinux-warning-controller"],
    &["storage-version-migrator-controller"],
    &["storageversion-garbage-collector-controller", "storage-version-gc"],
];

/// These do nothing upstream either.
const CLOUD: &[&[&str]] = &[
    &["cloud-node-lifecycle-controller", "cloud-node-lifecycle"],
    &["node-route-controller", "route"],
    &["service-lb-controller", "service"],
];

/// What `--controllers` asks for.
pub struct Selection {
    entries: Vec<&'static Entry>,
    pub missing: Vec<&'static str>,
}

/// As upstream, the first mention of a controller decides.
pub fn select(list: &[String]) -> Result<Selection> {
    let mentions = |item: &str, names: &[&str]| names.contains(&item.strip_prefix('-').unwrap_or(item));
    let known = || TABLE.iter().map(|entry| entry.names).chain([MISSING, MISSING_OPTIONAL, CLOUD].concat());
    let is_known = |item: &str| matches!(item, "*" | "") || known().any(|names| mentions(item, names));
    if let Some(unknown) = list.iter().find(|item| !is_known(item)) {
        bail!("--controllers: {unknown:?} is not one of kube-controller-manager's controllers");
    }
    let is_on = |names: &[&str], by_default: bool| match list.iter().find(|item| mentions(item, names)) {
        Some(item) => !item.starts_with('-'),
        None => by_default && list.iter().any(|item| item == "*"),
    };
    let missing = MISSING
        .iter()
        .filter(|names| is_on(names, true))
        .chain(MISSING_OPTIONAL.iter().filter(|names| is_on(names, false)));
    Ok(Selection {
        entries: TABLE.iter().filter(|entry| is_on(entry.names, entry.on_by_default)).collect(),
        missing: missing.map(|names| names[0]).collect(),
    })
}

impl Selection {
    /// The chosen controllers that no other flag keeps from running.
    pub fn runnable(&self, flags: &Flags) -> impl Iterator<Item = &'static Entry> {
        self.entries.iter().copied().filter(|entry| (entry.obstacle)(flags).is_none())
    }

    pub fn warn_of_missing(&self, flags: &Flags) {
        for (entry, reason) in self.entries.iter().filter_map(|entry| Some((entry, (entry.obstacle)(flags)?)))
        {
            tracing::info!(controller = entry.names[0], reason, "not started");
        }
        if !self.missing.is_empty() {
            tracing::warn!(
                controllers = self.missing.join(","),
                "not implemented; something else must run these"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_the_star_choose_controllers() {
        for (list, expected) in [
            ("*", Some((19, 20))),
            ("*,bootstrapsigner,tokencleaner", Some((21, 20))),
            ("replicationcontroller,route,ttl", Some((1, 1))),
            ("replicationcontroller-controller,-replicationcontroller", Some((1, 0))),
            ("*,-replicationcontroller-controller,-ttl,selinux-warning-controller", Some((18, 20))),
            ("*,hpa-replicas-syncer", Some((20, 20))),
            ("*,hpa-replicas-syncer,vpa-butler,machinedeployment,instanceset", Some((23, 20))),
            ("*,typo", None),
        ] {
            let items: Vec<_> = list.split(',').map(str::to_owned).collect();
            assert_eq!(
                select(&items).ok().map(|chosen| (chosen.entries.len(), chosen.missing.len())),
                expected,
                "{list}"
            );
        }
    }
}
