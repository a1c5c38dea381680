//! Sees orphaning and foreground deletions through, and removes their finalizers.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kcm_informer::{Kinds, Meta};
use kcm_runtime::{Next, Result, Writer};

use super::graph::{self, Ending, Node};
use super::{Collector, patches};

/// No event tells when a cache recovers. Looking costs no request.
const UNREAD_RECHECK: Duration = Duration::from_millis(500);
/// A blocker's deletion wakes its owner, unless it goes with its whole kind.
const BLOCKED_RECHECK: Duration = Duration::from_secs(30);
/// Workers do not wait for a census that another is taking, or a slow one would stop all collection.
const CENSUS_RECHECK: Duration = Duration::from_millis(100);

impl Collector {
    pub(super) fn finish(&self, owner: &Node, ending: Ending, writer: &mut Writer<'_>) -> Result<Next> {
        let wait = match ending {
            Ending::Foreground => self.await_dependents(owner, writer)?,
            Ending::Orphan => self.orphan_dependents(owner, writer)?,
        };
        if wait.is_none() {
            let patch = |owner: &Meta| {
                (graph::ending(owner) == Some(ending))
                    .then(|| patches::without_finalizer(owner, ending.finalizer()))
            };
            patches::apply(std::slice::from_ref(owner), patch, writer)
                .context("cannot remove the finalizer")?;
        }
        Ok(Next::earliest([wait]))
    }

    /// Returns when to look again, unless the owner may go.
    fn await_dependents(&self, owner: &Node, writer: &mut Writer<'_>) -> Result<Option<Duration>> {
        let mut judge = |kinds: Arc<Kinds>| {
            // Asked before the dependents are, so that a cache which fills in between is not missed.
            let wait = await_unread(&kinds, owner, writer);
            wait.or_else(|| {
                graph::is_blocked(&kinds, &owner.meta).then(|| {
                    writer.waits_for("the deletion of its blocking dependents".to_owned());
                    BLOCKED_RECHECK
                })
            })
        };
        // First by what is known, which is free, and then by what the server serves now.
        match judge(self.discovery.kinds()) {
            None => Ok(judge(self.discovery.fresh_kinds()?)),
            wait => Ok(wait),
        }
    }

    /// Returns when to look again, unless the owner may go.
    fn orphan_dependents(&self, owner: &Node, writer: &mut Writer<'_>) -> Result<Option<Duration>> {
        let (kinds, meta) = (self.discovery.kinds(), &owner.meta);
        let patch = |dependent: &Meta| {
            names(dependent, meta).then(|| {
                patches::without_owners(dependent, |position| *dependent.owners[position].uid == *meta.uid)
            })
        };
        if let Some(wait) = await_unread(&kinds, owner, writer) {
            patches::apply(&graph::dependents(&kinds, &meta.uid, |_| true), patch, writer)?;
            return Ok(Some(wait));
        }
        // A dependent that a lagging cache hides would be collected once the owner is gone.
        let Some(census) = self.censuses.take(owner, &self.discovery, writer)? else {
            return Ok(Some(CENSUS_RECHECK));
        };
        let mut dependents: Vec<_> =
            census.uncached.iter().filter(|node| names(&node.meta, meta)).cloned().collect();
        let listed: HashSet<_> = dependents.iter().map(|node| node.meta.uid.clone()).collect();
        dependents
            .extend(graph::dependents(&census.kinds, &meta.uid, |cached| !listed.contains(&cached.uid)));
        // After a failure the lists may be outdated, down to where a kind is served.
        patches::apply(&dependents, patch, writer)
            .map(|()| None)
            .inspect_err(|_| self.censuses.enrol(owner.key(), meta))
    }
}

fn await_unread(kinds: &Kinds, owner: &Node, writer: &mut Writer<'_>) -> Option<Duration> {
    let unread = Some(kinds.unread(owner.kind.api.namespaced)).filter(|unread| !unread.is_empty())?;
    writer.waits_for(format!("what could hold dependents to be readable: {}", unread.join(", ")));
    Some(UNREAD_RECHECK)
}

fn names(dependent: &Meta, owner: &Meta) -> bool {
    dependent.owners.iter().any(|reference| *reference.uid == *owner.uid)
}
