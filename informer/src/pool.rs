//! Lets equal values share one allocation.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;

const FEWEST_USES_BETWEEN_SWEEPS: usize = 256;

/// A set of shared slices that frees those nobody else holds.
pub struct Pool<T>(Mutex<Entries<T>>);

struct Entries<T> {
    shared: HashSet<Arc<[T]>>,
    uses_until_sweep: usize,
}

impl<T: Eq + Hash> Pool<T> {
    /// A shared copy of `items`.
    pub fn share(&self, items: Vec<T>) -> Arc<[T]> {
        if items.is_empty() {
            return Arc::default();
        }
        let mut entries = self.0.lock();
        if entries.uses_until_sweep == 0 {
            entries.shared.retain(|shared| Arc::strong_count(shared) > 1);
            // A sweep costs as much as the pool is large, so this keeps the cost of one use constant.
            entries.uses_until_sweep = (entries.shared.len() / 4).max(FEWEST_USES_BETWEEN_SWEEPS);
            let room = entries.shared.len() * 2;
            entries.shared.shrink_to(room);
        }
        entries.uses_until_sweep -= 1;
        if let Some(shared) = entries.shared.get(items.as_slice()) {
            return shared.clone();
        }
        let shared = Arc::<[T]>::from(items);
        entries.shared.insert(shared.clone());
        shared
    }
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Mutex::new(Entries { shared: HashSet::new(), uses_until_sweep: 0 }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_in_use_are_shared_and_the_rest_are_freed() {
        let pool = Pool::default();
        let kept = pool.share(vec![-1]);
        (0..10_000).for_each(|value| drop(pool.share(vec![value])));
        assert!(Arc::ptr_eq(&kept, &pool.share(vec![-1])));
        assert!(pool.0.lock().shared.len() <= FEWEST_USES_BETWEEN_SWEEPS + 1);
    }
}
