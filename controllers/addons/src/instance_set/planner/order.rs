//! Which members are created, removed and updated next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use kcm_model::Portion;

use crate::instance_set::model::Flaw;
use crate::instance_set::model::name::Name;
use crate::instance_set::model::spec::{MemberStrategy, Role, SetSpec, UpdateType, role_named};

/// What matters of a pod or an Instance that exists.
#[derive(Clone, Debug)]
pub struct Standing {
    pub state: State,
    /// Whether it lets the next one be created.
    pub is_available: bool,
    /// Empty if it has none.
    pub role: String,
    pub is_outdated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// Available, with no change under way.
    Serving,
    /// It will be serving if it is left alone.
    Settling,
    /// Not serving, so changing it costs nothing.
    Down,
    /// Serving, but with a change under way that could end that at any time.
    Stalled,
    /// It has not started, so replacing it costs nothing.
    Pending,
    Leaving,
    /// Its cluster is out of reach.
    Unknown,
}

pub type Standings = BTreeMap<Name, Standing>;

/// A spec's limits, as numbers.
#[derive(Debug)]
pub struct Rules<'a> {
    /// `None` for one at a time, in order.
    concurrency: Option<usize>,
    window: usize,
    max_unavailable: usize,
    strategy: MemberStrategy,
    roles: &'a [Role],
}

#[derive(Debug, Default, PartialEq)]
pub struct Scaling<'a> {
    pub create: Vec<&'a Name>,
    /// Those that are leaving already among them.
    pub remove: Vec<&'a Name>,
}

impl<'a> Rules<'a> {
    /// Those of an Instance.
    pub fn for_one(roles: &'a [Role]) -> Self {
        Self {
            concurrency: None,
            window: usize::MAX,
            max_unavailable: 1,
            strategy: MemberStrategy::Serial,
            roles,
        }
    }

    pub fn of(spec: &SetSpec, roles: &'a [Role]) -> Result<Self, Flaw> {
        let (replicas, strategy) = (spec.replicas(), &spec.instance_update_strategy);
        let invalid =
            |field: &'static str| move |_| Flaw(format!("spec.{field} is neither a number nor a percentage"));
        let mut rules = Self { strategy: spec.member_update_strategy, ..Self::for_one(roles) };
        if spec.pod_management_policy == "Parallel" {
            let all = Portion::Percent("100%".into());
            let portion = spec.parallel_pod_management_concurrency.as_ref().unwrap_or(&all);
            let count = portion.at_least(replicas).map_err(invalid("parallelPodManagementConcurrency"))?;
            let spares_one = matches!(portion, Portion::Percent(_)) && *portion != all;
            rules.concurrency = Some(count.min(replicas.saturating_sub(spares_one.into())).max(1) as usize);
        }
        let limits = Some(&strategy.rolling_update).filter(|_| strategy.r#type == UpdateType::RollingUpdate);
        if let Some(portion) = limits.and_then(|limits| limits.replicas.as_ref()) {
            rules.window = portion
                .at_least(replicas)
                .map_err(invalid("instanceUpdateStrategy.rollingUpdate.replicas"))?
                as usize;
        }
        if let Some(portion) = limits.and_then(|limits| limits.max_unavailable.as_ref()) {
            let count = portion
                .at_most(replicas)
                .map_err(invalid("instanceUpdateStrategy.rollingUpdate.maxUnavailable"))?;
            rules.max_unavailable = count.max(1) as usize;
        }
        Ok(rules)
    }

    pub fn scale<'n>(&self, wanted: &BTreeSet<&'n Name>, existing: &'n Standings) -> Scaling<'n> {
        let missing = wanted.iter().copied().filter(|name| !existing.contains_key(name));
        let surplus = existing.iter().rev().filter(|(name, _)| !wanted.contains(name));
        let is_known =
            |(name, member): (&'n Name, &Standing)| (member.state != State::Unknown).then_some(name);
        let Some(concurrency) = self.concurrency else {
            let has_turn = |name: &&Name| {
                let before = wanted.range::<&Name, _>(..*name).next_back();
                before.is_none_or(|before| existing.get(before).is_some_and(|member| member.is_available))
            };
            return Scaling {
                create: missing.take(1).filter(has_turn).collect(),
                remove: surplus.take(1).filter_map(is_known).collect(),
            };
        };
        let unavailable =
            existing.iter().filter(|(name, member)| wanted.contains(name) && !member.is_available).count();
        let budget = concurrency.saturating_sub(unavailable);
        let create: Vec<_> = missing.take(budget).collect();
        Scaling { remove: surplus.filter_map(is_known).take(budget - create.len()).collect(), create }
    }

    /// The members to change now, in order.
    pub fn round<'n>(&self, wanted: &BTreeSet<&Name>, existing: &'n Standings) -> Vec<&'n Name> {
        let mut members = Vec::from_iter(existing.iter().filter(|(name, _)| wanted.contains(name)));
        members.sort_by_cached_key(|&(name, member)| (self.priority(member), Reverse(name)));
        let window = &members[..members.len().min(self.window)];

        // These may be what holds everything else up. One goes at a time, in case they only seem to be down.
        let first_outdated =
            |state| window.iter().find(|(_, member)| member.is_outdated && member.state == state);
        let is_one_leaving = members.iter().any(|(_, member)| member.state == State::Leaving);
        if let Some((name, _)) =
            first_outdated(State::Pending).or(first_outdated(State::Down).filter(|_| !is_one_leaving))
        {
            return vec![name];
        }
        // It has had its turn, so a newer spec disturbs nothing that the last one would not.
        let is_out =
            |(_, member): &&(&Name, &Standing)| !matches!(member.state, State::Serving | State::Stalled);
        let has_room = members.iter().filter(is_out).count() < self.max_unavailable;
        if let Some((name, _)) = first_outdated(State::Stalled).filter(|_| has_room) {
            return vec![name];
        }
        if members.len() != wanted.len() || members.len() != existing.len() {
            return Vec::new();
        }
        let unavailable = members.iter().filter(|(_, member)| member.state != State::Serving).count();
        let budget = self.max_unavailable.saturating_sub(unavailable).min(self.allowance(&members));
        let reached = window.iter().take_while(|(_, member)| self.is_steady(member));
        reached.filter(|(_, member)| member.is_outdated).map(|&(name, _)| name).take(budget).collect()
    }

