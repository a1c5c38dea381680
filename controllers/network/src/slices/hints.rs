//! Tells proxies which endpoints are near them.

use std::collections::BTreeMap;

use compact_str::CompactString;
use kcm_model::Node;
use kcm_model::endpoints::{Endpoint, Hints, Named};

pub const ZONE: &str = "topology.kubernetes.io/zone";
/// An endpoint may get so much more than its share of the traffic.
const OVERLOAD: f64 = 1.2;

/// The allocatable CPU of each zone, in thousandths.
pub type Capacities = BTreeMap<CompactString, i64>;

/// What a node adds to its zone. `None` if it takes no workloads.
pub fn weight(node: &Node) -> Option<(Option<&str>, i64)> {
    let labels = &node.meta.labels;
    let is_control_plane = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"]
        .iter()
        .any(|key| labels.get(key).is_some());
    (node.ready && !is_control_plane)
        .then(|| (labels.get(ZONE).filter(|zone| !zone.is_empty()), node.allocatable.get("cpu").millis()))
}

/// `None` if some node has no zone or no CPU.
pub fn capacities<'a>(nodes: impl Iterator<Item = &'a Node>) -> Option<Capacities> {
    let mut capacities = Capacities::new();
    for (zone, cpu) in nodes.filter_map(weight) {
        let capacity = capacities.entry(zone.filter(|_| cpu > 0)?.into()).or_default();
        *capacity = capacity.saturating_add(cpu);
    }
    Some(capacities)
}

fn named(name: Option<&CompactString>) -> Vec<Named> {
    Vec::from_iter(name.filter(|name| !name.is_empty()).map(|name| Named { name: name.clone() }))
}

/// The hints for a `trafficDistribution`, which only a ready endpoint gets.
pub fn nearby(distribution: &str, endpoint: &Endpoint) -> Option<Hints> {
    let node = match distribution {
        "PreferClose" | "PreferSameZone" => None,
        "PreferSameNode" => endpoint.node_name.as_ref(),
        _ => return None,
    };
    Some(Hints { for_zones: named(endpoint.zone.as_ref()), for_nodes: named(node) })
        .filter(|hints| *hints != Hints::default())
}

/// Gives each zone a share of the `ready` endpoints that goes with its capacity, its own first. The hints that they come with
/// stay if they overload no zone. Says why if that cannot be done, and then leaves no hint.
pub fn balance(ready: &mut [&mut Endpoint], capacities: Option<&Capacities>) -> Result<(), String> {
    let outcome = capacities.filter(|all| all.len() > 1).ok_or_else(|| {
        "Insufficient Node information: allocatable CPU or zone not specified on one or more nodes".to_owned()
    });
    let outcome = outcome.and_then(|capacities| share_out(ready, capacities));
    if outcome.is_err() {
        ready.iter_mut().for_each(|endpoint| endpoint.hints = None);
    }
    outcome
}

