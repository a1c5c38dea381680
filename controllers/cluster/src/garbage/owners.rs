//! Finds out whether an owner exists.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kcm_client::events::Severity;
use kcm_client::{ApiResource, Error};
use kcm_informer::{Kind, Kinds, Meta, ObjectKey, SharedRead};
use kcm_runtime::{Next, Result, Writer};
use parking_lot::Mutex;

use super::Collector;
use super::graph::{self, Node};
use super::keys::{Key, Owner};

/// An owner of which no event may ever tell is looked at again, at intervals that grow between these.
const SOONEST_RECHECK: Duration = Duration::from_secs(1);
const LATEST_RECHECK: Duration = Duration::from_secs(60);
/// How long a new cache is waited for where it would help but is not needed.
const SYNC_PATIENCE: Duration = Duration::from_secs(30);
pub(super) const FILLING_RECHECK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Alive,
    /// It is being deleted in the foreground.
    Waiting,
    Gone,
    /// The server does not serve its kind at that version, so it cannot be read.
    Unserved,
    /// No object can be there: a cluster-scoped dependent names a namespaced kind, or the name is malformed.
    Unaddressable,
}

/// What is known of the owners that the caches do not show as alive, for as long as they have dependents.
#[derive(Default)]
pub(super) struct Records(Mutex<HashMap<Arc<Owner>, Arc<Record>>>);

struct Record {
    since: Instant,
    /// A watch has shown the deletion. This is all there is to go by once the kind has gone too.
    was_seen_deleted: AtomicBool,
    /// A read has shown it gone. That is final, since no UID is used twice.
    is_gone: AtomicBool,
    was_searched_for: AtomicBool,
    reading: SharedRead<Result<Standing, Error>>,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            since: Instant::now(),
            was_seen_deleted: false.into(),
            is_gone: false.into(),
            was_searched_for: false.into(),
            reading: SharedRead::default(),
        }
    }
}

impl Records {
    pub fn note_deletion(&self, owner: &Arc<Owner>) {
        self.0.lock().entry(owner.clone()).or_default().was_seen_deleted.store(true, Ordering::Relaxed);
    }
}

impl Collector {
    /// Wakes an owner's dependents if its standing may decide their fate.
    pub(super) fn check_owner(&self, owner: &Arc<Owner>, writer: &mut Writer<'_>) -> Result<Next> {
        let kinds = self.discovery.kinds();
        let dependents =
            graph::dependents(&kinds, &owner.uid, |meta| !meta.is_terminating() && owner.is_named_by(meta));
        if dependents.is_empty() {
            self.records.0.lock().remove(owner);
            return Ok(Next::Idle);
        }
        // A waiting owner's dependents may have dependents of any kind, which must go first.
        let is_waiting = cached(&kinds, owner).is_some_and(|owner| graph::is_waiting(&owner.meta));
        let own_kind = kinds.of(&owner.api_version, &owner.kind);
        let mut needed = own_kind.into_iter().chain(kinds.iter().filter(|_| is_waiting));
        if let Some(kind) = needed.find(|kind| self.is_filling(kind, writer)) {
            writer.waits_for(format!("the cache of {}", kind.api.name));
            return Ok(Next::After(FILLING_RECHECK));
        }

        let standing = self.standing(&kinds, owner, writer)?;
        // Under a live owner, only a dependent that has others can need a change.
        let is_affected = |dependent: &&Node| standing != Standing::Alive || dependent.meta.owners.len() > 1;
        self.report_misplaced(&kinds, owner, standing, &dependents, writer);
        dependents.iter().filter(is_affected).for_each(|dependent| self.queue.add(dependent.key()));
        if standing == Standing::Unserved {
            writer.waits_for(format!("the server to serve {} in {}", owner.kind, owner.api_version));
        }

        let needs_no_recheck = standing == Standing::Unaddressable || is_cached_alive(&kinds, owner);
        let mut records = self.records.0.lock();
        let record = records.entry(owner.clone()).or_default();
        if needs_no_recheck && !record.was_seen_deleted.load(Ordering::Relaxed) {
            records.remove(owner);
            return Ok(Next::Idle);
        }
        Ok(Next::After(record.since.elapsed().clamp(SOONEST_RECHECK, LATEST_RECHECK)))
    }

