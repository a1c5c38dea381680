//! A MachineDeployment's sets, and what each should be next.

use std::collections::BTreeMap;

use kcm_common::history::{extended_history, revision_of_new, surplus_history};
use kcm_common::rollout::{Bounds, Size};
use kcm_informer::{Labels, Meta};
use serde_json::{Value, json};

use super::views::{DeploymentSpec, SetSpec, Status};

pub(super) const REVISION: &str = "machinedeployment.clusters.k8s.io/revision";
const HISTORY: &str = "machinedeployment.clusters.k8s.io/revision-history";
const DESIRED_REPLICAS: &str = "machinedeployment.clusters.k8s.io/desired-replicas";
const MAX_REPLICAS: &str = "machinedeployment.clusters.k8s.io/max-replicas";

type Annotations<'a> = BTreeMap<&'a str, String>;

#[derive(Clone, Copy)]
pub(super) struct Set<'a> {
    pub meta: &'a Meta,
    pub annotations: &'a Labels,
    pub spec: &'a SetSpec,
    pub status: Status,
}

impl Set<'_> {
    fn number<N: std::str::FromStr>(&self, key: &str) -> Option<N> {
        self.annotations.get(key)?.parse().ok()
    }

    fn size(&self) -> Size {
        Size { wanted: self.spec.replicas, available: self.status.available_replicas }
    }
}

pub(super) struct Family<'a> {
    spec: &'a DeploymentSpec,
    annotations: &'a Labels,
    /// The set of the present template.
    pub new: Option<Set<'a>>,
    /// The others, oldest first.
    old: Vec<Set<'a>>,
}

impl<'a> Family<'a> {
    pub fn new(spec: &'a DeploymentSpec, annotations: &'a Labels, mut old: Vec<Set<'a>>) -> Self {
        old.sort_by_key(|set| set.meta.seniority());
        let position = old.iter().position(|set| set.spec.template.digest == spec.template.digest);
        Self { spec, annotations, new: position.map(|position| old.remove(position)), old }
    }