    fn priority(&self, member: &Standing) -> i64 {
        role_named(self.roles, &member.role).map_or(0, |role| role.update_priority)
    }

    fn is_steady(&self, member: &Standing) -> bool {
        member.state == State::Serving && (self.roles.is_empty() || !member.role.is_empty())
    }

    /// How many of the sorted members their roles allow to change: those of the first wave that is not done.
    fn allowance(&self, members: &[(&Name, &Standing)]) -> usize {
        let below = |limit: i64| members.partition_point(|(_, member)| self.priority(member) < limit);
        let priorities = |of_quorum: bool| {
            self.roles
                .iter()
                .filter(move |role| role.participates_in_quorum || !of_quorum)
                .map(|role| role.update_priority)
        };
        let waves = match (self.strategy, priorities(true).min(), priorities(false).max()) {
            (MemberStrategy::Serial, _, Some(_)) => members.chunks(1).collect(),
            (MemberStrategy::BestEffortParallel, Some(quorum), Some(top)) => {
                let (others, leaders) = members.split_at(below(top));
                let (learners, voters) = others.split_at(below(quorum));
                let (first, second) = voters.split_at(voters.len() / 2);
                vec![learners, first, second, leaders]
            }
            _ => vec![members],
        };
        let is_done = |(_, member): &(&Name, &Standing)| self.is_steady(member) && !member.is_outdated;
        let wave = waves.into_iter().find(|wave| !wave.iter().all(is_done)).unwrap_or_default();
        wave.iter().filter(|(_, member)| member.is_outdated).count()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::instance_set::model::read;

    /// A word for each ordinal: `-` if missing, or else a letter for its state, `*` if outdated, and its role.
    fn decide(spec: &Value, members: &str) -> String {
        let roles = json!([
            {"name": "Leader", "updatePriority": 5, "participatesInQuorum": true},
            {"name": "follower", "updatePriority": 4, "participatesInQuorum": true},
            {"name": "learner", "updatePriority": 2},
        ]);
        let roles: Vec<Role> = if members.contains(':') { read(&roles, "").unwrap() } else { Vec::new() };
        let standing = |(ordinal, word): (i64, &str)| {
            let states = [
                State::Serving,
                State::Settling,
                State::Down,
                State::Pending,
                State::Leaving,
                State::Unknown,
                State::Stalled,
            ];
            let state = states["SWDPLUT".find(&word[..1])?];
            let role = word.split_once(':').map_or("", |(_, role)| role).to_owned();
            let is_available = state == State::Serving;
            Some((
                Name::new("db", "", ordinal),
                Standing { state, is_available, role, is_outdated: word.contains('*') },
            ))
        };
        let existing: Standings = (0..).zip(members.split_whitespace()).filter_map(standing).collect();
        let spec: SetSpec = read(spec, "").unwrap();
        let names = Vec::from_iter((0..spec.replicas().into()).map(|ordinal| Name::new("db", "", ordinal)));
        let (rules, wanted) = (Rules::of(&spec, &roles).unwrap(), names.iter().collect());
        let Scaling { create, remove } = rules.scale(&wanted, &existing);
        let steps = [("+", create), ("-", remove), ("~", rules.round(&wanted, &existing))];
        let words = steps
            .iter()
            .flat_map(|(sign, names)| names.iter().map(move |name| format!("{sign}{}", &name[3..])));
        Vec::from_iter(words).join(" ")
    }

    #[test]
    fn scaling_keeps_its_order_or_its_budget() {
        let ordered = json!({"replicas": 3});
        let parallel = |replicas, concurrency: Value| json!({"replicas": replicas, "podManagementPolicy": "Parallel", "parallelPodManagementConcurrency": concurrency});
        for (spec, members, expected) in [
            (&ordered, "", "+0"),
            (&ordered, "W", ""),
            (&ordered, "D S -", "+2"),
            (&ordered, "S - S D S", "+1 -4"),
            (&ordered, "S S S S L", "-4"),
            (&ordered, "S U - S U", ""),
            (&parallel(5, json!("50%")), "", "+0 +1 +2"),
            (&parallel(5, json!("50%")), "S P P", "+3"),
            (&parallel(5, json!("90%")), "", "+0 +1 +2 +3"),
            (&parallel(2, json!(9)), "", "+0 +1"),
            (&parallel(1, json!("50%")), "", "+0"),
            (&parallel(2, Value::Null), "S - S S L", "+1 -4"),
            (&parallel(2, Value::Null), "S U S U", "-2"),
            (&parallel(0, Value::Null), "S S", "-1"),
        ] {
            assert_eq!(decide(spec, members), expected, "{spec} {members}");
        }
    }

    #[test]
    fn a_round_keeps_to_its_window_budget_and_waves() {
        let spec = |replicas, strategy: &str, limits: Value| json!({"replicas": replicas, "memberUpdateStrategy": strategy, "instanceUpdateStrategy": {"rollingUpdate": limits}});
        let (one, all) = (json!({}), json!({"maxUnavailable": "100%"}));
        let (serial, waves) = (spec(3, "Serial", one.clone()), spec(6, "BestEffortParallel", all.clone()));
        let (bold, windowed) =
            (spec(3, "Serial", all.clone()), spec(5, "Serial", json!({"replicas": "50%"})));
        for (spec, members, expected) in [
            (&serial, "S* S* S*", "~2"),
            (&serial, "S* S* D", ""),
            (&serial, "W* S* S*", ""),
            (&serial, "U* S* S*", ""),
            (&serial, "S* S* S* S", "-3"),
            (&serial, "D* D* S*", "~1"),
            (&serial, "D* L* S*", ""),
            (&serial, "P* L* D*", "~0"),
            (&serial, "D* - -", "~0"),
            (&serial, "S* T* S*", "~1"),
            (&serial, "D T* S*", ""),
            (&serial, "S*:follower S*:leader S:follower", "~0"),
            (&serial, "S*:follower S*:leader S", ""),
            (&bold, "S* S* S*", "~2 ~1 ~0"),
            (&bold, "S* W S*", "~2"),
            (&bold, "S*:follower S*:leader S*:follower", "~2"),
            (&bold, "U*:follower S*:leader S:follower", ""),
            (&spec(3, "Parallel", all), "S*:follower S*:leader S*:follower", "~2 ~0 ~1"),
            (&windowed, "S* S* S* S S", "~2"),
            (&windowed, "D* S* S S S", ""),
            (&waves, "S*:leader S*:follower S*:follower S*:follower S*:follower S*:learner", "~5"),
            (&waves, "S*:leader S*:follower S*:follower S*:follower S*:follower S:learner", "~4 ~3"),
            (&waves, "S*:leader S*:follower S*:follower S:follower S:follower S:learner", "~2 ~1"),
            (&waves, "S*:leader S:follower S:follower S:follower S:follower S:learner", "~0"),
            (
                &spec(6, "BestEffortParallel", one),
                "S*:leader S*:follower S*:follower S*:follower S*:follower S:learner",
                "~4",
            ),
        ] {
            assert_eq!(decide(spec, members), expected, "{spec} {members}");
        }
    }
}