    pub(super) fn is_filling(&self, kind: &Kind, writer: &Writer<'_>) -> bool {
        let since = self.started.get().map_or(kind.since, |&started| kind.since.max(started));
        !kind.cache.is_following() && writer.time_left(since, SYNC_PATIENCE).is_some()
    }

    /// Only `Alive`, on which nothing is deleted, can come from a cache.
    pub(super) fn standing(
        &self,
        kinds: &Kinds,
        owner: &Arc<Owner>,
        writer: &Writer<'_>,
    ) -> Result<Standing, Error> {
        if is_cached_alive(kinds, owner) {
            return Ok(Standing::Alive);
        }
        let new_record = || {
            // That check drops the record once nothing needs it.
            self.queue.add_after(Key::Owner(owner.clone()), SOONEST_RECHECK);
            Arc::default()
        };
        let record = self.records.0.lock().entry(owner.clone()).or_insert_with(new_record).clone();
        record.reading.get(|| {
            if record.is_gone.load(Ordering::Relaxed) {
                return Ok(Standing::Gone);
            }
            let has_kind = kinds.catalog.map_to_preferred(&owner.api_version, &owner.kind).is_some()
                || kinds.is_in_doubt(&owner.api_version);
            let standing = match kinds.catalog.map(&owner.api_version, &owner.kind) {
                Some(api) => read(api, owner, writer)?,
                None if !has_kind && record.was_seen_deleted.load(Ordering::Relaxed) => Standing::Gone,
                None => Standing::Unserved,
            };
            record.is_gone.store(standing == Standing::Gone, Ordering::Relaxed);
            Ok(standing)
        })
    }

    /// Warns each dependent if the owner's UID belongs to an object in a namespace other than its own.
    fn report_misplaced(
        &self,
        kinds: &Kinds,
        owner: &Owner,
        standing: Standing,
        dependents: &[Node],
        writer: &Writer<'_>,
    ) {
        // The search scans a store, so it is made once, and not for an owner that is known to have been deleted.
        let is_due = |record: &Arc<Record>| {
            !record.was_seen_deleted.load(Ordering::Relaxed)
                && !record.was_searched_for.swap(true, Ordering::Relaxed)
        };
        if !matches!(standing, Standing::Gone | Standing::Unaddressable)
            || !self.records.0.lock().get(owner).is_some_and(is_due)
        {
            return;
        }
        let is_elsewhere = |real: &Meta| *real.uid == *owner.uid && real.key.namespace != owner.key.namespace;
        let kind = kinds.of(&owner.api_version, &owner.kind).filter(|kind| kind.api.namespaced);
        if kind.is_some_and(|kind| !kind.cache.metas(&is_elsewhere).is_empty()) {
            let message = format!("ownerRef {owner} does not exist in namespace {:?}", owner.key.namespace);
            for Node { kind, meta } in dependents {
                writer.event_on(
                    &kind.api.resource,
                    meta,
                    Severity::Warning,
                    "OwnerRefInvalidNamespace",
                    &message,
                );
            }
        }
    }
}

fn cached(kinds: &Kinds, Owner { key, api_version, kind, uid }: &Owner) -> Option<Node> {
    graph::owner(kinds, &key.namespace, [api_version, kind, &key.name, uid])
}

fn is_cached_alive(kinds: &Kinds, owner: &Owner) -> bool {
    cached(kinds, owner).is_some_and(|owner| !graph::is_waiting(&owner.meta))
}

fn read(api: &ApiResource, owner: &Owner, writer: &Writer<'_>) -> Result<Standing, Error> {
    if api.namespaced && owner.key.namespace.is_empty() {
        return Ok(Standing::Unaddressable);
    }
    let key = ObjectKey::new(if api.namespaced { &owner.key.namespace } else { "" }, &owner.key.name);
    match writer.find::<Meta>(&api.resource, &key) {
        Ok(Some(found)) if *found.uid == *owner.uid && graph::is_waiting(&found) => Ok(Standing::Waiting),
        Ok(Some(found)) if *found.uid == *owner.uid => Ok(Standing::Alive),
        Ok(_) => Ok(Standing::Gone),
        Err(Error::InvalidRequest(_)) => Ok(Standing::Unaddressable),
        Err(error) => Err(error),
    }
}
