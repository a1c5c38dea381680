//! The collector's pieces of work.

use std::fmt;
use std::sync::{Arc, LazyLock};

use kcm_informer::{Meta, ObjectKey, OwnerReference};
use kcm_runtime::WorkKey;

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Key {
    /// Delete this object if its owners are gone, or see its own deletion through.
    Object { kind: Arc<str>, key: ObjectKey },
    /// Find out about an owner that the caches do not show as alive, once for all its dependents.
    Owner(Arc<Owner>),
    /// Count a failure to follow the server.
    Health,
}

/// An owner as the dependents in one namespace name it. One UID can be named in several ways, some of them wrong.
#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Owner {
    /// The owner's name, in the dependents' namespace.
    pub key: ObjectKey,
    pub api_version: String,
    pub kind: String,
    pub uid: String,
}

impl Owner {
    pub fn of(dependent: &Meta, reference: &OwnerReference) -> Arc<Self> {
        let OwnerReference { api_version, kind, name, uid, .. } = reference.clone();
        Arc::new(Self { key: ObjectKey::new(&dependent.key.namespace, &name), api_version, kind, uid })
    }

    pub fn is_named_by(&self, dependent: &Meta) -> bool {
        let is_this = |reference: &OwnerReference| {
            (&reference.uid, &reference.api_version, &reference.kind)
                == (&self.uid, &self.api_version, &self.kind)
                && reference.name == self.key.name
        };
        dependent.key.namespace == self.key.namespace && dependent.owners.iter().any(is_this)
    }
}

/// As upstream's Events have it.
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key: ObjectKey { namespace, name }, api_version, kind, uid } = self;
        write!(f, "[{api_version}/{kind}, namespace: {namespace}, name: {name}, uid: {uid}]")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object { kind, key } => write!(f, "{kind} {key}"),
            Self::Owner(owner) => write!(f, "owner {owner}"),
            Self::Health => f.write_str("all kinds"),
        }
    }
}

impl WorkKey for Key {
    fn object(&self) -> &ObjectKey {
        static NONE: LazyLock<ObjectKey> = LazyLock::new(ObjectKey::default);
        match self {
            Self::Object { key, .. } => key,
            Self::Owner(owner) => &owner.key,
            Self::Health => &NONE,
        }
    }
}
