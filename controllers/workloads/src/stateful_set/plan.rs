//! Which pods to create and delete next.

use jiff::Timestamp;
use kcm_common::replicas::BURST_REPLICAS;
use kcm_model::stateful_set::Strategy;
use kcm_model::{Phase, Pod, StatefulSet};

use super::identity::{POD_NAME_LABEL, Roster, revision_of};

/// One sync's work, by ordinal.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan<'a> {
    pub create: Vec<u32>,
    /// Pending pods, which may be waiting for a claim that someone has deleted.
    pub furnish: Vec<u32>,
    /// Pods that have lost the label with their name.
    pub relabel: Vec<(u32, &'a Pod)>,
    pub delete: Vec<&'a Pod>,
    /// Whether it is the turn of the pods that are out of range.
    pub may_shrink: bool,
}

pub(super) fn plan<'a>(
    set: &StatefulSet,
    roster: &Roster<'a>,
    update_revision: &str,
    now: Timestamp,
) -> Plan<'a> {
    let (spec, mut plan) = (&set.spec, Plan::default());
    let is_sound = |pod: &Pod| {
        pod.is_serving() && !pod.meta.is_terminating() && pod.is_available(spec.min_ready_seconds, now)
    };

    for ordinal in spec.ordinals() {
        let pod = roster.get(&ordinal).copied();
        match pod {
            None => plan.create.push(ordinal),
            Some(pod) if pod.meta.is_terminating() => {}
            // Its successor can only come once its name is free.
            Some(pod) if pod.has_finished() => plan.delete.push(pod),
            Some(pod) => {
                plan.furnish.extend((pod.phase == Phase::Pending).then_some(ordinal));
                let is_labelled = pod.meta.labels.get(POD_NAME_LABEL) == Some(&pod.meta.key.name);
                plan.relabel.extend((!is_labelled).then_some((ordinal, pod)));
            }
        }
        if plan.create.len() == BURST_REPLICAS || !(spec.is_parallel() || pod.is_some_and(is_sound)) {
            return plan;
        }
    }

    plan.may_shrink = true;
    let surplus =
        || roster.iter().filter(|(ordinal, _)| !spec.ordinals().contains(ordinal)).map(|(_, &pod)| pod);
    if spec.is_parallel() {
        plan.delete.extend(surplus().rev().filter(|pod| !pod.meta.is_terminating()).take(BURST_REPLICAS));
    } else if let Some(last) = surplus().next_back() {
        // An unsound pod goes only if it is the only one, so that trouble further down stops the shrinking.
        let may_go = is_sound(last) || surplus().filter(|pod| !is_sound(pod)).count() == 1;
        plan.delete.extend((may_go && !last.meta.is_terminating()).then_some(last));
        return plan;
    }

    if let Strategy::RollingUpdate { rolling_update } = &spec.update_strategy {
        let partition = rolling_update.as_ref().map_or(0, |update| update.partition);
        let mut from_the_top =
            spec.ordinals().skip(partition as usize).rev().map(|ordinal| roster.get(&ordinal).copied());
        let next = from_the_top
            .find(|pod| !pod.is_some_and(|pod| is_sound(pod) && revision_of(pod) == update_revision));
        plan.delete
            .extend(next.flatten().filter(|pod| pod.is_active() && revision_of(pod) != update_revision));
    }
    plan
}

/// Whether a new pod gets the current revision, and not the update.
pub(super) fn is_held_back(set: &StatefulSet, ordinal: u32) -> bool {
    let position = ordinal.saturating_sub(set.spec.ordinals().start);
    match &set.spec.update_strategy {
        Strategy::OnDelete => false,
        Strategy::RollingUpdate { rolling_update: Some(update) } => position < update.partition,
        Strategy::RollingUpdate { rolling_update: None } => position < set.status.current_replicas,
    }
}

#[cfg(test)]
mod tests {
    use kcm_common::revisions::REVISION_LABEL;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{NOW, document, pod};

    /// `states` has a letter for each ordinal from 0: see [`pod`]. Lower case is the old revision, and `-` no pod.
    fn planned(changes: &Value, states: &str) -> String {
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {}});
        let spec = json!({"replicas": 3, "selector": {}, "template": {"spec": {}}, "updateStrategy": strategy, "minReadySeconds": 10});
        let set = document(json!({"metadata": {"name": "s"}, "spec": spec}), json!({"spec": changes}));
        let member = |(ordinal, state): (u32, char)| {
            let revision = if state.is_lowercase() { "old" } else { "new" };
            (ordinal, pod(&ordinal.to_string(), state.to_ascii_uppercase(), &[(REVISION_LABEL, revision)]))
        };
        let pods: Vec<_> = (0..).zip(states.chars()).filter(|&(_, state)| state != '-').map(member).collect();
        let plan = plan(&set, &pods.iter().map(|(ordinal, pod)| (*ordinal, pod)).collect(), "new", NOW);
        let deleted = plan.delete.iter().map(|pod| format!("-{}", pod.meta.key.name));
        plan.create.iter().take(5).map(|ordinal| format!("+{ordinal}")).chain(deleted).collect()
    }

    #[test]
    fn each_state_has_its_next_step() {
        let (ordered, parallel) = (json!({}), json!({"podManagementPolicy": "Parallel"}));
        let partitioned =
            json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}, "ordinals": {"start": 1}});
        for (changes, states, expected) in [
            (&ordered, "", "+0"),
            (&ordered, "A-A", "+1"),
            (&ordered, "R", ""),
            (&ordered, "AT", ""),
            (&ordered, "AFF", "-1"),
            (&ordered, "ASA", "-1"),
            (&ordered, "AAAAA", "-4"),
            (&ordered, "AUAAA", ""),
            (&ordered, "AAAAT", ""),
            (&ordered, "AAAAU", "-4"),
            (&ordered, "AAAUU", ""),
            (&ordered, "aaaa", "-3"),
            (&ordered, "aaa", "-2"),
            (&ordered, "aaA", "-1"),
            (&ordered, "aaR", ""),
            (&ordered, "uaA", ""),
            (&parallel, "-F-AUT", "+0+2-1-4-3"),
            (&parallel, "uaA", "-1"),
            (&parallel, "aaR", ""),
            (&parallel, "aa-", "+2"),
            (&parallel, "aaf", "-2"),
            (&partitioned, "A", "+1"),
            (&partitioned, "AAAA", "-0"),
            (&partitioned, "-aaA", "-2"),
            (&partitioned, "-aAA", ""),
            (&json!({"updateStrategy": {"type": "OnDelete"}}), "aaa", ""),
            (&json!({"podManagementPolicy": "Parallel", "replicas": i32::MAX}), "", "+0+1+2+3+4"),
        ] {
            assert_eq!(planned(changes, states), expected, "{changes} {states}");
        }
    }
}
