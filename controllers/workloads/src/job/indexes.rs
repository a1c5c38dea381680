//! Sets of completion indexes, written like `0,1,3-5`.

use std::fmt;
use std::ops::Range;

/// Sorted ranges with gaps between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Indexes(Vec<Range<u32>>);

impl Indexes {
    /// Reads the indexes below `end`, and skips what is not a number or a range.
    pub fn parse(text: &str, end: u32) -> Self {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.parse().ok()?..last.parse::<u32>().ok()?.saturating_add(1).min(end))
        };
        Self::merged(text.split(',').filter_map(range))
    }

    fn merged(ranges: impl Iterator<Item = Range<u32>>) -> Self {
        let mut ranges: Vec<_> = ranges.filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }

    pub fn with(&self, more: impl IntoIterator<Item = u32>) -> Self {
        Self::merged(
            self.0.iter().cloned().chain(more.into_iter().map(|index| index..index.saturating_add(1))),
        )
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::merged(self.0.iter().chain(&other.0).cloned())
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn count_shared(&self, other: &Self) -> u32 {
        self.count() - (self.union(other).count() - other.count())
    }

    pub fn contains(&self, index: u32) -> bool {
        self.0
            .get(self.0.partition_point(|range| range.end <= index))
            .is_some_and(|range| range.contains(&index))
    }

    /// The indexes below `end` that are not in the set, in order.
    pub fn others(&self, end: u32) -> impl Iterator<Item = u32> {
        let gap_starts = [0].into_iter().chain(self.0.iter().map(|range| range.end));
        let gap_ends = self.0.iter().map(move |range| range.start.min(end)).chain([end]);
        gap_starts.zip(gap_ends).flat_map(|(start, end)| start..end)
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, &Range { start, end }) in self.0.iter().enumerate() {
            write!(f, "{}{start}", if position == 0 { "" } else { "," })?;
            match end - start {
                1 => {}
                2 => write!(f, ",{}", end - 1)?,
                _ => write!(f, "-{}", end - 1)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::btree_set;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn text_is_trimmed_to_the_completions_and_printed_in_the_shortest_form() {
        for (text, end, expected) in [
            ("", 9, ""),
            ("0-1,3,4,5", 9, "0,1,3-5"),
            ("0,2-7,9", 4, "0,2,3"),
            ("x,5-1,7-,-2,4294967295,3", u32::MAX, "3"),
        ] {
            assert_eq!(Indexes::parse(text, end).to_string(), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn ranges_behave_like_a_set(a in btree_set(0..30u32, 0..30), b in btree_set(0..30u32, 0..30)) {
            let [left, right] = [&a, &b].map(|set| Indexes::default().with(set.iter().copied()));
            prop_assert_eq!(&Indexes::parse(&left.to_string(), 30), &left);
            prop_assert_eq!(&(0..31).filter(|&index| left.contains(index)).collect::<BTreeSet<_>>(), &a);
            prop_assert_eq!(Vec::from_iter(left.others(20)), Vec::from_iter((0..20).filter(|index| !a.contains(index))));
            prop_assert_eq!(left.count_shared(&right) as usize, a.intersection(&b).count());
        }
    }
}
