//! The status that an owner's pods add up to.

use std::sync::Arc;

use jiff::Timestamp;
use kcm_model::{Condition, Pod, ReplicaOwner, ReplicaStatus};

use crate::pods::Failure;

/// The type of the condition that is True while pods cannot be created or deleted.
pub const REPLICA_FAILURE: &str = "ReplicaFailure";

pub(super) fn calculate(
    owner: &ReplicaOwner,
    generation: i64,
    pods: &[Arc<Pod>],
    failure: Option<&Failure>,
    now: Timestamp,
) -> ReplicaStatus {
    let mut conditions = owner.status.conditions.clone();
    match failure {
        None => conditions.remove(REPLICA_FAILURE),
        Some(Failure { reason, message }) if conditions.get(REPLICA_FAILURE).is_none() => {
            conditions.set(Condition::new(REPLICA_FAILURE, "True", reason, message, now));
        }
        Some(_) => {}
    }
    ReplicaStatus {
        replicas: pods.len(),
        fully_labeled_replicas: pods
            .iter()
            .filter(|pod| pod.meta.labels.includes(&owner.template_labels))
            .count(),
        ready_replicas: pods.iter().filter(|pod| pod.ready).count(),
        available_replicas: pods.iter().filter(|pod| pod.is_available(owner.min_ready_seconds, now)).count(),
        observed_generation: generation,
        conditions,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::pods::next_available_in;

    const fn at(second: i64) -> Timestamp {
        Timestamp::constant(second, 0)
    }

    #[test]
    fn pods_become_available_after_min_ready_seconds() {
        let cases = [
            (10, &[Some(0), Some(4)][..], 4, 0, Some(6)),
            (10, &[Some(0), Some(4)], 10, 1, Some(4)),
            (10, &[Some(0), Some(4)], 14, 2, None),
            (10, &[None], 99, 0, Some(10)),
            (10, &[Some(50)], 0, 0, Some(60)),
            (0, &[None, Some(50)], 0, 2, None),
        ];
        for (min_ready_seconds, ready_since, now, available, next) in cases {
            let owner = ReplicaOwner { min_ready_seconds, ..ReplicaOwner::default() };
            let ready =
                |since: &Option<i64>| Pod { ready: true, ready_since: since.map(at), ..Pod::default() };
            let pods: Vec<_> = ready_since.iter().map(ready).chain([Pod::default()]).map(Arc::new).collect();
            let status = calculate(&owner, 1, &pods, None, at(now));
            assert_eq!((status.ready_replicas, status.available_replicas), (ready_since.len(), available));
            assert_eq!(next_available_in(&pods, min_ready_seconds, at(now)), next.map(Duration::from_secs));
        }
    }

    #[test]
    fn a_failure_is_reported_once_and_cleared_by_any_sync_without_one() {
        let mut owner = ReplicaOwner::default();
        let failure = |reason, message: &str| Failure { reason, message: message.to_owned() };
        owner.status = calculate(&owner, 1, &[], Some(&failure("FailedCreate", "x")), at(1));
        assert_eq!(
            owner.status.conditions.0,
            [Condition::new(REPLICA_FAILURE, "True", "FailedCreate", "x", at(1))]
        );
        assert_eq!(calculate(&owner, 1, &[], Some(&failure("FailedDelete", "y")), at(2)), owner.status);
        assert!(calculate(&owner, 1, &[], None, at(3)).conditions.0.is_empty());
    }
}
