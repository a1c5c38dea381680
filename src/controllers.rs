//! The table of controllers, and choosing from it.

use anyhow::{Result, bail};
use kcm_client::{Client, Stop};
use kcm_informer::Factory;
use kcm_runtime::LastWrites;
use kcm_workloads::replication::{self, BURST_REPLICAS, ReplicationManager};

use crate::flags::Flags;

/// A controller that is wired to its informers. Runs until told to stop.
pub type Runnable = Box<dyn FnOnce(&Stop) -> LastWrites + Send>;

pub struct Entry {
    /// The canonical name for `--controllers`, then older ones.
    pub names: &'static [&'static str],
    /// The name of its service account, and its name in the user agent.
    pub component: &'static str,
    pub build: fn(&Flags, &Factory, &Client) -> Result<Runnable>,
}

const TABLE: &[Entry] = &[Entry {
    names: &["replicationcontroller-controller", "replicationcontroller"],
    component: replication::COMPONENT,
    build: |flags, factory, client| {
        let manager =
            ReplicationManager::new(&factory.informer()?, &factory.informer()?, client, BURST_REPLICAS);
        let workers = flags.concurrent_rc_syncs.into();
        Ok(Box::new(move |stop| manager.run(workers, stop)))
    },
}];

/// The entries that `--controllers` turns on. As upstream, the first mention of a controller decides.
pub fn select(list: &[String]) -> Result<Vec<&'static Entry>> {
    let mentions = |item: &str, entry: &Entry| entry.names.contains(&item.strip_prefix('-').unwrap_or(item));
    if let Some(unknown) =
        list.iter().find(|item| *item != "*" && !TABLE.iter().any(|entry| mentions(item, entry)))
    {
        let known: Vec<_> = TABLE.iter().map(|entry| entry.names[0]).collect();
        bail!("--controllers: {unknown:?} is not one of kcm's controllers ({})", known.join(", "));
    }
    let is_on = |entry: &&Entry| match list.iter().find(|item| mentions(item, entry)) {
        Some(item) => !item.starts_with('-'),
        None => list.iter().any(|item| item == "*"),
    };
    Ok(TABLE.iter().filter(is_on).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_the_star_choose_controllers() {
        for (list, expected) in [
            ("*", Some(1)),
            ("replicationcontroller", Some(1)),
            ("replicationcontroller-controller,-replicationcontroller", Some(1)),
            ("*,-replicationcontroller-controller", Some(0)),
            ("*,typo", None),
        ] {
            let items: Vec<_> = list.split(',').map(str::to_owned).collect();
            assert_eq!(select(&items).ok().map(|entries| entries.len()), expected, "{list}");
        }
    }
}
