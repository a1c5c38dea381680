//! How large each ReplicaSet should be next.

use std::cmp::Reverse;

use kcm_common::rollout::Size;
use kcm_informer::Cached;
use kcm_model::ReplicaSet;
use kcm_model::deployment::Strategy;

use super::annotations::{DESIRED_REPLICAS, MAX_REPLICAS, number};
use super::family::Family;

/// What kind of work a sync does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// The Deployment is being deleted, and only its status is kept up.
    Ending,
    /// It follows its replica count but not its template.
    Paused,
    /// Its replica count has changed, which comes before any rollout.
    Scaling,
    Rolling,
}

type Resizes<'a> = Vec<(&'a ReplicaSet, u32)>;

pub(super) struct Sizing<'a> {
    pub phase: Phase,
    /// These also get the size annotations, even where the size stays.
    resizes: Resizes<'a>,
    /// The size of a new set to create.
    pub create: Option<u32>,
}

impl Sizing<'_> {
    pub fn size_of(&self, set: &ReplicaSet) -> Option<u32> {
        self.resizes.iter().find(|(resized, _)| std::ptr::eq(*resized, set)).map(|&(_, size)| size)
    }
}

pub(super) fn plan<'a>(family: &'a Family<'_>, has_running_pods: impl Fn(&ReplicaSet) -> bool) -> Sizing<'a> {
    let (deployment, replicas) = (family.deployment, family.bounds.replicas);
    let only = |phase, resizes| Sizing { phase, resizes, create: None };
    if deployment.meta().is_terminating() {
        return only(Phase::Ending, Vec::new());
    }
    if deployment.spec.paused {
        return only(Phase::Paused, follow_replica_count(family));
    }
    let is_outdated = |set: &&ReplicaSet| {
        set.replicas > 0 && number(set, DESIRED_REPLICAS).is_some_and(|was: u32| was != replicas)
    };
    if let Some(outdated) = family.all().find(is_outdated) {
        let resizes = follow_replica_count(family);
        // A set that happens to have the right size still needs its note changed, or no rollout would ever follow.
        return only(
            Phase::Scaling,
            if resizes.is_empty() { vec![(outdated, outdated.replicas)] } else { resizes },
        );
    }
    let (new_size, old_sizes) = match deployment.spec.strategy {
        Strategy::RollingUpdate { .. } => roll(family),
        Strategy::Recreate => {
            let is_clear = family.old.iter().all(|set| set.replicas == 0 && !has_running_pods(set));
            (is_clear.then_some(replicas), vec![0; family.old.len()])
        }
    };
    let sizes = family.old.iter().zip(old_sizes).chain(family.new.iter().zip(new_size));
    let resizes = changes(sizes.map(|(set, size)| (&**set, size)));
    Sizing { phase: Phase::Rolling, resizes, create: new_size.filter(|_| family.new.is_none()) }
}

fn changes<'a>(sizes: impl IntoIterator<Item = (&'a ReplicaSet, u32)>) -> Resizes<'a> {
    sizes.into_iter().filter(|&(set, size)| set.replicas != size).collect()
}

fn size(set: &ReplicaSet) -> Size {
    Size { wanted: set.replicas, available: set.status.available_replicas.try_into().unwrap_or(u32::MAX) }
}

/// Resizes either the new set or the old ones, never both on one reading.
fn roll(family: &Family<'_>) -> (Option<u32>, Vec<u32>) {
    let (new, old) =
        (family.new.as_deref().map(size), Vec::from_iter(family.old.iter().map(|set| size(set))));
    let new_size = family.bounds.size_of_new(new.unwrap_or_default(), &old);
    match new.filter(|new| new.wanted == new_size) {
        Some(new) => (None, family.bounds.sizes_of_old(new, &old)),
        None => (Some(new_size), Vec::new()),
    }
}

