//! Which nodes get a pod next, and which pods go.

use kcm_model::daemon_set::Strategy;
use kcm_model::{InvalidPortion, Pod};

use super::posts::{Post, Posts, Welcome};

#[derive(Default)]
pub(super) struct Plan<'a> {
    /// Nodes.
    pub create: Vec<&'a str>,
    pub delete: Vec<&'a Pod>,
    /// Pods that have ended, with their nodes. They are deleted too, but failed ones not too often.
    pub finished: Vec<(&'a str, &'a Pod)>,
}

/// The active pods of a node that are kept: the oldest of the present template, and the oldest of any other.
struct Pair<'a> {
    new: Option<&'a Pod>,
    old: Option<&'a Pod>,
}

impl<'a> Pair<'a> {
    fn of(posts: &Posts<'a>, post: &Post<'a>) -> Self {
        let oldest = |is_updated| {
            post.pods
                .iter()
                .copied()
                .find(|pod| !pod.meta.is_terminating() && posts.is_updated(pod) == is_updated)
        };
        Self { new: oldest(true), old: oldest(false) }
    }
}

/// `may_be_gone` passes the pods whose delete may have gone through unseen.
pub(super) fn plan<'a>(
    posts: &Posts<'a>,
    may_be_gone: impl Fn(&Pod) -> bool,
) -> Result<Plan<'a>, InvalidPortion> {
    let mut plan = Plan::default();
    let Strategy::RollingUpdate { rolling_update } = &posts.set.spec.update_strategy else {
        plan.staff(posts, false);
        return Ok(plan);
    };
    let wanted = posts.by_node.values().filter(|post| post.welcome == Welcome::Wanted).count() as u32;
    let (surge, unavailable) =
        (rolling_update.max_surge.at_least(wanted)?, rolling_update.max_unavailable.at_least(wanted)?);
    plan.staff(posts, rolling_update.max_surge.at_least(1)? > 0);
    // An update goes by the pods that are left once every node is staffed.
    if plan.delete.is_empty() {
        match surge {
            0 => plan.replace(posts, unavailable.max(1) as usize, may_be_gone),
            _ => plan.surge(posts, surge as usize, wanted as usize),
        }
    }
    Ok(plan)
}

impl<'a> Plan<'a> {
    /// Gives each node the number of pods that it should have, whatever their template.
    fn staff(&mut self, posts: &Posts<'a>, may_surge: bool) {
        for (&node, post) in &posts.by_node {
            let living = post.pods.iter().copied().filter(|pod| !pod.meta.is_terminating());
            match post.welcome {
                // Bound ones are left to the pod garbage collector, which makes sure that the node is gone.
                Welcome::Gone => self.delete.extend(living.filter(|pod| pod.node_name.is_empty())),
                Welcome::Unwanted => self.delete.extend(living),
                Welcome::Wanted | Welcome::Suffered => {
                    let (finished, active): (Vec<_>, Vec<_>) = living.partition(|pod| pod.has_finished());
                    let is_vacant =
                        post.pods.is_empty() || (may_surge && active.is_empty() && finished.is_empty());
                    self.create.extend((is_vacant && post.welcome == Welcome::Wanted).then_some(node));
                    self.finished.extend(finished.into_iter().map(|pod| (node, pod)));
                    self.thin_out(posts, active, may_surge);
                }
            }
        }
    }

    fn thin_out(&mut self, posts: &Posts<'a>, active: Vec<&'a Pod>, may_surge: bool) {
        let (new, old): (Vec<_>, Vec<_>) =
            active.into_iter().partition(|pod| !may_surge || posts.is_updated(pod));
        let is_relieved =
            new.first().zip(old.first()).is_some_and(|(new, old)| posts.is_available(new) || !old.ready);
        self.delete.extend(new.into_iter().skip(1).chain(old.into_iter().skip(usize::from(!is_relieved))));
    }

    /// Deletes old pods while enough nodes have an available one. Staffing then brings their successors.
    fn replace(&mut self, posts: &Posts<'a>, mut allowance: usize, may_be_gone: impl Fn(&Pod) -> bool) {
        let mut candidates = Vec::new();
        for post in posts.by_node.values() {
            match Pair::of(posts, post) {
                Pair { new: Some(new), old: None } if posts.is_available(new) => continue,
                Pair { new: None, old: Some(old) } if posts.is_available(old) && !may_be_gone(old) => {
                    candidates.push(old);
                    continue;
                }
                Pair { new: None, old: Some(old) } if !old.has_finished() => self.delete.push(old),
                _ => {}
            }
            allowance = allowance.saturating_sub(1);
        }
        self.delete.extend(candidates.into_iter().take(allowance));
    }

