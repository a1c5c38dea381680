//! Finding the children of a set or an Instance, and the parent of a child.

use std::sync::Arc;

use kcm_client::Resource;
use kcm_informer::{Cached, Change, Factory, Index, Indexed, Informer, Meta, ObjectKey, Scope, Typed};

use super::model::keys;
use super::model::views::{Instance, InstanceSet};
use super::parent::Parent;

/// The kinds of parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Set,
    Instance,
}

impl Kind {
    pub fn resource(self) -> Resource {
        match self {
            Self::Set => InstanceSet::RESOURCE,
            Self::Instance => Instance::RESOURCE,
        }
    }

    pub fn finalizer(self) -> &'static str {
        match self {
            Self::Set => "instanceset.workloads.kubeblocks.io/finalizer",
            Self::Instance => "instance.workloads.kubeblocks.io/finalizer",
        }
    }

    /// What every child of the parent `name` is labelled with.
    pub fn base_labels(self, name: &str) -> Vec<(&'static str, &str)> {
        match self {
            Self::Set => vec![keys::MANAGED_BY, keys::MANAGED_BY_SET, (keys::SET_NAME, name)],
            Self::Instance => vec![keys::MANAGED_BY, (keys::INSTANCE_NAME, name)],
        }
    }

    /// The parent whose base labels `child` has.
    pub fn labelled_on(self, child: &Meta) -> Option<&str> {
        let name = child.labels.get(if self == Self::Set { keys::SET_NAME } else { keys::INSTANCE_NAME })?;
        self.base_labels(name)
            .iter()
            .all(|&(key, value)| child.labels.get(key) == Some(value))
            .then_some(name)
    }

    /// Labels only speak for a child that has no owner.
    pub fn parent_of(self, child: &Meta) -> Option<ObjectKey> {
        let name = match &*child.owners {
            [] => self.labelled_on(child)?,
            owners => &owners.iter().find(|owner| owner.is_to(&self.resource()))?.name,
        };
        Some(ObjectKey::new(&child.key.namespace, name))
    }

    /// Wakes the parent of a child, or of what would be one but for its owner, and that before the change.
    pub fn parents_in<C: Cached>(self, change: &Change<C>) -> Vec<ObjectKey> {
        let parents = |child: &Meta| {
            [
                self.parent_of(child),
                self.labelled_on(child).map(|name| ObjectKey::new(&child.key.namespace, name)),
            ]
        };
        let states = change.states();
        let mut keys = Vec::from_iter(states.flat_map(|child| parents(child.meta())).flatten());
        keys.dedup();
        keys
    }
}

pub struct ByParent;

impl<C: Cached> Index<C> for ByParent {
    type Value = (Kind, ObjectKey);

    fn values(child: &C) -> impl Iterator<Item = Self::Value> {
        [Kind::Set, Kind::Instance].into_iter().filter_map(|kind| Some((kind, kind.parent_of(child.meta())?)))
    }
}

/// The objects of one resource, by parent.
pub struct Children<C> {
    pub informer: Informer<C>,
    by_parent: Indexed<C, ByParent>,
}

impl<C: Cached> Children<C> {
    pub fn new(informer: Informer<C>) -> Self {
        Self { by_parent: informer.index(), informer }
    }

    /// On a watch of only the objects that KubeBlocks manages.
    pub fn managed(factory: &Factory, resource: Resource) -> anyhow::Result<Self> {
        Ok(Self::new(factory.scoped(resource, Scope { labels: keys::MANAGED, ..Scope::default() })?))
    }

    /// In order of name.
    pub fn of(&self, parent: &Parent<'_>) -> Vec<Arc<C>> {
        self.under(parent.kind, &parent.meta.key)
    }

    pub fn under(&self, kind: Kind, parent: &ObjectKey) -> Vec<Arc<C>> {
        let mut children = self.by_parent.get(&(kind, parent.clone()));
        children.sort_by(|a, b| a.meta().key.cmp(&b.meta().key));
        children
    }
}
