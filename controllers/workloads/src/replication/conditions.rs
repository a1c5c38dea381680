//! Helpers for the conditions of a ReplicationController, under the names that users of upstream's package know.

use kcm_model::{Condition, ReplicaStatus};

/// A condition whose `lastTransitionTime` is now.
pub fn new_replication_controller_condition(
    r#type: &str,
    status: &str,
    reason: &str,
    message: &str,
) -> Condition {
    Condition::new(r#type, status, reason, message, jiff::Timestamp::now())
}

/// A copy of the first condition of a type.
pub fn get_condition(status: &ReplicaStatus, r#type: &str) -> Option<Condition> {
    status.conditions.get(r#type).cloned()
}

/// Replaces the conditions of this type and puts the new one last. Does nothing if status and reason already
/// match, whatever the message.
pub fn set_condition(status: &mut ReplicaStatus, condition: Condition) {
    status.conditions.set(condition);
}

/// Drops all conditions of a type, keeping the order of the rest.
pub fn remove_condition(status: &mut ReplicaStatus, r#type: &str) {
    status.conditions.remove(r#type);
}

#[cfg(test)]
mod tests {
    use kcm_common::replicas::REPLICA_FAILURE;

    use super::*;

    #[test]
    fn only_a_new_status_or_reason_replaces_a_condition() {
        let failure =
            |reason, message| new_replication_controller_condition(REPLICA_FAILURE, "True", reason, message);
        let other = new_replication_controller_condition("Other", "True", "", "");
        let mut status = ReplicaStatus::default();
        for condition in [failure("FailedCreate", "x"), other.clone(), failure("FailedCreate", "y")] {
            set_condition(&mut status, condition);
        }
        assert_eq!(get_condition(&status, REPLICA_FAILURE).unwrap().message, "x");

        let replacement = failure("FailedDelete", "z");
        set_condition(&mut status, replacement.clone());
        assert_eq!(status.conditions.0, [other.clone(), replacement.clone()]);

        status.conditions.0.insert(0, replacement);
        remove_condition(&mut status, REPLICA_FAILURE);
        assert_eq!(status.conditions.0, [other]);
    }
}
