//! Choosing controllers with `--controllers`.

mod addons;
mod entry;
mod general;
mod infrastructure;
pub mod running;

use anyhow::{Result, bail};
pub use entry::{Entry, Parts};

use crate::flags::Flags;

fn entries() -> impl Iterator<Item = &'static Entry> {
    [general::TABLE, infrastructure::TABLE, addons::TABLE].into_iter().flatten()
}

/// Upstream's controllers that are off by default or behind a feature gate, and that we lack.
const MISSING: &[&[&str]] = &[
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
}

/// As upstream, the first mention of a controller decides.
pub fn select(list: &[String]) -> Result<Selection> {
    let mentions = |item: &str, names: &[&str]| names.contains(&item.strip_prefix('-').unwrap_or(item));
    let known = || entries().map(|entry| entry.names).chain([MISSING, CLOUD].concat());
    let is_known = |item: &str| matches!(item, "*" | "") || known().any(|names| mentions(item, names));
    if let Some(unknown) = list.iter().find(|item| !is_known(item)) {
        bail!("--controllers: {unknown:?} is not one of kube-controller-manager's controllers");
    }
    let is_on = |names: &[&str], by_default: bool| match list.iter().find(|item| mentions(item, names)) {
        Some(item) => !item.starts_with('-'),
        None => by_default && list.iter().any(|item| item == "*"),
    };
    if let Some(names) = MISSING.iter().find(|names| is_on(names, false)) {
        bail!(
            "--controllers: kcm does not have {}, which upstream runs only on request; leave it out",
            names[0]
        );
    }
    Ok(Selection { entries: entries().filter(|entry| is_on(entry.names, entry.on_by_default)).collect() })
}

impl Selection {
    /// The chosen controllers that no other flag keeps from running.
    pub fn runnable(&self, flags: &Flags) -> impl Iterator<Item = &'static Entry> {
        self.entries.iter().copied().filter(|entry| (entry.obstacle)(flags).is_none())
    }

    pub fn log_obstacles(&self, flags: &Flags) {
        for (entry, reason) in self.entries.iter().filter_map(|entry| Some((entry, (entry.obstacle)(flags)?)))
        {
            tracing::info!(controller = entry.names[0], reason, "not started");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_the_star_choose_controllers() {
        let star = entries().filter(|entry| entry.on_by_default).count();
        for (list, expected) in [
            ("*", Some(star)),
            ("*,bootstrapsigner,tokencleaner", Some(star + 2)),
            ("replicationcontroller,route,ttl", Some(2)),
            ("replicationcontroller-controller,-replicationcontroller", Some(1)),
            ("*,-replicationcontroller-controller,-ttl,-selinux-warning-controller", Some(star - 2)),
            ("*,hpa-replicas-syncer,vpa-butler,machinedeployment,instanceset", Some(star + 4)),
            ("*,selinux-warning-controller", None),
            ("*,typo", None),
        ] {
            let items: Vec<_> = list.split(',').map(str::to_owned).collect();
            assert_eq!(select(&items).ok().map(|chosen| chosen.entries.len()), expected, "{list}");
        }
    }
}
