//! Arranges addresses into subsets.

use std::collections::{BTreeMap, HashMap};

use kcm_model::endpoints::{Address, Port, Subset};

use super::order;

/// The most addresses that Endpoints hold.
pub const CAPACITY: usize = 1000;

pub struct Backend {
    pub address: Address,
    pub is_ready: bool,
    /// Empty for a Service that has none.
    pub ports: Vec<Port>,
}

/// Ports that the same addresses have share a subset. An address that comes twice for a port is ready if it is both times.
pub fn pack(backends: &[Backend]) -> Vec<Subset> {
    let (mut first, mut by_port) = (HashMap::new(), BTreeMap::<Option<&Port>, BTreeMap<usize, bool>>::new());
    for (position, Backend { address, is_ready, ports }) in backends.iter().enumerate() {
        let position = *first.entry(order::identity(address)).or_insert(position);
        for port in ports.iter().map(Some).chain(ports.is_empty().then_some(None)) {
            *by_port.entry(port).or_default().entry(position).or_insert(true) &= is_ready;
        }
    }
    let mut by_members = BTreeMap::<_, Vec<Port>>::new();
    by_port
        .into_iter()
        .for_each(|(port, members)| by_members.entry(members).or_default().extend(port.cloned()));
    let subset = |(members, ports): (BTreeMap<usize, bool>, _)| {
        let [addresses, not_ready_addresses] = [true, false].map(|wanted| {
            let members = members.iter().filter(|&(_, &is_ready)| is_ready == wanted);
            members.map(|(&position, _)| backends[position].address.clone()).collect()
        });
        Subset { addresses, not_ready_addresses, ports }
    };
    let mut subsets = Vec::from_iter(by_members.into_iter().map(subset));
    order::sort(&mut subsets);
    subsets
}

/// Packs subsets that someone else has written.
pub fn repack(subsets: Vec<Subset>) -> Vec<Subset> {
    let backends = subsets.into_iter().flat_map(|Subset { addresses, not_ready_addresses, ports }| {
        let ready = addresses.into_iter().map(|own| (own, true));
        let all = ready.chain(not_ready_addresses.into_iter().map(|own| (own, false)));
        all.map(move |(address, is_ready)| Backend { address, is_ready, ports: ports.clone() })
    });
    pack(&Vec::from_iter(backends))
}

/// Cuts each subset in proportion, and keeps ready addresses first. Returns whether any had to go.
pub fn truncate(subsets: &mut [Subset]) -> bool {
    let ready: usize = subsets.iter().map(|subset| subset.addresses.len()).sum();
    let unready: usize = subsets.iter().map(|subset| subset.not_ready_addresses.len()).sum();
    if ready + unready <= CAPACITY {
        return false;
    }
    let (room, total) = if ready > CAPACITY { (CAPACITY, ready) } else { (CAPACITY - ready, unready) };
    let mut left = room;
    for subset in subsets {
        let list = if ready > CAPACITY {
            subset.not_ready_addresses.clear();
            &mut subset.addresses
        } else {
            &mut subset.not_ready_addresses
        };
        list.truncate((list.len() * room).div_ceil(total).min(left));
        left -= list.len();
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each group is a number of backends, whether they are ready, and their ports.
    fn sizes(groups: &[(usize, bool, &[i32])]) -> (bool, Vec<(usize, usize, usize)>) {
        let each =
            groups.iter().flat_map(|&(count, is_ready, ports)| std::iter::repeat_n((is_ready, ports), count));
        let backends = each.enumerate().map(|(number, (is_ready, ports))| Backend {
            address: Address { ip: number.to_string().into(), ..Address::default() },
            is_ready,
            ports: ports.iter().map(|&port| Port { port, ..Port::default() }).collect(),
        });
        let mut subsets = pack(&Vec::from_iter(backends));
        let is_truncated = truncate(&mut subsets);
        let mut sizes = Vec::from_iter(
            subsets.iter().map(|own| (own.addresses.len(), own.not_ready_addresses.len(), own.ports.len())),
        );
        sizes.sort_unstable();
        (is_truncated, sizes)
    }

    #[test]
    fn ports_group_by_their_addresses_and_the_ready_survive_a_cut() {
        for (groups, is_truncated, expected) in [
            (&[(2, true, &[1, 2][..]), (1, false, &[1, 2])][..], false, &[(2, 1, 2)][..]),
            (&[(1, true, &[1, 2]), (2, true, &[1])], false, &[(1, 0, 1), (3, 0, 1)]),
            (&[(1, true, &[])], false, &[(1, 0, 0)]),
            (&[(900, true, &[1]), (200, false, &[1])], true, &[(900, 100, 1)]),
            (&[(1500, true, &[1]), (500, true, &[2]), (5, false, &[2])], true, &[(250, 0, 1), (750, 0, 1)]),
        ] {
            assert_eq!(sizes(groups), (is_truncated, expected.to_vec()));
        }
    }
}