    /// Starts new pods beside old ones. Staffing then removes the old.
    fn surge(&mut self, posts: &Posts<'a>, mut allowance: usize, wanted: usize) {
        let (mut candidates, mut stranded, mut available) = (Vec::new(), Vec::new(), 0usize);
        for (&node, post) in &posts.by_node {
            let Pair { new, old } = Pair::of(posts, post);
            available += usize::from(old.or(new).is_some_and(|pod| posts.is_available(pod)));
            let Some(old) = old.filter(|old| !old.has_finished()) else { continue };
            match (new, post.welcome == Welcome::Wanted, posts.is_available(old)) {
                (Some(_), ..) => allowance = allowance.saturating_sub(1),
                (None, true, true) => candidates.push(node),
                (None, true, false) => self.create.push(node),
                (None, false, true) => stranded.push(old),
                (None, false, false) => self.delete.push(old),
            }
        }
        self.create.extend(candidates.into_iter().take(allowance));
        // A node that can get no new pod loses its old one only once it is not missed.
        self.delete.extend(stranded.into_iter().take(available.saturating_sub(wanted)));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use kcm_common::revisions::REVISION_LABEL;
    use kcm_informer::ObjectKey;
    use kcm_model::{Node, Taint};
    use serde_json::json;

    use super::*;
    use crate::testing::{NOW, document, pod, shared};

    /// A word for each node, with a letter for each of its pods: see [`pod`]. Lower case is the old template. `-` is
    /// no pod, `~` a NoSchedule taint and `!` a NoExecute one.
    fn planned([surge, unavailable]: [u32; 2], cluster: &str) -> String {
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        let spec = json!({"selector": {}, "template": {"spec": {}}, "updateStrategy": strategy, "minReadySeconds": 10});
        let set = document(json!({"metadata": {"name": "d"}, "spec": spec}), json!({}));
        let (mut nodes, mut pods) = (Vec::new(), Vec::new());
        for (number, word) in cluster.split(' ').enumerate() {
            let effects = [('~', "NoSchedule"), ('!', "NoExecute")]
                .into_iter()
                .filter(|&(sign, _)| word.contains(sign));
            let mut node = Node {
                taints: effects
                    .map(|(_, effect)| Taint { effect: effect.into(), ..Taint::default() })
                    .collect(),
                ..Node::default()
            };
            node.meta.key = ObjectKey::new("", &number.to_string());
            for (age, state) in word.chars().filter(char::is_ascii_alphabetic).enumerate() {
                let hash = if state.is_lowercase() { "old" } else { "new" };
                let pod =
                    pod(&format!("{number}.{age}"), state.to_ascii_uppercase(), &[(REVISION_LABEL, hash)]);
                pods.push(Pod { node_name: node.meta.key.name.clone(), ..pod });
            }
            nodes.push(Arc::new(node));
        }
        let (pods, hashes) = (shared(pods), ["new".to_owned()]);
        let plan = plan(&Posts::new(&set, &nodes, &pods, &hashes, NOW), |_| false).unwrap();
        let deleted = plan.delete.into_iter().chain(plan.finished.into_iter().map(|(_, pod)| pod));
        plan.create
            .iter()
            .map(|node| format!("+{node}"))
            .chain(deleted.map(|pod| format!("-{}", pod.meta.key.name)))
            .collect()
    }

    #[test]
    fn each_state_has_its_next_step() {
        for (bounds, cluster, expected) in [
            ([0, 1], "- A ~ ~A !A T", "+0-4.0"),
            ([0, 1], "AA F S", "-0.1-1.0-2.0"),
            ([0, 1], "a a a", "-0.0"),
            ([0, 2], "A a a a", "-1.0-2.0"),
            ([0, 2], "R a a", "-1.0"),
            ([0, 2], "t - a", "+1"),
            ([0, 1], "a u u", "-1.0-2.0"),
            ([0, 1], "a f", "-1.0"),
            ([1, 0], "a a", "+0"),
            ([1, 0], "aR a u", "+2"),
            ([1, 0], "aA a", "-0.0"),
            ([1, 0], "uP a", "-0.0"),
            ([1, 0], "tA a", "+1"),
            ([1, 0], "T", "+0"),
            ([1, 0], "F", "-0.0"),
            ([1, 0], "~a R", ""),
            ([1, 0], "~a A", "-0.0"),
        ] {
            assert_eq!(planned(bounds, cluster), expected, "{bounds:?} {cluster}");
        }
    }
}
