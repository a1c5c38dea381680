//! Fits endpoints into slices with few writes. Every write goes to every node, so that matters more than full slices.

use std::collections::{BTreeMap, HashMap};

use compact_str::CompactString;
use kcm_model::endpoints::{AddressType, Endpoint, Port};

/// What all endpoints of a slice have in common. The ports are sorted.
pub type Group = (AddressType, Vec<Port>);

/// A group without endpoints gets one empty slice.
pub type Wanted = BTreeMap<Group, Vec<Endpoint>>;

#[derive(Clone, Debug)]
pub struct Slice {
    /// Its position among the existing ones, unless it is new.
    pub origin: Option<usize>,
    pub group: Group,
    pub endpoints: Vec<Endpoint>,
    /// Whether it has to be written.
    pub is_changed: bool,
}

#[derive(Default)]
pub struct Packing {
    pub slices: Vec<Slice>,
    pub surplus: Vec<Slice>,
    pub added: usize,
    pub removed: usize,
    pub updated: usize,
}

/// What tells one endpoint from another.
pub fn identity(endpoint: &Endpoint) -> (Option<CompactString>, Option<CompactString>) {
    (endpoint.addresses.first().cloned(), endpoint.target_ref.as_ref().map(|target| target.name.clone()))
}

pub fn pack(wanted: Wanted, existing: Vec<Slice>, capacity: usize) -> Packing {
    let (mut packing, mut by_group) = (Packing::default(), BTreeMap::<_, Vec<_>>::new());
    existing.into_iter().for_each(|slice| by_group.entry(slice.group.clone()).or_default().push(slice));
    for (group, endpoints) in wanted {
        let slices = by_group.remove(&group).unwrap_or_default();
        packing.fill(group, endpoints, slices, capacity);
    }
    for slice in by_group.into_values().flatten() {
        packing.removed += slice.endpoints.len();
        packing.surplus.push(slice);
    }
    // One update in place of a create and a delete.
    for slice in packing.slices.iter_mut().filter(|slice| slice.origin.is_none()) {
        let spare = packing.surplus.iter().position(|spare| spare.group.0 == slice.group.0);
        slice.origin = spare.and_then(|spare| packing.surplus.remove(spare).origin);
    }
    packing
}

impl Packing {
    fn fill(&mut self, group: Group, wanted: Vec<Endpoint>, mut slices: Vec<Slice>, capacity: usize) {
        let mut positions: HashMap<_, _> =
            wanted.iter().enumerate().rev().map(|(position, own)| (identity(own), position)).collect();
        for slice in &mut slices {
            let renew = |old| {
                let new = &wanted[positions.remove(&identity(old))?];
                self.updated += usize::from(new != old);
                Some(new.clone())
            };
            let kept = Vec::from_iter(slice.endpoints.iter().filter_map(renew));
            self.removed += slice.endpoints.len() - kept.len();
            slice.is_changed |= kept != slice.endpoints;
            slice.endpoints = kept;
        }
        let mut positions = Vec::from_iter(positions.into_values());
        positions.sort_unstable();
        self.added += positions.len();
        let mut homeless = positions.into_iter().map(|position| wanted[position].clone());

        slices.sort_by_key(|slice| std::cmp::Reverse(slice.endpoints.len()));
        for slice in slices.iter_mut().filter(|slice| slice.is_changed) {
            slice.endpoints.extend(homeless.by_ref().take(capacity.saturating_sub(slice.endpoints.len())));
        }
        while homeless.len() > 0 || slices.is_empty() {
            let has_room_for_all = |slice: &&mut Slice| slice.endpoints.len() + homeless.len() <= capacity;
            match slices.iter_mut().find(has_room_for_all) {
                Some(slice) => {
                    slice.endpoints.extend(homeless.by_ref());
                    slice.is_changed = true;
                }
                None => {
                    let endpoints = homeless.by_ref().take(capacity).collect();
                    slices.push(Slice { origin: None, group: group.clone(), endpoints, is_changed: true });
                }
            }
        }
        for (position, slice) in slices.into_iter().enumerate() {
            let is_placeholder = wanted.is_empty() && position == 0;
            if slice.endpoints.is_empty() && !is_placeholder { &mut self.surplus } else { &mut self.slices }
                .push(slice);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// An endpoint for each letter, in the group of this port.
    fn group(port: i32, letters: &str) -> (Group, Vec<Endpoint>) {
        let endpoint =
            |letter: char| Endpoint { addresses: vec![letter.to_string().into()], ..Endpoint::default() };
        ((AddressType::IPv4, vec![Port { port, ..Port::default() }]), letters.chars().map(endpoint).collect())
    }

    fn existing(slices: impl Iterator<Item = (Group, Vec<Endpoint>)>) -> Vec<Slice> {
        slices
            .enumerate()
            .map(|(origin, (group, endpoints))| Slice {
                origin: Some(origin),
                group,
                endpoints,
                is_changed: false,
            })
            .collect()
    }

    #[test]
    fn a_change_costs_as_few_writes_as_it_can() {
        for (before, port, wanted, expected) in [
            ("", 1, "abcd", "+abc +d"),
            ("", 1, "", "+"),
            ("ab c", 1, "abc", ""),
            ("a bc", 1, "abcd", "~bcd"),
            ("ab cd", 1, "abcdef", "+ef"),
            ("abc de", 1, "abdef", "~abf"),
            ("ab c", 1, "ab", "-"),
            ("ab a", 1, "ab", "-"),
            ("ab c", 2, "ab", "~ab -"),
            ("ab c", 1, "", "~ -"),
        ] {
            let packing = pack(
                [group(port, wanted)].into(),
                existing(before.split_whitespace().map(|letters| group(1, letters))),
                3,
            );
            let show = |slice: &Slice| {
                let letters = slice.endpoints.iter().map(|endpoint| endpoint.addresses[0].as_str());
                String::from_iter([if slice.origin.is_some() { "~" } else { "+" }].into_iter().chain(letters))
            };
            let writes = packing
                .slices
                .iter()
                .filter(|slice| slice.is_changed)
                .map(show)
                .chain(packing.surplus.iter().map(|_| "-".to_owned()));
            assert_eq!(Vec::from_iter(writes).join(" "), expected, "{before} to {wanted}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_endpoint_is_in_one_slice_and_a_second_pass_writes_nothing(steps in prop::collection::vec(("[a-m]{0,12}", "[a-m]{1,5}"), 1..6)) {
            let mut slices = Vec::new();
            for (first, second) in steps {
                let wanted = Wanted::from([group(1, &first), group(2, &second)]);
                slices = existing(pack(wanted.clone(), slices, 3).slices.into_iter().map(|slice| (slice.group, slice.endpoints)));
                let distinct = |letters: &str| std::collections::BTreeSet::from_iter(letters.chars()).len();
                prop_assert_eq!(slices.iter().map(|slice| slice.endpoints.len()).sum::<usize>(), distinct(&first) + distinct(&second));
                prop_assert!(slices.iter().all(|slice| slice.endpoints.len() <= 3));
                let again = pack(wanted, slices.clone(), 3);
                prop_assert!(again.surplus.is_empty() && again.slices.iter().all(|slice| !slice.is_changed));
            }
        }
    }
}
