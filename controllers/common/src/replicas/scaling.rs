//! Closing the gap between the pods that an owner has and those that it wants.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use kcm_client::metrics::histogram;
use kcm_informer::{Cached, Document, View};
use kcm_model::{Pod, ReplicaOwner};
use kcm_runtime::Writer;
use prometheus::Histogram;

use super::REPLICA_FAILURE;
use crate::pods::{self, CreatePause, FAILED_CREATE, Failure, template};

pub(super) static AGE_RATIOS: LazyLock<Histogram> = LazyLock::new(|| {
    histogram(
        "replicaset_controller_sorting_deletion_age_ratio",
        "The age of each ready pod chosen for deletion, against that of its youngest ready sibling.",
        [0.25, 0.5, 1.0, 2.0, 4.0, 8.0],
    )
});

/// What one sync does about the number of an owner's children.
#[derive(Debug, PartialEq)]
pub enum Scaling<'a, C> {
    /// It is right.
    Nothing,
    /// Makes so many.
    Create(usize),
    /// Deletes these.
    Delete(Vec<&'a C>),
}

impl<'a, C> Scaling<'a, C> {
    /// Changes the number by at most `burst`. Children whose delete is in doubt go first, so that a repeat costs no
    /// other; then those that `order` puts first.
    pub fn plan(
        wanted: usize,
        children: &'a [Arc<C>],
        burst: usize,
        may_be_gone: impl Fn(&C) -> bool,
        order: impl FnOnce(Vec<&'a C>) -> Vec<&'a C>,
    ) -> Self {
        let count = children.len().abs_diff(wanted).min(burst);
        if count == 0 {
            return Self::Nothing;
        }
        if children.len() < wanted {
            return Self::Create(count);
        }
        let (mut victims, others): (Vec<_>, _) =
            children.iter().map(Arc::as_ref).partition(|child| may_be_gone(child));
        victims.extend(order(others));
        victims.truncate(count);
        Self::Delete(victims)
    }
}

pub(super) fn create<V: View + Deref<Target = ReplicaOwner>>(
    owner: &Document<V>,
    count: usize,
    pause: &mut CreatePause,
    writer: &mut Writer<'_>,
) -> Option<Failure> {
    let manifest = match template::pod_manifest(owner) {
        Ok(manifest) => manifest,
        Err(error) => return Some(Failure { reason: FAILED_CREATE, message: error.to_string() }),
    };
    if owner.status.conditions.get(REPLICA_FAILURE).is_some_and(|failure| failure.reason == FAILED_CREATE) {
        writer.retrying_creates();
    }
    let creation = pods::create(writer, &owner.meta().key.namespace, &manifest, &vec![""; count], |_, _| {});
    pause.note(owner, &creation);
    creation.failure
}

pub(super) fn delete(
    victims: &[&Pod],
    all: &[Arc<Pod>],
    now: Timestamp,
    writer: &mut Writer<'_>,
) -> Option<Failure> {
    let age = |pod: &Pod| Some(now.duration_since(pod.meta.created.filter(|_| pod.ready)?).as_secs_f64());
    let youngest = all.iter().filter_map(|pod| age(pod)).fold(f64::INFINITY, f64::min);
    victims
        .iter()
        .filter_map(|pod| age(pod))
        .filter(|_| youngest > 0.0)
        .for_each(|age| AGE_RATIOS.observe(age / youngest));
    pods::delete(writer, victims).1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_closes_the_gap_up_to_the_burst_and_repeats_doubtful_deletes() {
        let pods = [1, 2, 3].map(|deletion_cost| Arc::new(Pod { deletion_cost, ..Pod::default() }));
        let plan = |wanted, burst, doubtful| {
            Scaling::plan(wanted, &pods, burst, |pod| pod.deletion_cost == doubtful, |pods| pods)
        };
        assert_eq!(plan(3, 500, 3), Scaling::Nothing);
        assert_eq!(plan(5, 500, 0), Scaling::Create(2));
        assert_eq!(plan(1200, 500, 0), Scaling::Create(500));
        assert_eq!(plan(0, 2, 0), Scaling::Delete(vec![&*pods[0], &pods[1]]));
        assert_eq!(plan(1, 500, 3), Scaling::Delete(vec![&*pods[2], &pods[0]]));
    }
}
