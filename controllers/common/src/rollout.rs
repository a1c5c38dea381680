//! The arithmetic of moving replicas between the sets of a deployment.

use kcm_model::InvalidPortion;
use kcm_model::deployment::RollingUpdate;

/// The API's counts are 32-bit and signed.
const LARGEST: i64 = i32::MAX as i64;

/// One set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    /// What its spec asks for.
    pub wanted: u32,
    /// What its status reports as available.
    pub available: u32,
}

impl Size {
    /// The status of a set that has just been shrunk still counts replicas that are going.
    fn dependable(self) -> i64 {
        self.available.min(self.wanted).into()
    }

    fn unavailable(self) -> i64 {
        i64::from(self.wanted) - self.dependable()
    }
}

/// The limits that a deployment keeps to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// What it asks for.
    pub replicas: u32,
    /// The most that its sets may ask for together.
    pub most: u32,
    /// The fewest that must stay available.
    pub fewest: u32,
}

fn count(number: i64) -> u32 {
    number.clamp(0, LARGEST) as u32
}

impl Bounds {
    /// With no room either way.
    pub fn exact(replicas: u32) -> Self {
        Self { replicas, most: replicas, fewest: replicas }
    }

    /// Those of a rolling update. If it leaves no room, one replica may be unavailable.
    pub fn rolling(replicas: u32, update: &RollingUpdate) -> Result<Self, InvalidPortion> {
        let (surge, unavailable) =
            (update.max_surge.at_least(replicas)?, update.max_unavailable.at_most(replicas)?);
        let unavailable = if surge == 0 { unavailable.max(1) } else { unavailable };
        let most = count(i64::from(replicas) + i64::from(surge));
        Ok(Self { replicas, most, fewest: replicas.saturating_sub(unavailable) })
    }

    /// What the new set should ask for next.
    pub fn size_of_new(self, new: Size, old: &[Size]) -> u32 {
        let room = i64::from(self.most) - old.iter().map(|set| i64::from(set.wanted)).sum::<i64>();
        count(room).max(new.wanted).min(self.replicas)
    }

    /// What the old sets, oldest first, should ask for next. Their unavailable replicas go first, as those cost nothing.
    pub fn sizes_of_old(self, new: Size, old: &[Size]) -> Vec<u32> {
        let mut sizes: Vec<_> = old.iter().map(|set| i64::from(set.wanted)).collect();
        let spare = new.dependable() - i64::from(self.fewest);
        let mut budget = spare + sizes.iter().sum::<i64>();
        let mut excess = spare + old.iter().map(|set| set.dependable()).sum::<i64>();
        let take = |size: &mut i64, limit: i64, allowance: &mut i64| {
            let taken = limit.min(*allowance).max(0);
            (*size, *allowance) = (*size - taken, *allowance - taken);
        };
        sizes.iter_mut().zip(old).for_each(|(size, set)| take(size, set.unavailable(), &mut budget));
        sizes.iter_mut().for_each(|size| take(size, *size, &mut excess));
        sizes.into_iter().map(count).collect()
    }

    /// Follows the replica count without rolling out: the sizes of the old sets, oldest first, and then of the new one.
    /// That comes with what `replicas` was when it got its size. `None` if it takes [`Bounds::spread`].
    pub fn follow(self, new: Option<(Size, Option<u32>)>, old: &[Size]) -> Option<Vec<u32>> {
        let mut sizes: Vec<_> =
            old.iter().copied().chain(new.map(|(size, _)| size)).map(|set| set.wanted).collect();
        let full = Size { wanted: self.replicas, available: self.replicas };
        if sizes.iter().filter(|&&size| size > 0).count() <= 1 {
            let chosen = sizes.iter().position(|&size| size > 0).or(sizes.len().checked_sub(1));
            chosen.into_iter().for_each(|chosen| sizes[chosen] = self.replicas);
        } else if new == Some((full, Some(self.replicas))) {
            sizes[..old.len()].fill(0);
        } else {
            return None;
        }
        Some(sizes)
    }

    /// By how much sets of these sizes must grow together after the deployment was resized.
    pub fn shortfall(self, sizes: impl Iterator<Item = u32>) -> i64 {
        let allowed = if self.replicas == 0 { 0 } else { self.most };
        i64::from(allowed) - sizes.map(i64::from).sum::<i64>()
    }

