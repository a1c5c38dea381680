//! What a Deployment notes on its ReplicaSets.

use std::collections::BTreeMap;
use std::str::FromStr;

use kcm_common::history::extended_history;
use kcm_common::rollout::Bounds;
use kcm_model::LAST_APPLIED;
use kcm_model::ReplicaSet;

use super::family::Family;

pub(super) const REVISION: &str = "deployment.kubernetes.io/revision";
pub(super) const DESIRED_REPLICAS: &str = "deployment.kubernetes.io/desired-replicas";
pub(super) const MAX_REPLICAS: &str = "deployment.kubernetes.io/max-replicas";
pub(super) const ROLLBACK_TO: &str = "deprecated.deployment.rollback.to";
/// The digest of the template that a set was made from. Only set where something is known to edit templates.
pub(super) const MADE_FROM: &str = "kcm/made-from.v1";
const REVISION_HISTORY: &str = "deployment.kubernetes.io/revision-history";

pub(super) type Annotations = BTreeMap<String, String>;

/// Whether an annotation passes between a Deployment and its sets.
pub(super) fn is_shared(key: &str) -> bool {
    ![REVISION, REVISION_HISTORY, DESIRED_REPLICAS, MAX_REPLICAS, ROLLBACK_TO, MADE_FROM, LAST_APPLIED]
        .contains(&key)
}

pub(super) fn number<N: FromStr>(set: &ReplicaSet, key: &str) -> Option<N> {
    set.annotations.get(key)?.parse().ok()
}

/// Whether the set's template is known not to be what we sent.
pub(super) fn was_edited(set: &ReplicaSet) -> bool {
    set.annotations.get(MADE_FROM).is_some_and(|sent| sent != set.template_digest.to_string())
}

/// What goes with a resize.
pub(super) fn of_size(bounds: Bounds) -> Annotations {
    [(DESIRED_REPLICAS, bounds.replicas), (MAX_REPLICAS, bounds.most)]
        .map(|(key, count)| (key.to_owned(), count.to_string()))
        .into()
}

/// What the new set should have, whether or not it exists.
pub(super) fn of_new_set(family: &Family<'_>) -> Annotations {
    let shared = family.deployment.metadata.annotations.iter().filter(|(key, _)| is_shared(key));
    let mut annotations: Annotations =
        shared.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let revision = family.revision();
    annotations.insert(REVISION.to_owned(), revision.to_string());
    if let Some(set) = &family.new
        && let Some(former) = number::<i64>(set, REVISION).filter(|&former| former < revision)
    {
        let history = set.annotations.get(REVISION_HISTORY).unwrap_or_default();
        annotations.insert(REVISION_HISTORY.to_owned(), extended_history(history, former));
    }
    annotations
}
