//! Amounts by resource name.

use std::sync::{Arc, LazyLock};

use compact_str::CompactString;
use kcm_informer::Pool;

use crate::Quantity;

static POOL: LazyLock<Pool<Entry>> = LazyLock::new(Pool::default);

/// A short immutable list of amounts, shared between the objects that have equal ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceList(Arc<[Entry]>);

#[derive(Debug)]
struct Entry(CompactString, Quantity);

/// By spelling, so that sharing does not turn one pod's `1Ki` into another's `1024`.
impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.spelling() == other.1.spelling()
    }
}

impl Eq for Entry {}

impl std::hash::Hash for Entry {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.0, self.1).hash(state);
    }
}

impl ResourceList {
    /// The amount of a resource; zero if it is not listed.
    pub fn get(&self, name: &str) -> Quantity {
        self.find(name).unwrap_or_default()
    }

    /// The amount of a resource, if it is listed.
    pub fn find(&self, name: &str) -> Option<Quantity> {
        self.0.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }
}

impl<N: Into<CompactString>> FromIterator<(N, Quantity)> for ResourceList {
    fn from_iter<I: IntoIterator<Item = (N, Quantity)>>(amounts: I) -> Self {
        Self(POOL.share(amounts.into_iter().map(|(name, amount)| Entry(name.into(), amount)).collect()))
    }
}
