//! Which pods go first when scaling down.

use std::cmp::{Ordering, Reverse};
use std::collections::HashMap;

use jiff::Timestamp;
use kcm_model::{Phase, Pod};

/// How many related pods each node has.
pub(super) type Crowds = HashMap<String, usize>;

/// How far a pod has come towards serving.
pub fn usefulness(pod: &Pod) -> impl Ord + use<> {
    let phase = match pod.phase {
        Phase::Unknown => 1,
        Phase::Running => 2,
        Phase::Pending | Phase::Succeeded | Phase::Failed => 0,
    };
    (!pod.node_name.is_empty(), phase, pod.ready)
}

/// Sorts pods so that those whose loss costs least come first.
pub(super) fn deletion_order<'a>(mut pods: Vec<&'a Pod>, crowds: &Crowds, now: Timestamp) -> Vec<&'a Pod> {
    // The cache's order is arbitrary, and ties should not be.
    pods.sort_unstable_by_key(|pod| &pod.meta.key.name);
    merge_sort(&pods, &|a, b| compare(a, b, crowds, now))
}

fn compare(a: &Pod, b: &Pod, crowds: &Crowds, now: Timestamp) -> Ordering {
    let worth = |pod: &Pod| (usefulness(pod), pod.deletion_cost, Reverse(crowds.get(&*pod.node_name)));
    let restarts = |pod: &Pod| Reverse((pod.restarts, pod.sidecar_restarts));
    // Younger first, on a logarithmic scale. Among pods of about one age the UID picks at random.
    let by_age = |since: fn(&Pod) -> Option<Timestamp>| match (since(a), since(b)) {
        (Some(x), Some(y)) if x != y => {
            (age_bucket(x, now), &a.meta.uid).cmp(&(age_bucket(y, now), &b.meta.uid))
        }
        (x, y) => x.is_some().cmp(&y.is_some()),
    };
    (worth(a).cmp(&worth(b)))
        .then_with(|| by_age(|pod| pod.ready_since))
        .then_with(|| restarts(a).cmp(&restarts(b)))
        .then_with(|| by_age(|pod| pod.meta.created))
}

/// `None`, which sorts first, is for times that are not yet past.
fn age_bucket(since: Timestamp, now: Timestamp) -> Option<u32> {
    now.duration_since(since).as_nanos().checked_ilog2()
}

/// `compare` is not transitive, and the standard sorts may panic on such an order.
fn merge_sort<T: Copy>(items: &[T], compare: &impl Fn(T, T) -> Ordering) -> Vec<T> {
    if items.len() < 2 {
        return items.to_vec();
    }
    let (left, right) = items.split_at(items.len() / 2);
    let mut right = merge_sort(right, compare).into_iter().peekable();
    let mut merged = Vec::with_capacity(items.len());
    for item in merge_sort(left, compare) {
        merged.extend(std::iter::from_fn(|| right.next_if(|&other| compare(other, item).is_lt())));
        merged.push(item);
    }
    merged.extend(right);
    merged
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

    fn crowds() -> Crowds {
        Crowds::from([("n".to_owned(), 1), ("crowded".to_owned(), 2)])
    }

    fn ago(seconds: i64) -> Option<Timestamp> {
        Some(Timestamp::constant(NOW.as_second() - seconds, 0))
    }

    fn ready(uid: &str, seconds: i64, restarts: i32) -> Pod {
        let mut pod =
            Pod { node_name: "n".into(), phase: Phase::Running, ready: true, restarts, ..Pod::default() };
        (pod.meta.uid, pod.ready_since) = (uid.into(), ago(seconds));
        pod
    }

    fn created(uid: &str, seconds: i64) -> Pod {
        let mut pod = ready(uid, 5, 0);
        pod.meta.created = ago(seconds);
        pod
    }

    #[test]
    fn the_first_rule_that_separates_two_pods_decides() {
        let base = || ready("1", 40, 0);
        let unready = |phase| Pod { phase, ready: false, ready_since: None, ..base() };
        for (first, second) in [
            (Pod { node_name: "".into(), ..base() }, unready(Phase::Pending)),
            (unready(Phase::Pending), unready(Phase::Unknown)),
            (unready(Phase::Unknown), unready(Phase::Running)),
            (unready(Phase::Running), Pod { deletion_cost: -5, ..base() }),
            (Pod { deletion_cost: -5, ..base() }, ready("0", 1, 9)),
            (base(), Pod { deletion_cost: 100, ..ready("0", 1, 9) }),
            (base(), Pod { node_name: "crowded".into(), deletion_cost: 1, ..base() }),
            (Pod { node_name: "crowded".into(), ..base() }, ready("0", 1, 9)),
            (Pod { ready_since: None, ..base() }, ready("0", -5, 0)),
            (ready("9", -5, 0), ready("1", 1, 0)),
            (ready("9", 33, 0), ready("1", 36, 0)),
            (ready("1", 66, 0), ready("9", 62, 5)),
            (ready("9", 40, 3), Pod { sidecar_restarts: 7, ..base() }),
            (Pod { sidecar_restarts: 1, ..ready("9", 40, 0) }, base()),
            (created("9", 33), created("1", 36)),
            (created("1", 66), created("9", 62)),
        ] {
            assert_eq!(deletion_order(vec![&second, &first], &crowds(), NOW), [&first, &second]);
            assert_eq!(deletion_order(vec![&first, &second], &crowds(), NOW), [&first, &second]);
        }
        assert_eq!(compare(&created("1", 60), &created("9", 60), &crowds(), NOW), Ordering::Equal);
    }

    #[test]
    fn a_cyclic_order_still_yields_every_pod_once() {
        let cycle = [ready("3", 40, 5), ready("1", 40, 0), ready("2", 50, 0)];
        assert!((0..3).all(|n| compare(&cycle[n], &cycle[(n + 1) % 3], &crowds(), NOW).is_lt()));
        let pods: Vec<_> = cycle.iter().cycle().take(300).cloned().collect();
        let order = deletion_order(pods.iter().collect(), &crowds(), NOW);
        assert_eq!(order.len(), 300);
        assert_eq!(order.into_iter().map(std::ptr::from_ref).collect::<HashSet<_>>().len(), 300);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn on_a_proper_order_the_sort_is_a_stable_one(mut items: Vec<(u8, u8)>) {
            let sorted = merge_sort(&items, &|a, b| (a.0 % 4).cmp(&(b.0 % 4)));
            items.sort_by_key(|item| item.0 % 4);
            prop_assert_eq!(sorted, items);
        }
    }
}