    fn all(&self) -> impl Iterator<Item = &Set<'a>> {
        self.old.iter().chain(&self.new)
    }

    fn old_sizes(&self) -> Vec<Size> {
        self.old.iter().map(Set::size).collect()
    }

    pub fn revision(&self) -> i64 {
        let old = self.old.iter().map(|set| set.number(REVISION).unwrap_or(0));
        revision_of_new(self.new.and_then(|set| set.number(REVISION)), old)
    }

    /// The size and annotations with which to create the new set.
    pub fn first_state(&self) -> (u32, Annotations<'a>) {
        let mut annotations = self.annotations_of_new();
        annotations.extend(annotations_of_size(self.spec.bounds));
        (self.spec.bounds.size_of_new(Size::default(), &self.old_sizes()), annotations)
    }

    fn annotations_of_new(&self) -> Annotations<'a> {
        let is_shared = |(key, value): &(&str, &str)| {
            !value.is_empty() && ![REVISION, HISTORY, DESIRED_REPLICAS, MAX_REPLICAS].contains(key)
        };
        let shared = self.annotations.iter().filter(is_shared).map(|(key, value)| (key, value.to_owned()));
        let (mut annotations, revision) = (Annotations::from_iter(shared), self.revision());
        annotations.insert(REVISION, revision.to_string());
        if let Some(set) = &self.new
            && let Some(former) = set.number(REVISION).filter(|&former| former < revision)
        {
            annotations
                .insert(HISTORY, extended_history(set.annotations.get(HISTORY).unwrap_or_default(), former));
        }
        annotations
    }

    /// A merge patch for each set that needs one, the new set first. `reported` is the deployment's `status.replicas`.
    pub fn changes(&self, reported: u32) -> Vec<(&'a Meta, Value)> {
        let sizes =
            if self.spec.paused { self.sizes_while_paused(reported) } else { self.sizes_of_rollout() };
        let change = |(set, size): (&Set<'a>, Option<u32>)| {
            let (mut annotations, mut spec) = (Annotations::new(), serde_json::Map::new());
            if let Some(size) = size {
                annotations.extend(annotations_of_size(self.spec.bounds));
                spec.extend((size != set.spec.replicas).then(|| ("replicas".to_owned(), size.into())));
            }
            if self.new.is_some_and(|new| new.meta.uid == set.meta.uid) {
                annotations.extend(self.annotations_of_new());
                let seconds =
                    Some(self.spec.min_ready_seconds).filter(|&own| own != set.spec.min_ready_seconds);
                spec.extend(seconds.map(|seconds| ("minReadySeconds".to_owned(), seconds.into())));
            }
            annotations.retain(|key, value| set.annotations.get(key) != Some(value));
            let is_needed = !(annotations.is_empty() && spec.is_empty());
            is_needed.then(|| (set.meta, json!({"metadata": {"annotations": annotations}, "spec": spec})))
        };
        let mut changes: Vec<_> = self.all().zip(sizes).filter_map(change).collect();
        changes.sort_by_key(|(meta, _)| self.new.is_none_or(|new| new.meta.uid != meta.uid));
        changes
    }

    /// In the order of [`Family::all`], with `None` for a set that is to be left as it is.
    fn resizes(&self, sizes: impl IntoIterator<Item = u32>) -> Vec<Option<u32>> {
        self.all().zip(sizes).map(|(set, size)| (size != set.spec.replicas).then_some(size)).collect()
    }

    fn sizes_of_rollout(&self) -> Vec<Option<u32>> {
        let (bounds, old, new) =
            (self.spec.bounds, self.old_sizes(), self.new.map(|set| set.size()).unwrap_or_default());
        let size = bounds.size_of_new(new, &old);
        // What it is only now growing by cannot be available yet, whatever its status says.
        let present = Size { wanted: size.min(new.wanted), ..new };
        self.resizes(bounds.sizes_of_old(present, &old).into_iter().chain([size]))
    }

    fn sizes_while_paused(&self, reported: u32) -> Vec<Option<u32>> {
        let (bounds, new) =
            (self.spec.bounds, self.new.map(|set| (set.size(), set.number(DESIRED_REPLICAS))));
        if let Some(sizes) = bounds.follow(new, &self.old_sizes()) {
            return self.resizes(sizes);
        }
        let active: Vec<_> = self
            .old
            .iter()
            .rev()
            .chain(&self.new)
            .filter(|set| set.spec.replicas > 0 && self.spec.rolls)
            .collect();
        let former_most =
            |set: &Set<'_>| set.number(MAX_REPLICAS).filter(|&most| most > 0).unwrap_or(reported);
        let sizes =
            bounds.spread(&Vec::from_iter(active.iter().map(|set| (set.spec.replicas, former_most(set)))));
        let sizes: BTreeMap<_, _> = active.iter().map(|set| &set.meta.uid).zip(sizes).collect();
        self.all().map(|set| sizes.get(&set.meta.uid).copied()).collect()
    }

    pub fn status(&self, generation: i64) -> Status {
        let sum = |count: fn(&Set<'_>) -> u32| self.all().map(count).fold(0, u32::saturating_add);
        let available_replicas = sum(|set| set.status.available_replicas);
        Status {
            observed_generation: generation,
            replicas: sum(|set| set.status.replicas),
            updated_replicas: self.new.map_or(0, |set| set.status.replicas),
            ready_replicas: sum(|set| set.status.ready_replicas),
            available_replicas,
            unavailable_replicas: sum(|set| set.spec.replicas).saturating_sub(available_replicas),
            ..Status::default()
        }
    }

    /// The empty sets among the oldest that are beyond the history limit, once a rollout is complete.
    pub fn surplus_history(&self, status: Status) -> Vec<&'a Meta> {
        let counts = [status.replicas, status.updated_replicas, status.available_replicas];
        if self.spec.paused || counts != [self.spec.bounds.replicas; 3] {
            return Vec::new();
        }
        let history = self.old.iter().map(|set| {
            (set.meta, set.spec.replicas == 0 && set.status.replicas == 0, set.status.observed_generation)
        });
        surplus_history(history, self.spec.history_limit)
    }
}