fn share_out(ready: &mut [&mut Endpoint], capacities: &Capacities) -> Result<(), String> {
    let (count, total) = (ready.len(), capacities.values().map(|&cpu| cpu as f64).sum::<f64>());
    let fair: BTreeMap<_, _> =
        capacities.iter().map(|(zone, &cpu)| (zone.clone(), cpu as f64 / total * count as f64)).collect();
    let least = |share: &f64| (share / OVERLOAD).ceil() as usize;
    let sizes = format!("({count} endpoints, {} zones)", fair.len());
    if count < fair.len() {
        return Err(format!("Insufficient number of endpoints {sizes}"));
    }
    if fair.values().map(least).sum::<usize>() > count {
        return Err(format!(
            "Unable to allocate minimum required endpoints to each zone without exceeding overload threshold {sizes}"
        ));
    }
    let homes = ready
        .iter()
        .map(|endpoint| endpoint.zone.clone().filter(|zone| !zone.is_empty()))
        .collect::<Option<Vec<_>>>();
    let mut zones = homes.ok_or("One or more endpoints do not have a zone specified")?;

    let hinted = |endpoint: &Endpoint| match endpoint.hints.as_ref()? {
        Hints { for_zones, for_nodes } if for_zones.len() == 1 && for_nodes.is_empty() => {
            Some(for_zones[0].name.clone())
        }
        _ => None,
    };
    let earlier = ready
        .iter()
        .map(|endpoint| hinted(endpoint).filter(|zone| fair.contains_key(zone)))
        .collect::<Option<Vec<_>>>();
    let serves_all = |zones: &Vec<_>| {
        fair.iter().all(|(zone, share)| zones.iter().filter(|own| *own == zone).count() >= least(share))
    };
    if earlier.is_some_and(|zones| serves_all(&zones)) {
        return Ok(());
    }
    let mut excess: BTreeMap<_, _> =
        fair.iter().map(|(zone, share)| (zone.clone(), -share.max(least(share) as f64))).collect();
    zones.iter().for_each(|zone| *excess.entry(zone.clone()).or_default() += 1.0);
    loop {
        let by_excess = |a: &(&CompactString, &f64), b: &(&CompactString, &f64)| a.1.total_cmp(b.1);
        let (Some((giver, &spare)), Some((taker, &lack))) =
            (excess.iter().max_by(by_excess), excess.iter().min_by(by_excess))
        else {
            break;
        };
        let (giver, taker) = (giver.clone(), taker.clone());
        if spare.min(-lack) < 0.5 || spare.max(-lack) < 1.0 {
            break;
        }
        zones.iter_mut().rfind(|zone| **zone == giver).into_iter().for_each(|zone| *zone = taker.clone());
        excess.extend([(giver, spare - 1.0), (taker, lack + 1.0)]);
    }
    for (endpoint, zone) in ready.iter_mut().zip(&zones) {
        endpoint.hints = Some(Hints { for_zones: named(Some(zone)), for_nodes: Vec::new() });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zones_get_their_share_or_nobody_gets_a_hint() {
        let zone = |letter: char| (letter != '-').then(|| CompactString::from(letter.to_string()));
        for (cpus, homes, earlier, expected) in [
            (&[1, 1][..], "aabb", "----", Ok("aabb")),
            (&[1, 1], "aaaa", "----", Ok("aabb")),
            (&[1, 1], "aaaa", "baba", Ok("baba")),
            (&[1, 1], "aaaa", "baaa", Ok("aabb")),
            (&[3, 1], "abbb", "----", Ok("abaa")),
            (&[4, 1], "aaaaaaaa", "--------", Ok("aaaaaabb")),
            (&[1, 1], "acbb", "----", Ok("aabb")),
            (&[1], "aa", "aa", Err("Insufficient Node")),
            (&[1, 1], "a", "a", Err("(1 endpoints, 2 zones)")),
            (&[1, 1], "aab", "aab", Err("overload")),
            (&[1, 1], "a-", "ab", Err("do not have a zone")),
        ] {
            let capacities =
                ["a", "b"].map(CompactString::from).into_iter().zip(cpus.iter().copied()).collect();
            let mut endpoints = Vec::from_iter(homes.chars().zip(earlier.chars()).map(|(home, earlier)| {
                let hints = nearby("PreferClose", &Endpoint { zone: zone(earlier), ..Endpoint::default() });
                Endpoint { zone: zone(home), hints, ..Endpoint::default() }
            }));
            let outcome = balance(&mut Vec::from_iter(&mut endpoints), Some(&capacities));
            let hints = String::from_iter(
                endpoints.iter().flat_map(|own| &own.hints).map(|hints| hints.for_zones[0].name.as_str()),
            );
            match expected {
                Ok(expected) => assert_eq!((outcome, &*hints), (Ok(()), expected), "{homes}"),
                Err(part) => assert!(outcome.unwrap_err().contains(part) && hints.is_empty(), "{homes}"),
            }
        }
    }
}
