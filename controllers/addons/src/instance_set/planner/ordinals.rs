//! Which ordinals each template gets.

use std::collections::{BTreeMap, BTreeSet};

use crate::instance_set::model::Flaw;
use crate::instance_set::model::spec::Ordinals;

/// Ordinals by the name of their template.
pub type Assignment = BTreeMap<String, BTreeSet<i64>>;

/// Ranges that are sorted and apart. They can be vast, so they are never spelt out.
#[derive(Default)]
pub struct Pool(Vec<(i64, i64)>);

/// What one template asks for.
pub struct Demand<'a> {
    pub template: &'a str,
    pub replicas: usize,
    pub ordinals: &'a Ordinals,
}

impl Pool {
    pub fn of<'a>(all: impl IntoIterator<Item = &'a Ordinals>) -> Self {
        let mut ranges = Vec::<(i64, i64)>::new();
        for ordinals in all {
            ranges.extend(ordinals.ranges.iter().map(|range| (range.start.into(), range.end.into())));
            ranges.extend(ordinals.discrete.iter().map(|&ordinal| (ordinal.into(), ordinal.into())));
        }
        ranges.retain(|(start, end)| start <= end);
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
            overlaps
        });
        Self(ranges)
    }

    pub fn contains(&self, ordinal: i64) -> bool {
        self.0
            .get(self.0.partition_point(|&(_, end)| end < ordinal))
            .is_some_and(|&(start, _)| start <= ordinal)
    }

    pub fn iter(&self) -> impl Iterator<Item = i64> {
        self.0.iter().flat_map(|&(start, end)| start..=end)
    }

    fn len(&self) -> i64 {
        self.0.iter().map(|(start, end)| end - start + 1).sum()
    }

    /// The ordinals from 0 that are not in it.
    fn outside(&self) -> impl Iterator<Item = i64> {
        let starts = [0].into_iter().chain(self.0.iter().map(|&(_, end)| end + 1));
        let ends = self.0.iter().map(|&(start, _)| start).chain([i64::MAX]);
        starts.zip(ends).flat_map(|(start, end)| start..end)
    }
}

impl Demand<'_> {
    fn pool(&self) -> Option<Pool> {
        (*self.ordinals != Ordinals::default()).then(|| Pool::of([self.ordinals]))
    }

    /// The first of `candidates` that it takes to fill `kept`.
    fn fill(
        &self,
        mut kept: BTreeSet<i64>,
        mut candidates: impl Iterator<Item = i64>,
    ) -> Result<BTreeSet<i64>, Flaw> {
        while kept.len() < self.replicas {
            kept.insert(candidates.next().ok_or_else(|| {
                Flaw(format!(
                    "template {:?} has too few ordinals for its {} replicas",
                    self.template, self.replicas
                ))
            })?);
        }
        Ok(kept)
    }
}

/// The lowest of the template's own ordinals.
pub fn lowest(demand: &Demand<'_>, is_offline: impl Fn(i64) -> bool) -> Result<BTreeSet<i64>, Flaw> {
    let pool = demand.pool().unwrap_or(Pool(vec![(0, i64::MAX)]));
    demand.fill(BTreeSet::new(), pool.iter().filter(|&ordinal| !is_offline(ordinal)))
}

