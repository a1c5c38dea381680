//! Ready-made filters for [`Builder::only_on`](crate::Builder::only_on) and its kin.

use kcm_informer::{Cached, Change};

/// Passes every change.
pub fn always<T>(_change: &Change<T>) -> bool {
    true
}

/// Drops updates that leave the spec alone, such as the controller's own status writes.
pub fn generation_changed<T: Cached>(change: &Change<T>) -> bool {
    let new = change.object().meta();
    change
        .previous()
        .map(|old| old.meta())
        .is_none_or(|old| old.generation != new.generation || old.uid != new.uid)
}
