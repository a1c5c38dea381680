//! Turns changes of any kind into work. This runs on the ingest threads.

use std::collections::HashSet;
use std::sync::Arc;

use kcm_client::ApiResource;
use kcm_informer::{Kinds, Meta, MetaChange, OwnerReference};

use super::Collector;
use super::graph::{self, Ending, Node};
use super::keys::{Key, Owner};

impl Collector {
    pub(super) fn watch_all_kinds(&self) {
        let collector = self.clone();
        self.discovery.add_listener(move |added| {
            for kind in added {
                let (collector, api) = (collector.clone(), kind.api.clone());
                kind.cache.index_owners();
                kind.cache.add_meta_handler(Box::new(move |change| collector.on_change(&api, change)));
            }
            // After the handlers, and over all kinds: an owner can go unseen while its kind's informer is being replaced.
            for kind in collector.discovery.kinds().iter() {
                for object in kind.cache.metas(&|meta| !meta.owners.is_empty() || meta.is_terminating()) {
                    collector.on_change(&kind.api, MetaChange { old: None, new: Some(&object) });
                }
            }
        });
    }

    fn on_change(&self, api: &ApiResource, MetaChange { old, new }: MetaChange<'_>) {
        let has_same_owners = old.zip(new).is_some_and(|(old, new)| old.owners == new.owners);
        let new_ending =
            new.and_then(graph::ending).filter(|&ending| old.and_then(graph::ending) != Some(ending));
        if has_same_owners && new_ending.is_none() {
            return;
        }
        let kinds = self.discovery.kinds();
        if let Some(old) = old.filter(|_| !has_same_owners) {
            let owners = old.owners.iter().filter_map(|reference| cached_owner(&kinds, old, reference));
            owners
                .filter(|owner| graph::is_waiting(&owner.meta))
                .for_each(|owner| self.queue.add(owner.key()));
        }
        let Some(new) = new else {
            return old.into_iter().for_each(|old| self.on_deletion(&kinds, api, old));
        };
        for reference in new.owners.iter().filter(|_| !has_same_owners) {
            if cached_owner(&kinds, new, reference).is_none_or(|owner| graph::is_waiting(&owner.meta)) {
                self.queue.add(Key::Owner(Owner::of(new, reference)));
            }
        }
        let key = || Key::Object { kind: api.name.clone(), key: new.key.clone() };
        match new_ending {
            Some(Ending::Foreground) => {
                names_for(&kinds, new).into_iter().for_each(|owner| self.queue.add(Key::Owner(owner)))
            }
            Some(Ending::Orphan) => self.censuses.enrol(key(), new),
            None => return,
        }
        self.queue.add(key());
    }

    fn on_deletion(&self, kinds: &Kinds, api: &ApiResource, deleted: &Meta) {
        for owner in names_for(kinds, deleted) {
            if owner.kind.eq_ignore_ascii_case(&api.resource.kind) && owner.key.name == deleted.key.name {
                self.records.note_deletion(&owner);
            }
            self.queue.add(Key::Owner(owner));
        }
    }
}

fn cached_owner(kinds: &Kinds, dependent: &Meta, reference: &OwnerReference) -> Option<Node> {
    let OwnerReference { api_version, kind, name, uid, .. } = reference;
    graph::owner(kinds, &dependent.key.namespace, [api_version, kind, name, uid].map(String::as_str))
}

/// Each way in which cached dependents name `owner`.
fn names_for(kinds: &Kinds, owner: &Meta) -> HashSet<Arc<Owner>> {
    let mut names = HashSet::new();
    for Node { meta: dependent, .. } in graph::dependents(kinds, &owner.uid, |_| true) {
        let references = dependent.owners.iter().filter(|reference| *reference.uid == *owner.uid);
        names.extend(references.map(|reference| Owner::of(&dependent, reference)));
    }
    names
}
