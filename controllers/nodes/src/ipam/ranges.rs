//! Cuts a cluster's range into those of nodes.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// One of the cluster's ranges, with the prefix length that nodes get.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    range: IpNet,
    prefix: u8,
}

/// The blocks of a pool that are taken, by number: from the first of each run to its last.
pub struct Taken {
    pool: Pool,
    runs: BTreeMap<u128, u128>,
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl Pool {
    /// `None` unless `prefix` is as long as that of the range at least, and fits its family.
    pub fn new(range: IpNet, prefix: u8) -> Option<Self> {
        (range.prefix_len().max(1)..=range.max_prefix_len())
            .contains(&prefix)
            .then(|| Self { range: range.trunc(), prefix })
    }

    pub(super) fn range(&self) -> IpNet {
        self.range
    }

    fn host_bits(&self) -> u8 {
        self.range.max_prefix_len() - self.prefix
    }

    /// The block that holds an address, or the nearest.
    fn block_of(&self, address: IpAddr) -> u128 {
        let [first, last] = [self.range.network(), self.range.broadcast()].map(number);
        (number(address).clamp(first, last) - first) >> self.host_bits()
    }

    pub(super) fn last_block(&self) -> u128 {
        self.block_of(self.range.broadcast())
    }

    fn block(&self, position: u128) -> Option<IpNet> {
        let start = number(self.range.network()) + (position << self.host_bits());
        let address = match self.range {
            IpNet::V4(_) => Ipv4Addr::from_bits(start.try_into().ok()?).into(),
            IpNet::V6(_) => Ipv6Addr::from_bits(start).into(),
        };
        IpNet::new(address, self.prefix).ok()
    }
}

impl Taken {
    /// Ranges of any size take every block that they touch.
    pub fn new(pool: Pool, ranges: &[IpNet]) -> Self {
        let overlapping =
            ranges.iter().filter(|range| pool.range.contains(*range) || range.contains(&pool.range));
        let mut spans = Vec::from_iter(
            overlapping.map(|range| (pool.block_of(range.network()), pool.block_of(range.broadcast()))),
        );
        spans.sort_unstable();
        let mut runs = BTreeMap::new();
        for (first, last) in spans {
            match runs.last_entry().filter(|run| *run.get() >= first) {
                Some(mut run) => *run.get_mut() = last.max(*run.get()),
                None => runs.extend([(first, last)]),
            }
        }
        Self { pool, runs }
    }

    pub fn count(&self) -> f64 {
        self.runs.iter().map(|(first, last)| (last - first) as f64 + 1.0).sum()
    }

    pub fn is_full(&self) -> bool {
        self.first_free(0).is_none()
    }

    fn first_free(&self, mut position: u128) -> Option<u128> {
        while let Some((_, &last)) =
            self.runs.range(..=position).next_back().filter(|&(_, &last)| last >= position)
        {
            position = last.checked_add(1)?;
        }
        (position <= self.pool.last_block()).then_some(position)
    }

    /// Takes the first free block from `cursor` on, and moves that past it. So a block that was just freed comes last.
    pub fn take(&mut self, cursor: &mut u128) -> Option<IpNet> {
        let position = self.first_free(*cursor).or_else(|| self.first_free(0))?;
        self.runs.insert(position, position);
        *cursor = position.wrapping_add(1);
        self.pool.block(position)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn blocks_go_round_and_skip_whatever_touches_them() {
        for (range, prefix, taken, mut cursor, expected) in [
            ("10.0.0.0/22", 24, "10.0.0.128/25 fd00::/8", 2, "10.0.2.0/24 10.0.3.0/24 10.0.1.0/24"),
            ("10.0.0.7/23", 24, "10.0.1.0/24 10.0.1.0/25", 0, "10.0.0.0/24"),
            ("10.0.0.0/16", 24, "10.0.0.0/8", 0, ""),
            (
                "fd00::/32",
                64,
                "fd00::/33 10.0.0.0/8",
                0,
                "fd00:0:8000::/64 fd00:0:8000:1::/64 fd00:0:8000:2::/64",
            ),
            ("::/0", 128, "::/1 8000::/1", 0, ""),
        ] {
            let ranges = Vec::from_iter(taken.split(' ').map(|range| range.parse().unwrap()));
            let mut taken = Taken::new(Pool::new(range.parse().unwrap(), prefix).unwrap(), &ranges);
            let blocks = Vec::from_iter(
                std::iter::from_fn(|| taken.take(&mut cursor)).take(3).map(|block| block.to_string()),
            );
            assert_eq!(blocks.join(" "), expected, "{range}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_free_block_is_given_once(taken in prop::collection::vec((0..32u8, 21..=26u8), 0..6), mut cursor in 0..20u128) {
            let pool = Pool::new("10.0.0.0/20".parse().unwrap(), 24).unwrap();
            let ranges = Vec::from_iter(taken.iter().map(|&(third, prefix)| IpNet::new([10, 0, third, 0].into(), prefix).unwrap().trunc()));
            let mut taken = Taken::new(pool, &ranges);
            let mut given = Vec::from_iter(std::iter::from_fn(|| taken.take(&mut cursor)));
            given.sort();
            let is_free = |block: &IpNet| !ranges.iter().any(|range| range.contains(block) || block.contains(range));
            prop_assert_eq!(given, Vec::from_iter(pool.range.subnets(24).unwrap().filter(is_free)));
        }
    }
}