/// Ordinals from one space, of which each template keeps what it can of those that it has `held`. `demands` are in order
/// of name.
///
/// An ordinal in a pool passes to that pool's template at once, so that its pod and claims stay.
pub fn flat(demands: &[Demand<'_>], held: &Assignment, offline: &BTreeSet<i64>) -> Result<Assignment, Flaw> {
    let mut ranges = demands.iter().flat_map(|demand| &demand.ordinals.ranges);
    let pooled = Pool::of(demands.iter().map(|demand| demand.ordinals));
    if ranges.any(|range| range.start > range.end) || pooled.iter().next().is_some_and(|lowest| lowest < 0) {
        return Err(Flaw("flat ordinals cannot be negative, nor a range end before it starts".to_owned()));
    }
    if demands.iter().filter_map(Demand::pool).map(|pool| pool.len()).sum::<i64>() > pooled.len() {
        return Err(Flaw("two templates have a flat ordinal in common".to_owned()));
    }
    let taken: BTreeSet<_> = held.values().flatten().chain(offline).copied().collect();
    let (mut free, mut given) =
        (pooled.outside().filter(|ordinal| !taken.contains(ordinal)), offline.clone());
    let mut assignment = Assignment::new();
    for demand in demands {
        let pool = demand.pool();
        let may_keep = |ordinal: &i64| {
            !given.contains(ordinal)
                && pool.as_ref().map_or(!pooled.contains(*ordinal), |pool| pool.contains(*ordinal))
        };
        let kept = held
            .get(demand.template)
            .into_iter()
            .flatten()
            .copied()
            .filter(may_keep)
            .take(demand.replicas)
            .collect();
        let ordinals = match &pool {
            Some(pool) => demand.fill(kept, pool.iter().filter(may_keep))?,
            None => demand.fill(kept, &mut free)?,
        };
        given.extend(&ordinals);
        assignment.insert(demand.template.to_owned(), ordinals);
    }
    Ok(assignment)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::instance_set::model::spec::Range;

    fn assign(
        wishes: &[(usize, Vec<i32>)],
        held: &Assignment,
        offline: &BTreeSet<i64>,
    ) -> Result<Assignment, Flaw> {
        let pools = Vec::from_iter(
            wishes.iter().map(|(_, pool)| Ordinals { discrete: pool.clone(), ranges: Vec::new() }),
        );
        let demands = ["", "a", "b"].into_iter().zip(wishes).zip(&pools);
        let demands =
            demands.map(|((template, &(replicas, _)), ordinals)| Demand { template, replicas, ordinals });
        flat(&Vec::from_iter(demands), held, offline)
    }

    fn assignment(lists: &[&[i64]]) -> Assignment {
        ["", "a", "b"]
            .into_iter()
            .zip(lists)
            .map(|(name, list)| (name.to_owned(), list.iter().copied().collect()))
            .collect()
    }

    #[test]
    fn flat_ordinals_stick_and_pools_take_theirs_at_once() {
        let free = |replicas| (replicas, Vec::new());
        for (wishes, held, expected) in [
            (vec![free(2), free(1)], &[][..], Some(&[&[0, 1][..], &[2]][..])),
            (vec![free(3), free(1)], &[&[0, 1][..], &[2]], Some(&[&[0, 1, 3], &[2]])),
            (vec![free(2), (1, vec![1])], &[&[0, 1, 2]], Some(&[&[0, 2], &[1]])),
            (vec![free(2), free(1)], &[&[0, 1, 2]], Some(&[&[0, 1], &[3]])),
            (vec![free(0), (1, vec![0]), (1, vec![1])], &[&[], &[1], &[0]], Some(&[&[], &[0], &[1]])),
            (vec![(2, vec![7, 8])], &[], None),
            (vec![(1, vec![1]), (0, vec![1])], &[], None),
            (vec![(1, vec![-1])], &[], None),
        ] {
            assert_eq!(
                assign(&wishes, &assignment(held), &[7].into()).ok(),
                expected.map(assignment),
                "{wishes:?}"
            );
        }
    }

    #[test]
    fn a_vast_pool_costs_nothing() {
        let vast = Ordinals { ranges: vec![Range { start: 0, end: i32::MAX - 1 }], discrete: vec![5] };
        let none = Ordinals::default();
        let demands = [("", &none), ("a", &vast)].map(|(template, ordinals)| Demand {
            template,
            replicas: 1,
            ordinals,
        });
        assert_eq!(
            flat(&demands, &Assignment::new(), &[0].into()),
            Ok(assignment(&[&[i32::MAX.into()], &[1]]))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_ordinal_is_given_twice_and_a_second_pass_changes_nothing(
            edits in prop::collection::vec(prop::collection::vec((0..3usize, prop::collection::vec(0..12, 0..4)), 3), 1..8),
            offline in prop::collection::btree_set(0..12i64, 0..2),
        ) {
            let mut held = Assignment::new();
            for wishes in edits {
                let Ok(next) = assign(&wishes, &held, &offline) else { continue };
                let all: BTreeSet<_> = next.values().flatten().copied().collect();
                prop_assert_eq!(all.len(), wishes.iter().map(|(replicas, _)| replicas).sum::<usize>());
                prop_assert!(all.is_disjoint(&offline));
                prop_assert_eq!(assign(&wishes, &next, &offline), Ok(next.clone()));
                held = next;
            }
        }
    }
}
