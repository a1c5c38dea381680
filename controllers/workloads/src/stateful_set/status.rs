//! The status that a set's pods add up to.

use std::collections::HashSet;

use jiff::Timestamp;
use kcm_informer::{Cached, Uid};
use kcm_model::stateful_set::{Status, Strategy};
use kcm_model::{Pod, StatefulSet};

use super::identity::{Roster, revision_of};

/// Fills in the counts for the revisions that `status` names, and makes a finished update the current revision.
pub(super) fn count(
    set: &StatefulSet,
    roster: &Roster<'_>,
    deleted: &HashSet<Uid>,
    status: &mut Status,
    now: Timestamp,
) {
    let count =
        |is_counted: &dyn Fn(&Pod) -> bool| roster.values().filter(|pod| is_counted(pod)).count() as u32;
    // Without a partition, this count decides which revision the successor of a pod just deleted gets.
    let stays = |pod: &Pod| !pod.meta.is_terminating() && !deleted.contains(&pod.meta.uid);
    let at = |revision: &str| count(&|pod| stays(pod) && revision_of(pod) == revision);
    status.observed_generation = set.meta().generation;
    status.replicas = count(&|_| true);
    status.ready_replicas = count(&Pod::is_serving);
    status.available_replicas =
        count(&|pod| pod.is_serving() && pod.is_available(set.spec.min_ready_seconds, now));
    status.updated_replicas = at(&status.update_revision);
    let is_updated =
        [status.replicas, status.ready_replicas, status.updated_replicas] == [set.spec.replicas; 3];
    if is_updated && matches!(set.spec.update_strategy, Strategy::RollingUpdate { .. }) {
        status.current_revision = status.update_revision.clone();
    }
    status.current_replicas = at(&status.current_revision);
}
