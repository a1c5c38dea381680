//! The promises that must have held at every moment.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Instant;

use crate::churn::{STEADY, SURGE};
use crate::history::State;

const PROMISES: usize = 5;

#[derive(Default)]
pub struct Verdict {
    /// How often each promise was put to the test.
    pub checks: BTreeMap<&'static str, usize>,
    pub findings: Vec<String>,
}

impl Verdict {
    /// A run in which a promise was never put to the test shows nothing about it.
    pub fn gap(&self) -> Option<String> {
        (self.checks.len() < PROMISES)
            .then(|| format!("only {} of {PROMISES} promises were checked", self.checks.len()))
    }
}

/// A process leads once, so the times from its first write to its last must not overlap with another's.
pub fn of_terms(terms: &[(usize, RangeInclusive<Instant>)]) -> Vec<String> {
    let pairs = terms.iter().flat_map(|earlier| terms.iter().map(move |later| (earlier, later)));
    pairs
        .filter(|((a, earlier), (b, later))| a != b && earlier.contains(later.start()))
        .map(|((a, earlier), (b, later))| {
            format!(
                "process {a} still wrote {:?} after process {b} had begun",
                *earlier.end() - *later.start()
            )
        })
        .collect()
}

#[derive(Default)]
struct World<'h> {
    present: HashMap<&'h str, &'h State>,
    dependents: HashMap<&'h str, HashSet<&'h str>>,
    /// The size of each object at each generation.
    sizes: HashMap<&'h str, BTreeMap<u64, u64>>,
    /// The namespaces that are being emptied, which takes no heed of owners.
    closing: HashSet<&'h str>,
    verdict: Verdict,
}

/// `collected` are the UIDs that the garbage collector has asked to delete, and no one else by name.
pub fn of_history(history: &[State], collected: &HashSet<String>) -> Verdict {
    let mut world = World::default();
    for state in history {
        let before = world.record(state);
        if collected.contains(&state.uid) && !world.closing.contains(&*state.namespace) {
            world.check_collection(before, state);
        }
        world.check_size(before, state);
        world.check_ties(before, state);
    }
    world.verdict
}