    /// Spreads the shortfall over sets in proportion. Each comes with its size and with what `most` was when it got
    /// that size, or zero if that is not known. The first takes what rounding leaves over.
    pub fn spread(self, sets: &[(u32, u32)]) -> Vec<u32> {
        let mut left = self.shortfall(sets.iter().map(|&(size, _)| size));
        let is_growing = left > 0;
        let mut resize = |&(size, former_most): &(u32, u32)| {
            let scaled = match (self.replicas, former_most) {
                (0, _) => 0.0,
                (_, 0) => size.into(),
                _ => f64::from(size) * f64::from(self.most) / f64::from(former_most),
            };
            let share = scaled.round() as i64 - i64::from(size);
            let share = match left {
                0 => 0,
                _ if is_growing => share.min(left),
                _ => share.max(left),
            };
            left -= share;
            i64::from(size) + share
        };
        let mut sizes: Vec<_> = sets.iter().map(&mut resize).collect();
        sizes.first_mut().into_iter().for_each(|first| *first += left);
        sizes.into_iter().map(count).collect()
    }
}

#[cfg(test)]
mod tests {
    use kcm_model::Portion;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn bounds(replicas: u32, surge: u32, unavailable: u32) -> Bounds {
        let update =
            RollingUpdate { max_surge: Portion::Count(surge), max_unavailable: Portion::Count(unavailable) };
        Bounds::rolling(replicas, &update).unwrap()
    }

    fn size((wanted, available): (u32, u32)) -> Size {
        Size { wanted, available }
    }

    #[test]
    fn surge_rounds_up_and_unavailability_down_but_not_both_to_nothing() {
        let of = |replicas, surge: &str, unavailable: &str| {
            let [max_surge, max_unavailable] = [surge, unavailable].map(|text| Portion::Percent(text.into()));
            let bounds = Bounds::rolling(replicas, &RollingUpdate { max_surge, max_unavailable }).unwrap();
            (bounds.most, bounds.fewest)
        };
        assert_eq!(
            [of(10, "25%", "25%"), of(2, "0%", "10%"), of(0, "25%", "25%")],
            [(13, 8), (2, 1), (0, 0)]
        );
        assert_eq!(bounds(u32::MAX / 2, 9, 0).most, u32::MAX / 2);
    }

    #[test]
    fn old_sets_lose_unavailable_replicas_first_and_then_what_can_be_spared() {
        for (bounds, new, old, expected) in [
            (bounds(10, 3, 2), (3, 0), vec![(10, 10)], vec![8]),
            (bounds(10, 3, 2), (5, 0), vec![(8, 8)], vec![8]),
            (bounds(10, 3, 2), (0, 0), vec![(8, 8), (5, 0)], vec![8, 0]),
            (bounds(10, 3, 2), (3, 0), vec![(10, 0)], vec![8]),
            (bounds(4, 1, 0), (2, 2), vec![(0, 1), (3, 3)], vec![0, 2]),
            (bounds(4, 1, 1), (2, 2), vec![(1, 1), (2, 2)], vec![0, 1]),
        ] {
            let old: Vec<_> = old.into_iter().map(size).collect();
            assert_eq!(bounds.sizes_of_old(size(new), &old), expected, "{bounds:?} {new:?} {old:?}");
        }
    }

    #[test]
    fn a_resize_is_spread_in_proportion() {
        for (bounds, sets, expected) in [
            (bounds(15, 3, 2), vec![(8, 13), (5, 13)], vec![11, 7]),
            (bounds(5, 1, 0), vec![(3, 4), (1, 4)], vec![5, 1]),
            (bounds(4, 2, 0), vec![(8, 13), (5, 13)], vec![4, 2]),
            (bounds(0, 1, 0), vec![(3, 4), (1, 4)], vec![0, 0]),
            (bounds(9, 1, 0), vec![(3, 0), (1, 0)], vec![9, 1]),
        ] {
            assert_eq!(bounds.spread(&sets), expected, "{bounds:?} {sets:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_rollout_stays_within_its_bounds_and_ends(
            replicas in 1..30u32, surge in 0..5u32, unavailable in 0..5u32, split in 0..30u32, pace in 1..4u32,
        ) {
            let (bounds, first) = (bounds(replicas, surge, unavailable), split.min(replicas));
            let (mut new, mut old) = (Size::default(), [first, replicas - first].map(|count| size((count, count))));
            for _ in 0..3 * replicas {
                new.wanted = bounds.size_of_new(new, &old);
                prop_assert!(new.wanted + old[0].wanted + old[1].wanted <= bounds.most);
                let sizes = bounds.sizes_of_old(new, &old);
                // The statuses of the old sets never catch up.
                old.iter_mut().zip(sizes).for_each(|(set, wanted)| set.wanted = wanted);
                prop_assert!(new.available + old[0].wanted + old[1].wanted >= bounds.fewest);
                new.available = new.wanted.min(new.available + pace);
            }
            prop_assert_eq!((new.available, old[0].wanted + old[1].wanted), (replicas, 0));
        }
    }
}
