//! Finds an owner's children and an orphan's owners without scanning a namespace.
//!
//! Index values are hashes, to keep the indexes small. A collision only adds candidates, which are checked.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use kcm_informer::{Cached, Change, Document, Index, Indexed, Informer, Meta, ObjectKey, View};
use kcm_model::{ReplicaOwner, Selector};

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn label_slots<'a>(
    meta: &Meta,
    labels: impl Iterator<Item = (&'a str, &'a str)>,
) -> impl Iterator<Item = u64> {
    labels.map(|label| digest((meta.key.namespace.as_str(), label)))
}

/// Files a controlled object under its controller's UID, and an orphan under each of its labels.
struct ByControllerOrLabel;

impl<C: Cached> Index<C> for ByControllerOrLabel {
    type Value = u64;

    fn values(child: &C) -> impl Iterator<Item = u64> {
        let meta = child.meta();
        let controller = meta.controller().map(|controller| digest(controller.uid.as_str()));
        let labels = controller.is_none().then(|| label_slots(meta, meta.labels.iter()));
        controller.into_iter().chain(labels.into_iter().flatten())
    }
}

/// Files an owner under one label that it requires. Which one does not matter, as an orphan looks under all of its own.
struct BySelector;

impl<V: View + Deref<Target = ReplicaOwner>> Index<Document<V>> for BySelector {
    type Value = u64;

    fn values(owner: &Document<V>) -> impl Iterator<Item = u64> {
        // A choice by hash spreads owners that share some of their labels.
        label_slots(owner.meta(), owner.selector.required_labels()).min().into_iter()
    }
}

/// The cached objects that owners could claim.
pub struct Children<C>(Indexed<C, ByControllerOrLabel>);

impl<C: Cached> Children<C> {
    /// Indexes `informer`, unless another controller already has.
    pub fn new(informer: &Informer<C>) -> Self {
        Self(informer.index())
    }

    /// The objects that `owner` controls and the orphans that it selects, from one state of the cache.
    pub fn candidates(&self, owner: &Meta, selector: &Selector) -> Vec<Arc<C>> {
        let view = self.0.view();
        let controlled = view.get(&digest(&*owner.uid)).filter(|child| child.meta().is_controlled_by(owner));
        let rarest_label = label_slots(owner, selector.required_labels()).min_by_key(|slot| view.count(slot));
        let orphans = rarest_label.iter().flat_map(|slot| view.get(slot));
        let selected = orphans
            .filter(|child| child.meta().controller().is_none() && selector.matches(&child.meta().labels));
        controlled
            .chain(selected)
            .filter(|child| child.meta().key.namespace == owner.key.namespace)
            .cloned()
            .collect()
    }
}

/// The cached owners that could adopt.
pub struct Owners<V>(Indexed<Document<V>, BySelector>);

impl<V: View + Deref<Target = ReplicaOwner>> Owners<V> {
    /// Indexes `informer`.
    pub fn new(informer: &Informer<Document<V>>) -> Self {
        Self(informer.index())
    }

    /// The owners in the namespace of `child` that select it.
    pub fn selecting(&self, child: &Meta) -> Vec<Arc<Document<V>>> {
        let view = self.0.view();
        label_slots(child, child.labels.iter())
            .flat_map(|slot| view.get(&slot))
            .filter(|owner| {
                owner.meta().key.namespace == child.key.namespace && owner.selector.matches(&child.labels)
            })
            .cloned()
            .collect()
    }

    /// The owners to wake for a change: those that select an orphan, if it is new, relabelled or just released.
    pub fn interested_in<C: Cached>(&self, change: &Change<C>) -> Vec<ObjectKey> {
        let new = change.object().meta();
        let is_news = match change {
            Change::Added { .. } => true,
            Change::Updated { old, .. } => {
                let old = old.meta();
                old.labels != new.labels || old.controller().is_some() || old.uid != new.uid
            }
            Change::Deleted { .. } | Change::Resynced(_) => false,
        };
        if !is_news || new.controller().is_some() || new.is_terminating() {
            return Vec::new();
        }
        self.selecting(new).iter().map(|owner| owner.meta().key.clone()).collect()
    }
}