impl<'h> World<'h> {
    /// Returns the state before.
    fn record(&mut self, state: &'h State) -> Option<&'h State> {
        self.sizes.entry(&state.uid).or_default().insert(state.generation, state.size);
        if state.kind == "Namespace" {
            self.closing.remove(&*state.name);
            self.closing.extend(state.is_terminating.then_some(&*state.name));
        }
        for owner in &state.owners {
            self.dependents.entry(owner).or_default().insert(&state.uid);
        }
        if state.is_gone { self.present.remove(&*state.uid) } else { self.present.insert(&state.uid, state) }
    }

    fn require(&mut self, promise: &'static str, state: &State, holds: bool) {
        *self.verdict.checks.entry(promise).or_default() += 1;
        let State { kind, name, version, .. } = state;
        self.verdict
            .findings
            .extend((!holds).then(|| format!("{promise}: not so for {kind} {name} at version {version}")));
    }

    fn check_collection(&mut self, before: Option<&State>, state: &State) {
        if before.is_some_and(|before| !before.is_terminating) && (state.is_terminating || state.is_gone) {
            let is_going =
                |owner: &String| self.present.get(&**owner).is_none_or(|owner| owner.is_in_foreground);
            self.require(
                "garbage has no live owner",
                state,
                !state.owners.is_empty() && state.owners.iter().all(is_going),
            );
        }
    }

    /// A controller may act on any size that its object has had since the last one that it reported on.
    fn check_size(&mut self, before: Option<&State>, state: &State) {
        let Some(owner) = state.owners.first().and_then(|owner| self.present.get(&**owner).copied()) else {
            return;
        };
        let most = self.sizes[&*owner.uid]
            .range(owner.observed_generation..)
            .map(|(_, size)| *size)
            .max()
            .unwrap_or_default();
        let siblings = self.dependents[&*owner.uid].iter().filter_map(|uid| self.present.get(uid));
        let siblings = siblings.filter(|sibling| sibling.kind == state.kind && sibling.is_live);
        let holds = match (&*state.kind, &*owner.kind) {
            ("ReplicaSet", "Deployment") if state.size > before.map_or(0, |before| before.size) => {
                siblings.map(|set| set.size).sum::<u64>() <= most + SURGE
            }
            ("Pod", _) if before.is_some() => return,
            ("Pod", "DaemonSet") => siblings.filter(|pod| pod.tie == state.tie).count() == 1,
            ("Pod", "StatefulSet") => state
                .name
                .rsplit('-')
                .next()
                .and_then(|ordinal| ordinal.parse().ok())
                .is_some_and(|ordinal: u64| ordinal < most),
            ("Pod", _) => siblings.count() as u64 <= most,
            _ => return,
        };
        self.require("a workload keeps its bounds", state, holds);
    }

    fn check_ties(&mut self, before: Option<&State>, state: &State) {
        match &*state.kind {
            "Node" => {
                let is_rival =
                    |other: &&State| other.kind == "Node" && other.uid != state.uid && other.tie == state.tie;
                self.require(
                    "a range has one node",
                    state,
                    state.tie.is_empty() || !self.present.values().any(is_rival),
                );
                self.require(
                    "a healthy node is not lost",
                    state,
                    !(state.name.starts_with(STEADY) && state.is_given_up),
                );
            }
            "PersistentVolume" => {
                let is_faithful = before.is_none_or(|before| before.tie == state.tie);
                let is_wanted = self.present.contains_key(&*state.tie);
                self.require(
                    "a volume stays with its claim",
                    state,
                    is_faithful && !(state.is_given_up && is_wanted),
                );
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// From `Kind name owner`, with more fields set by `change`.
    fn state(line: &str, change: fn(&mut State)) -> State {
        let words = Vec::from_iter(line.split(' ').map(str::to_owned));
        let (kind, name, owners) = (words[0].clone(), words[1].clone(), words[2..].to_vec());
        let mut state =
            State { kind, uid: name.clone(), name, owners, is_live: true, size: 1, ..State::default() };
        change(&mut state);
        state
    }

    #[test]
    fn each_promise_is_broken_by_the_last_change_and_not_before() {
        let plain = |line| state(line, |_| {});
        let tied = |line| state(line, |state| state.tie = "x".to_owned());
        for (promise, history) in [
            (
                "garbage",
                vec![
                    plain("Job a"),
                    plain("Secret litter a"),
                    state("Secret litter a", |state| state.is_gone = true),
                ],
            ),
            ("a workload", vec![plain("ReplicaSet a"), plain("Pod b a"), plain("Pod c a")]),
            ("a workload", vec![plain("StatefulSet a"), plain("Pod a-0 a"), plain("Pod a-1 a")]),
            ("a workload", vec![plain("DaemonSet a"), plain("Pod b a"), tied("Pod c a"), tied("Pod d a")]),
            (
                "a workload",
                vec![
                    plain("Deployment a"),
                    state("ReplicaSet b a", |state| state.size = 3),
                    plain("ReplicaSet c a"),
                ],
            ),
            ("a range", vec![tied("Node a"), tied("Node b")]),
            ("a healthy node", vec![state("Node steady-0", |state| state.is_given_up = true)]),
            ("a volume", vec![tied("PersistentVolume a"), plain("PersistentVolume a")]),
            (
                "a volume",
                vec![
                    plain("PersistentVolumeClaim x"),
                    state("PersistentVolume a", |state| {
                        (state.tie, state.is_given_up) = ("x".to_owned(), true)
                    }),
                ],
            ),
        ] {
            let findings = |history| of_history(history, &["litter".to_owned()].into()).findings;
            assert_eq!(findings(&history[..history.len() - 1]), [""; 0]);
            assert!(
                matches!(&findings(&history)[..], [finding] if finding.starts_with(promise)),
                "{history:?}"
            );
        }
    }

    #[test]
    fn terms_may_follow_but_not_overlap() {
        let start = Instant::now();
        let term = |number, first, last| {
            (number, start + Duration::from_secs(first)..=start + Duration::from_secs(last))
        };
        assert_eq!(of_terms(&[term(2, 6, 9), term(1, 0, 5)]), [""; 0]);
        assert_eq!(
            of_terms(&[term(2, 6, 9), term(1, 0, 7)]),
            ["process 1 still wrote 1s after process 2 had begun"]
        );
    }
}
