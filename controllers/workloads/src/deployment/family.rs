//! A Deployment and its ReplicaSets.

use std::sync::Arc;

use kcm_common::history::{revision_of_new, surplus_history};
use kcm_common::rollout::Bounds;
use kcm_informer::{Cached, Meta};
use kcm_model::deployment::Strategy;
use kcm_model::{Deployment, ReplicaSet};
use kcm_runtime::Result;

use super::annotations::{self, MADE_FROM, REVISION};

pub(super) struct Family<'a> {
    pub deployment: &'a Deployment,
    pub bounds: Bounds,
    /// The set of the present template.
    pub new: Option<Arc<ReplicaSet>>,
    /// The others, oldest first.
    pub old: Vec<Arc<ReplicaSet>>,
}

impl<'a> Family<'a> {
    /// The new set is found by its template and never by its name, so whoever named it is of no account.
    pub fn new(deployment: &'a Deployment, mut old: Vec<Arc<ReplicaSet>>) -> Result<Self> {
        let spec = &deployment.spec;
        let bounds = match &spec.strategy {
            Strategy::Recreate => Bounds::exact(spec.replicas),
            Strategy::RollingUpdate { rolling_update } => Bounds::rolling(spec.replicas, rolling_update)?,
        };
        old.sort_by(|a, b| a.meta().seniority().cmp(&b.meta().seniority()));
        let digest = spec.template.digest.to_string();
        let position = (old.iter().position(|set| set.template_digest == spec.template.digest))
            .or_else(|| old.iter().position(|set| set.annotations.get(MADE_FROM) == Some(&digest)));
        Ok(Self { deployment, bounds, new: position.map(|position| old.remove(position)), old })
    }

    pub fn all(&self) -> impl Iterator<Item = &ReplicaSet> {
        self.old.iter().chain(&self.new).map(Arc::as_ref)
    }

    pub fn is_new(&self, set: &ReplicaSet) -> bool {
        self.new.as_deref().is_some_and(|new| std::ptr::eq(new, set))
    }

    /// The revision that the new set has or should get, which is above all others.
    pub fn revision(&self) -> i64 {
        revision_of_new(self.new.as_deref().map(revision_of), self.old.iter().map(|set| revision_of(set)))
    }

    /// The empty sets among the lowest revisions that are beyond the history limit.
    pub fn surplus_history(&self) -> Vec<&Meta> {
        let mut history: Vec<_> = self.old.iter().collect();
        history.sort_by_key(|set| revision_of(set));
        let history = history.into_iter().map(|set| {
            (set.meta(), set.replicas == 0 && set.status.replicas == 0, set.status.observed_generation)
        });
        surplus_history(history, self.deployment.spec.revision_history_limit.unwrap_or(u32::MAX))
    }
}

pub(super) fn revision_of(set: &ReplicaSet) -> i64 {
    annotations::number(set, REVISION).unwrap_or_default()
}
