//! The metadata that every cached object keeps.

mod labels;
mod version;
pub mod wire;

use std::fmt;
use std::sync::Arc;

use compact_str::CompactString;
use jiff::Timestamp;
use kcm_client::Resource;
pub use labels::Labels;
use serde::Deserialize;
pub use version::Version;

/// Tells apart objects that have had the same name.
pub type Uid = Arc<str>;

/// An object's place in a store. Cluster-scoped objects have an empty namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectKey {
    /// `metadata.namespace`
    pub namespace: CompactString,
    /// `metadata.name`
    pub name: CompactString,
}

impl ObjectKey {
    /// The key of `name` in `namespace`.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{separator}{}", self.namespace, self.name)
    }
}

/// An object's metadata without annotations and managed fields. On its own it is the *metadata only* form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    /// Namespace and name.
    pub key: ObjectKey,
    /// `metadata.uid`
    pub uid: Uid,
    /// `metadata.resourceVersion`
    pub version: Version,
    /// `metadata.generation`
    pub generation: i64,
    /// `metadata.creationTimestamp`
    pub created: Option<Timestamp>,
    /// Set once the object is being deleted.
    pub deletion: Option<Deletion>,
    /// `metadata.labels`
    pub labels: Labels,
    /// `metadata.ownerReferences`
    pub owners: Arc<[OwnerReference]>,
    /// `metadata.finalizers`
    pub finalizers: Arc<[CompactString]>,
}

/// A deletion under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deletion {
    /// `metadata.deletionTimestamp`
    pub at: Timestamp,
    /// `metadata.deletionGracePeriodSeconds`
    pub grace_seconds: i64,
}

/// One entry of `metadata.ownerReferences`.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize, prost::Message)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    /// The owner's kind.
    #[prost(string, tag = "1")]
    pub kind: String,
    /// The owner's name.
    #[prost(string, tag = "3")]
    pub name: String,
    /// The owner's UID.
    #[prost(string, tag = "4")]
    pub uid: String,
    /// The owner's group and version.
    #[prost(string, tag = "5")]
    pub api_version: String,
    /// Whether this owner manages the object.
    #[prost(bool, tag = "6")]
    pub controller: bool,
    /// Whether a foreground deletion of the owner waits for the object.
    #[prost(bool, tag = "7")]
    pub block_owner_deletion: bool,
}

impl OwnerReference {
    /// Whether the owner is of this resource's group and kind, at whichever version.
    pub fn is_to(&self, resource: &Resource) -> bool {
        self.kind == resource.kind && Resource::group_of(&self.api_version) == resource.group()
    }
}

impl Meta {
    /// The owner that manages this object. An object with none is an *orphan*.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owners.iter().find(|owner| owner.controller)
    }

    /// Whether `owner` manages this object.
    pub fn is_controlled_by(&self, owner: &Meta) -> bool {
        self.controller().is_some_and(|controller| *controller.uid == *owner.uid)
    }

    /// Orders objects by creation, and then by name.
    pub fn seniority(&self) -> (Option<Timestamp>, &str) {
        (self.created, &self.key.name)
    }

    /// Whether `finalizer` is among the object's.
    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|own| own == finalizer)
    }

    /// Whether the object has a deletion timestamp.
    pub fn is_terminating(&self) -> bool {
        self.deletion.is_some()
    }
}
