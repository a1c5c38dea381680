//! Finds an owner's children, an orphan's owners and what a selector picks, without scanning a namespace.
//!
//! Index values are hashes, to keep the indexes small. A collision only adds candidates, which are checked.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter::once;
use std::sync::Arc;

use kcm_informer::{Cached, Change, Document, Index, IndexView, Indexed, Informer, Meta, ObjectKey, View};
use kcm_model::{Selecting, Selector};

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// One slot for each label, and one for the namespace, where selectors look that require no particular label.
fn slots_of(meta: &Meta) -> impl Iterator<Item = u64> {
    let namespace = meta.key.namespace.as_str();
    meta.labels.iter().map(Some).chain([None]).map(move |label| digest((namespace, label)))
}

/// Groups of slots. Whatever `selector` picks is in one slot of each group.
fn slot_groups(namespace: &str, selector: &Selector) -> impl Iterator<Item = Vec<u64>> {
    let slot = move |label: Option<(&str, &str)>| digest((namespace, label));
    let anchored = selector.anchors().map(move |labels| labels.into_iter().map(Some).map(slot).collect());
    anchored.chain(once(vec![slot(None)]))
}

/// The objects that `selector` picks among those filed under [`slots_of`].
fn search<C: Cached, I: Index<C, Value = u64>>(
    view: &IndexView<'_, C, I>,
    namespace: &str,
    selector: &Selector,
) -> Vec<Arc<C>> {
    let size = |slots: &Vec<u64>| slots.iter().map(|slot| view.count(slot)).sum::<usize>();
    let rarest = slot_groups(namespace, selector).min_by_key(size).unwrap_or_default();
    let is_picked = |meta: &Meta| meta.key.namespace == namespace && selector.matches(&meta.labels);
    rarest.iter().flat_map(|slot| view.get(slot)).filter(|object| is_picked(object.meta())).cloned().collect()
}

/// Files a controlled object under its controller's UID, and an orphan by its labels.
struct ByControllerOrLabel;

impl<C: Cached> Index<C> for ByControllerOrLabel {
    type Value = u64;

    fn values(child: &C) -> impl Iterator<Item = u64> {
        let meta = child.meta();
        let controller = meta.controller().map(|controller| digest(controller.uid.as_str()));
        controller.into_iter().chain(controller.is_none().then(|| slots_of(meta)).into_iter().flatten())
    }
}

struct ByLabel;

impl<C: Cached> Index<C> for ByLabel {
    type Value = u64;

    fn values(object: &C) -> impl Iterator<Item = u64> {
        slots_of(object.meta())
    }
}

/// Files an owner under one group of its slots. Which one does not matter, as an orphan looks under all of its own.
struct BySelector;

impl<V: View + Selecting> Index<Document<V>> for BySelector {
    type Value = u64;

    fn values(owner: &Document<V>) -> impl Iterator<Item = u64> {
        let mut groups: Vec<_> = slot_groups(&owner.meta().key.namespace, owner.selector()).collect();
        let whole_namespace = groups.pop();
        // A choice by hash spreads owners that share some of their labels.
        groups.into_iter().min().or(whole_namespace).into_iter().flatten()
    }
}

/// The cached objects of a namespace that `selector` picks, whoever controls them.
///
/// The first call builds an index of every label.
pub fn selected<C: Cached>(informer: &Informer<C>, namespace: &str, selector: &Selector) -> Vec<Arc<C>> {
    search(&informer.index::<ByLabel>().view(), namespace, selector)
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
        let (view, namespace) = (self.0.view(), &owner.key.namespace);
        let mut found = search(&view, namespace, selector);
        found.retain(|child| child.meta().controller().is_none());
        found.extend(controlled(&view, namespace, &owner.uid));
        found
    }

    /// The objects of a namespace whose controller has this UID.
    pub fn controlled_by(&self, namespace: &str, uid: &str) -> Vec<Arc<C>> {
        controlled(&self.0.view(), namespace, uid).collect()
    }
}

fn controlled<C: Cached>(
    view: &IndexView<'_, C, ByControllerOrLabel>,
    namespace: &str,
    uid: &str,
) -> impl Iterator<Item = Arc<C>> {
    let is_child = move |meta: &Meta| {
        meta.key.namespace == namespace && meta.controller().is_some_and(|owner| owner.uid == uid)
    };
    view.get(&digest(uid)).filter(move |child| is_child(child.meta())).cloned()
}

/// The cached owners that could adopt.
pub struct Owners<V>(Indexed<Document<V>, BySelector>);

impl<V: View + Selecting> Owners<V> {
    /// Indexes `informer`.
    pub fn new(informer: &Informer<Document<V>>) -> Self {
        Self(informer.index())
    }

    /// The owners in the namespace of `child` that select it.
    pub fn selecting(&self, child: &Meta) -> Vec<Arc<Document<V>>> {
        let view = self.0.view();
        slots_of(child)
            .flat_map(|slot| view.get(&slot))
            .filter(|owner| {
                owner.meta().key.namespace == child.key.namespace && owner.selector().matches(&child.labels)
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

/// A map function for [`Builder::watches`](kcm_runtime::Builder::watches) that wakes the owners which could adopt.
pub fn adopters<V: View + Selecting, C: Cached>(
    owners: &Informer<Document<V>>,
) -> impl Fn(&Change<C>) -> Vec<ObjectKey> + Send + use<V, C> {
    let owners = Owners::new(owners);
    move |change| owners.interested_in(change)
}