fn annotations_of_size(bounds: Bounds) -> [(&'static str, String); 2] {
    [(DESIRED_REPLICAS, bounds.replicas.to_string()), (MAX_REPLICAS, bounds.most.to_string())]
}

#[cfg(test)]
mod tests {
    use kcm_informer::ObjectKey;

    use super::super::template::Template;
    use super::super::views::Spec;
    use super::*;

    /// Sets are `[size, available, max-replicas]`, oldest first. The last has the present template.
    fn with_family<T>(spec: Value, sets: &[[u32; 3]], test: impl FnOnce(&Family<'_>) -> T) -> T {
        let template = |number: usize| {
            Template::read(&json!({"template": {"spec": {"providerID": number.to_string()}}})).unwrap()
        };
        let part = |(number, &[size, available, most]): (usize, &[u32; 3])| {
            let name = number.to_string();
            let meta = Meta { key: ObjectKey::new("", &name), uid: name.into(), ..Meta::default() };
            let annotations =
                Labels::from_iter([(MAX_REPLICAS, most.to_string()), (REVISION, (number + 1).to_string())]);
            let status = Status { replicas: size, available_replicas: available, ..Status::default() };
            (meta, annotations, SetSpec::read(&json!({"replicas": size}), template(number)).unwrap(), status)
        };
        let parts: Vec<_> = sets.iter().enumerate().map(part).collect();
        let spec = DeploymentSpec::read(&spec, template(sets.len() - 1)).unwrap();
        let sets = parts.iter().map(|(meta, annotations, spec, status)| Set {
            meta,
            annotations,
            spec,
            status: *status,
        });
        test(&Family::new(&spec, &Labels::default(), sets.collect()))
    }

    #[test]
    fn sets_are_sized_by_the_rollout_or_in_proportion_while_paused() {
        for (replicas, [surge, unavailable], paused, sets, expected) in [
            (3, [1, 0], false, &[[3, 3, 4], [1, 0, 4]][..], &[3, 1][..]),
            (3, [1, 0], false, &[[3, 3, 4], [1, 1, 4]], &[2, 1]),
            (10, [3, 2], false, &[[10, 10, 13], [3, 0, 13]], &[8, 3]),
            (10, [3, 2], false, &[[8, 8, 13], [3, 0, 13]], &[8, 5]),
            (2, [0, 0], false, &[[2, 2, 2], [0, 0, 2]], &[1, 0]),
            (2, [0, 0], false, &[[1, 1, 2], [0, 0, 2]], &[1, 1]),
            (15, [3, 2], false, &[[8, 8, 13], [5, 0, 13]], &[8, 10]),
            (15, [3, 2], true, &[[8, 8, 13], [5, 0, 13]], &[11, 7]),
            (5, [1, 0], true, &[[1, 1, 4], [3, 2, 4]], &[2, 4]),
            (0, [1, 0], true, &[[1, 1, 4], [3, 2, 4]], &[0, 0]),
            (5, [1, 0], true, &[[1, 1, 0], [3, 2, 0]], &[3, 3]),
            (4, [1, 0], false, &[[0, 1, 5], [3, 3, 5], [2, 2, 5]], &[0, 2, 2]),
        ] {
            let strategy = json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
            let spec = json!({"replicas": replicas, "paused": paused, "strategy": strategy});
            let mut sizes: Vec<_> = sets.iter().map(|set| u64::from(set[0])).collect();
            with_family(spec, sets, |family| {
                for (meta, patch) in family.changes(0) {
                    assert_eq!(patch["metadata"]["annotations"][DESIRED_REPLICAS], replicas.to_string());
                    let size = &mut sizes[meta.key.name.parse::<usize>().unwrap()];
                    *size = patch["spec"]["replicas"].as_u64().unwrap_or(*size);
                }
            });
            assert_eq!(sizes, expected, "{replicas} {paused} {sets:?}");
        }
    }

    #[test]
    fn a_new_set_starts_with_the_surge() {
        for (replicas, surge, expected) in [(10, json!("25%"), 3), (2, json!(0), 0), (1, json!(5), 1)] {
            let spec = json!({"replicas": replicas, "strategy": {"rollingUpdate": {"maxSurge": surge}}});
            assert_eq!(
                with_family(spec, &[[replicas; 3], [0; 3]], |family| family.first_state().0),
                expected
            );
        }
    }

    #[test]
    fn history_is_pruned_by_age_and_only_after_a_complete_rollout() {
        for (spec, available, expected) in [
            (json!({}), 1, &["0"][..]),
            (json!({"revisionHistoryLimit": -1}), 1, &["0", "1"]),
            (json!({"paused": true}), 1, &[]),
            (json!({}), 0, &[]),
        ] {
            with_family(spec.clone(), &[[0; 3], [0; 3], [1, available, 2]], |family| {
                let surplus = family.surplus_history(family.status(0));
                assert_eq!(
                    Vec::from_iter(surplus.iter().map(|meta| meta.key.name.as_str())),
                    expected,
                    "{spec}"
                );
            });
        }
    }
}
