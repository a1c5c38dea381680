//! The ownership graph. It has no storage of its own: edges are an index on each shared store.

use std::collections::HashSet;
use std::sync::Arc;

use kcm_informer::{Kind, Kinds, Meta, MetaRef, ObjectKey};

use super::keys::Key;

/// A cached object of any kind.
#[derive(Clone)]
pub(super) struct Node {
    pub kind: Arc<Kind>,
    pub meta: MetaRef,
}

/// What a deletion leaves to the collector, by way of a finalizer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Orphan,
    Foreground,
}

impl Ending {
    pub fn finalizer(self) -> &'static str {
        match self {
            Self::Orphan => "orphan",
            Self::Foreground => "foregroundDeletion",
        }
    }

    /// The ending that an object's finalizers ask for, whether or not it is being deleted.
    pub fn asked_by(meta: &Meta) -> Option<Self> {
        [Self::Orphan, Self::Foreground].into_iter().find(|ending| meta.has_finalizer(ending.finalizer()))
    }
}

/// The ending that is under way.
pub(super) fn ending(meta: &Meta) -> Option<Ending> {
    Ending::asked_by(meta).filter(|_| meta.is_terminating())
}

/// Whether the object waits for its dependents to be deleted.
pub(super) fn is_waiting(meta: &Meta) -> bool {
    ending(meta) == Some(Ending::Foreground)
}

impl Node {
    pub fn cached(kind: &Arc<Kind>, key: &ObjectKey) -> Option<Self> {
        Some(Self { meta: kind.cache.meta(key)?, kind: kind.clone() })
    }

    pub fn key(&self) -> Key {
        Key::Object { kind: self.kind.api.name.clone(), key: self.meta.key.clone() }
    }
}

/// The cached object that dependents in `namespace` mean by these parts of a reference.
pub(super) fn owner(
    kinds: &Kinds,
    namespace: &str,
    [api_version, kind, name, uid]: [&str; 4],
) -> Option<Node> {
    let kind = kinds.of(api_version, kind)?;
    let key = ObjectKey::new(if kind.api.namespaced { namespace } else { "" }, name);
    Node::cached(kind, &key).filter(|owner| *owner.meta.uid == *uid)
}

/// The cached objects that name `uid` as an owner and that `filter` passes.
pub(super) fn dependents(kinds: &Kinds, uid: &str, filter: impl Fn(&Meta) -> bool) -> Vec<Node> {
    let of_kind = |kind: &Arc<Kind>| {
        let (found, kind) = (kind.cache.dependents(uid, &filter, usize::MAX), kind.clone());
        found.into_iter().map(move |meta| Node { kind: kind.clone(), meta })
    };
    kinds.iter().flat_map(of_kind).collect()
}

pub(super) fn has_dependent(kinds: &Kinds, uid: &str, filter: impl Fn(&Meta) -> bool) -> bool {
    kinds.iter().any(|kind| !kind.cache.dependents(uid, &filter, 1).is_empty())
}

/// Whether a waiting owner must go on waiting.
pub(super) fn is_blocked(kinds: &Kinds, owner: &MetaRef) -> bool {
    !is_free_or_deadlocked(owner, |owner| {
        let blocks = |dependent: &Meta| {
            (owner.key.namespace.is_empty() || owner.key.namespace == dependent.key.namespace)
                && dependent
                    .owners
                    .iter()
                    .any(|reference| *reference.uid == *owner.uid && reference.block_owner_deletion)
        };
        let is_held =
            has_dependent(kinds, &owner.uid, |dependent| blocks(dependent) && !is_waiting(dependent));
        (!is_held).then(|| dependents(kinds, &owner.uid, blocks).into_iter().map(|node| node.meta).collect())
    })
}

/// `waiting_blockers` gives what blocks an object, or `None` if some of that is not itself waiting.
///
/// A deadlock is a cycle through `start` in which everything waits, and below which nothing can finish first.
fn is_free_or_deadlocked(
    start: &MetaRef,
    waiting_blockers: impl Fn(&MetaRef) -> Option<Vec<MetaRef>>,
) -> bool {
    let (mut reached, mut to_visit) = (HashSet::new(), vec![start.clone()]);
    while let Some(object) = to_visit.pop() {
        match waiting_blockers(&object) {
            Some(blockers) if blockers.is_empty() => return object.uid == start.uid,
            Some(blockers) => {
                to_visit.extend(blockers.into_iter().filter(|blocker| reached.insert(blocker.uid.clone())))
            }
            None => return false,
        }
    }
    reached.contains(&start.uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiting_owner_finishes_when_nothing_blocks_it_or_only_a_cycle_does() {
        // `ab` means that b blocks a. Only capitals are not waiting themselves.
        for (edges, finishes) in [
            ("", true),
            ("aB", false),
            ("ab", false),
            ("aa", true),
            ("ab bc ca", true),
            ("ab ba bC", false),
            ("ab ba bc", false),
            ("ab bc cb", false),
        ] {
            let node = |uid: &str| MetaRef::from(Arc::new(Meta { uid: uid.into(), ..Meta::default() }));
            let blockers = |owner: &MetaRef| {
                let blockers = edges.split(' ').filter_map(|edge| edge.strip_prefix(&*owner.uid));
                blockers.map(|uid| (uid == uid.to_lowercase()).then(|| node(uid))).collect()
            };
            assert_eq!(is_free_or_deadlocked(&node("a"), blockers), finishes, "{edges}");
        }
    }
}
