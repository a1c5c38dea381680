//! Typed secondary indexes.

use std::any::Any;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use compact_str::CompactString;
use parking_lot::{RwLock, RwLockReadGuard};

use crate::Cached;
use crate::store::Store;

/// Files objects under values. The implementing type is the index's name, so controllers that ask for the same
/// type share one index.
pub trait Index<T>: 'static {
    /// What objects are filed under.
    type Value: Eq + Hash + Send + Sync;

    /// The values of one object, any number of them. Must depend on nothing but the object.
    fn values(object: &T) -> impl Iterator<Item = Self::Value>;
}

/// Files every object under its namespace.
pub struct ByNamespace;

impl<T: Cached> Index<T> for ByNamespace {
    type Value = CompactString;

    fn values(object: &T) -> impl Iterator<Item = CompactString> {
        std::iter::once(object.meta().key.namespace.clone())
    }
}

pub(crate) trait AnyIndex<T>: Any + Send + Sync {
    fn update(&mut self, old: Option<&Arc<T>>, new: Option<&Arc<T>>);
}

/// An index holds the very objects that the store does, so it can find one without reading its name.
struct ByAddress<T>(Arc<T>);

impl<T> Hash for ByAddress<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<T> PartialEq for ByAddress<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for ByAddress<T> {}

struct Table<T, I: Index<T>>(HashMap<I::Value, HashSet<ByAddress<T>>>);

impl<T: Cached, I: Index<T>> AnyIndex<T> for Table<T, I> {
    fn update(&mut self, old: Option<&Arc<T>>, new: Option<&Arc<T>>) {
        // The new state goes in first, so that a set which it stays in is not freed and made again.
        if let Some(new) = new {
            for value in I::values(new) {
                self.0.entry(value).or_default().insert(ByAddress(new.clone()));
            }
        }
        if let Some(old) = old.cloned().map(ByAddress) {
            for value in I::values(&old.0) {
                if let Entry::Occupied(mut filed) = self.0.entry(value) {
                    filed.get_mut().remove(&old);
                    if filed.get().is_empty() {
                        filed.remove();
                    }
                }
            }
        }
    }
}

fn table<T: Cached, I: Index<T>>(store: &Store<T>) -> Option<&Table<T, I>> {
    store.indexes.iter().find_map(|index| (&**index as &dyn Any).downcast_ref())
}

/// A store seen through one of its indexes.
pub struct Indexed<T, I> {
    store: Arc<RwLock<Store<T>>>,
    index: PhantomData<fn() -> I>,
}

/// One consistent state of an index. The store cannot change while this lives, so drop it soon, and never
/// read the same store another way meanwhile.
pub struct IndexView<'a, T, I> {
    store: RwLockReadGuard<'a, Store<T>>,
    index: PhantomData<fn() -> I>,
}

impl<T: Cached, I: Index<T>> Indexed<T, I> {
    pub(crate) fn attach(shared: &Arc<RwLock<Store<T>>>) -> Self {
        let is_missing = |store: &Store<T>| table::<T, I>(store).is_none();
        if is_missing(&shared.read()) {
            let mut store = shared.write();
            if is_missing(&store) {
                let mut table = Table::<T, I>(HashMap::new());
                store.iter().for_each(|object| table.update(None, Some(object)));
                store.indexes.push(Box::new(table));
            }
        }
        Self { store: shared.clone(), index: PhantomData }
    }

    /// The objects filed under `value`, in no particular order.
    pub fn get(&self, value: &I::Value) -> Vec<Arc<T>> {
        self.view().get(value).cloned().collect()
    }

    /// For several look-ups that must see the same state.
    pub fn view(&self) -> IndexView<'_, T, I> {
        IndexView { store: self.store.read(), index: PhantomData }
    }
}

impl<T, I> Clone for Indexed<T, I> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), index: PhantomData }
    }
}

impl<T: Cached, I: Index<T>> IndexView<'_, T, I> {
    /// The objects filed under `value`, in no particular order.
    pub fn get<'v>(&'v self, value: &I::Value) -> impl Iterator<Item = &'v Arc<T>> + use<'v, T, I> {
        self.filed(value).into_iter().flatten().map(|entry| &entry.0)
    }

    /// The number of objects filed under `value`.
    pub fn count(&self, value: &I::Value) -> usize {
        self.filed(value).map_or(0, HashSet::len)
    }

    fn filed(&self, value: &I::Value) -> Option<&HashSet<ByAddress<T>>> {
        table::<T, I>(&self.store)?.0.get(value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Meta, ObjectKey};

    /// Files an object under each bit of its generation.
    struct Bits;

    impl Index<Meta> for Bits {
        type Value = u32;

        fn values(object: &Meta) -> impl Iterator<Item = u32> {
            (0..4).filter(|bit| object.generation & (1 << bit) != 0)
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_index_added_at_any_time_equals_a_scan(
            steps in prop::collection::vec(("[a-d]", prop::option::of(0..16i64)), 1..40),
            attach_at: prop::sample::Index,
        ) {
            let store = Arc::new(RwLock::new(Store::new()));
            for (step, (name, generation)) in steps.iter().enumerate() {
                if step == attach_at.index(steps.len()) {
                    Indexed::<Meta, Bits>::attach(&store);
                }
                let key = ObjectKey::new("", name);
                match *generation {
                    Some(generation) => drop(store.write().put(Arc::new(Meta { key, generation, ..Meta::default() }))),
                    None => drop(store.write().remove(&key)),
                }
                // As in a relist.
                let unchanged = store.read().iter().next().cloned();
                prop_assert!(unchanged.and_then(|object| store.write().put(object)).is_none());
            }
            let indexed = Indexed::<Meta, Bits>::attach(&store);
            for bit in 0..4 {
                let found: HashSet<_> = indexed.get(&bit).iter().map(Arc::as_ptr).collect();
                let store = store.read();
                let scanned = store.iter().filter(|object| Bits::values(object).any(|value| value == bit));
                prop_assert_eq!(found, scanned.map(Arc::as_ptr).collect());
            }
            let store = store.read();
            prop_assert_eq!(store.indexes.len(), 1);
            prop_assert!(table::<Meta, Bits>(&store).unwrap().0.values().all(|filed| !filed.is_empty()));
        }
    }
}