fn follow_replica_count<'a>(family: &'a Family<'_>) -> Resizes<'a> {
    let (bounds, mut active) = (family.bounds, Vec::from_iter(family.all().filter(|set| set.replicas > 0)));
    let new = family.new.as_deref().map(|new| (size(new), number(new, DESIRED_REPLICAS)));
    if let Some(sizes) = bounds.follow(new, &Vec::from_iter(family.old.iter().map(|set| size(set)))) {
        return changes(family.all().zip(sizes));
    }
    if matches!(family.deployment.spec.strategy, Strategy::Recreate) {
        return Vec::new();
    }
    // The largest first. Among equals, growth favours the newer and shrinking hits the older.
    active.sort_by_key(|set| set.meta().seniority());
    if bounds.shortfall(active.iter().map(|set| set.replicas)) > 0 {
        active.reverse();
    }
    active.sort_by_key(|set| Reverse(set.replicas));
    let reported = family.deployment.status.replicas.try_into().unwrap_or_default();
    let former_most = |set| number(set, MAX_REPLICAS).filter(|&most| most > 0).unwrap_or(reported);
    let sizes = bounds.spread(&Vec::from_iter(active.iter().map(|&set| (set.replicas, former_most(set)))));
    active.into_iter().zip(sizes).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::testing::document;

    /// Sets are `(image, replicas, available)`, oldest first, last sized for 10 replicas and 13 at most.
    fn planned(changes: Value, sets: &[(&str, u32, u32)]) -> (Phase, Vec<u32>, Option<u32>) {
        let spec = |image, replicas| json!({"replicas": replicas, "selector": {}, "template": {"spec": {"image": image}}});
        let mut base = json!({"metadata": {"name": "d"}, "spec": spec("new", 10)});
        base["spec"]["strategy"] =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 3, "maxUnavailable": 2}});
        let deployment = document(base, json!({"spec": changes}));
        let set = |(age, &(image, replicas, available))| {
            let metadata = json!({"name": format!("s{age}"), "annotations": {DESIRED_REPLICAS: "10", MAX_REPLICAS: "13"}});
            let status = json!({"replicas": available, "availableReplicas": available});
            Arc::new(document(
                json!({"metadata": metadata, "spec": spec(image, replicas), "status": status}),
                json!({}),
            ))
        };
        let sets: Vec<Arc<ReplicaSet>> = sets.iter().enumerate().map(set).collect();
        let family = Family::new(&deployment, sets.clone()).unwrap();
        let sizing = plan(&family, |set| set.status.replicas > 0);
        (
            sizing.phase,
            sets.iter().map(|set| sizing.size_of(set).unwrap_or(set.replicas)).collect(),
            sizing.create,
        )
    }

    #[test]
    fn each_state_has_its_next_step() {
        use Phase::{Paused, Rolling, Scaling};
        let (midway, recreate) =
            ([("old", 8, 8), ("new", 5, 0)], || json!({"strategy": {"type": "Recreate"}}));
        let cases: [(_, &[_], _); 13] = [
            (json!({}), &[], (Rolling, vec![], Some(10))),
            (json!({}), &[("old", 10, 10)], (Rolling, vec![10], Some(3))),
            (json!({}), &[("old", 10, 10), ("new", 3, 0)], (Rolling, vec![8, 3], None)),
            (json!({}), &[("old", 8, 8), ("new", 3, 3)], (Rolling, vec![8, 5], None)),
            (json!({}), &midway, (Rolling, vec![8, 5], None)),
            (json!({"replicas": 15}), &midway, (Scaling, vec![11, 7], None)),
            (json!({"replicas": 10, "paused": true}), &[("old", 10, 10)], (Paused, vec![10], None)),
            (
                json!({"replicas": 4, "paused": true}),
                &[("old", 0, 0), ("older", 0, 0)],
                (Paused, vec![0, 4], None),
            ),
            (json!({"paused": true}), &[("old", 2, 2), ("new", 10, 10)], (Paused, vec![0, 10], None)),
            (json!({"replicas": 8}), &[("old", 8, 8)], (Scaling, vec![8], None)),
            (recreate(), &[("old", 10, 10)], (Rolling, vec![0], None)),
            (recreate(), &[("old", 0, 1), ("new", 0, 0)], (Rolling, vec![0, 0], None)),
            (recreate(), &[("old", 0, 0)], (Rolling, vec![0], Some(10))),
        ];
        for (changes, sets, expected) in cases {
            assert_eq!(planned(changes.clone(), sets), expected, "{changes} {sets:?}");
        }
    }
}
