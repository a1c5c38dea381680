//! The controller of PodDisruptionBudgets.
//!
//! Goal: a budget's status says how many of its pods may be evicted now, and says none when that cannot be known. The
//! API server writes the same status as it grants evictions, so a write that conflicts is never repeated as it was.

mod scales;
mod stale;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kcm_client::Client;
use kcm_client::events::Severity::{Normal, Warning};
use kcm_common::claiming::{Owners, selected};
use kcm_common::notices::Notices;
use kcm_common::pods;
use kcm_informer::{Cached, Change, Factory, Informer, ObjectKey, Typed};
use kcm_model::disruption_budget::{PodDisruptionBudgetView, Spec, Status};
use kcm_model::{Condition, InvalidPortion, Pod, PodDisruptionBudget, Portion};
use kcm_runtime::{AnyController, Builder, IfChanged, Next, Reconciler, Result, Writer};
use scales::Scales;
pub use stale::controller as stale_conditions_controller;

use crate::time::remaining;

/// The name of this controller's service account.
pub const COMPONENT: &str = "disruption-controller";

/// How long a pod may stay after its eviction was granted or announced.
const GRACE_SECONDS: i64 = 120;
/// An owner can change its size without any pod changing.
const SCALE_RECHECK: Duration = Duration::from_secs(30);

struct Accountant {
    pods: Informer<Pod>,
    budgets: Owners<PodDisruptionBudgetView>,
    scales: Scales,
}

/// The controller. Run [`stale_conditions_controller`] beside it.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (own, pods, scales) =
        (factory.informer::<PodDisruptionBudget>()?, factory.informer::<Pod>()?, Scales::new(factory)?);
    let budgets = Owners::new(&own);
    let builder = Builder::with_queue_name("controllermanager", "disruption", client, &own)
        .watches(&pods, move |change| affected_by(change, &budgets));
    Ok(Box::new(scales.declare(builder).retries_within(SCALE_RECHECK).build(Accountant {
        pods,
        budgets: Owners::new(&own),
        scales,
    })))
}

fn affected_by(change: &Change<Pod>, budgets: &Owners<PodDisruptionBudgetView>) -> Vec<ObjectKey> {
    if change.is_background() || !pods::changed(change, |pod| pod.meta.is_terminating()) {
        return Vec::new();
    }
    let (new, old) = (change.object(), change.previous());
    let states = [Some(new), old.filter(|old| old.meta.labels != new.meta.labels)];
    states
        .into_iter()
        .flatten()
        .flat_map(|pod| budgets.selecting(&pod.meta))
        .map(|budget| budget.meta().key.clone())
        .collect()
}

impl Reconciler for Accountant {
    type Object = PodDisruptionBudget;
    type State = Notices;

    fn sync(
        &self,
        budget: &PodDisruptionBudget,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        notices.turn();
        let now = Timestamp::now();
        let (mut status, problem) = match self.count(budget, now, notices, writer) {
            Ok(status) => (status, None),
            Err(problem) => {
                (Status { disruptions_allowed: 0, ..budget.status.clone() }, Some(problem.to_string()))
            }
        };
        let (truth, reason) = match status.disruptions_allowed {
            _ if problem.is_some() => ("False", "SyncFailed"),
            0 => ("False", "InsufficientPods"),
            _ => ("True", "SufficientPods"),
        };
        let mut condition =
            Condition::new("DisruptionAllowed", truth, reason, problem.as_deref().unwrap_or_default(), now);
        condition.others.extend(
            (status.observed_generation > 0)
                .then(|| ("observedGeneration".to_owned(), status.observed_generation.into())),
        );
        status.conditions.set_in_place(condition);
        writer.change_status(budget, &budget.status, &status, IfChanged::Fail)?;
        let expiries = status.disrupted_pods.values().map(|&granted| remaining(granted, GRACE_SECONDS, now));
        Ok(Next::earliest(expiries.chain([goes_by_scale(&budget.spec).then_some(SCALE_RECHECK)])))
    }
}

impl Accountant {
    fn count(
        &self,
        budget: &PodDisruptionBudget,
        now: Timestamp,
        notices: &mut Notices,
        writer: &Writer<'_>,
    ) -> Result<Status> {
        let (key, spec) = (&budget.meta().key, &budget.spec);
        spec.selector.validate().inspect_err(|error| {
            notices.tell(writer, Warning, "NoPods", &format!("Failed to get pods: {error}"))
        })?;
        let mut pods = selected(&self.pods, &key.namespace, &spec.selector);
        pods.sort_unstable_by(|a, b| a.meta.key.cmp(&b.meta.key));
        if pods.is_empty() {
            notices.tell(writer, Normal, "NoPods", "No matching pods found");
        }
        self.report_overlaps(budget, &pods, notices, writer);

        let expected = match spec.min_available {
            _ if goes_by_scale(spec) => self.scales.total(&pods, writer),
            Some(_) => Ok(pods.len() as u32),
            None => Ok(0),
        };
        let (expected_pods, desired_healthy) =
            expected.and_then(|expected| Ok((expected, desired(spec, expected)?))).inspect_err(|error| {
                notices.tell(
                    writer,
                    Warning,
                    "CalculateExpectedPodCountFailed",
                    &format!("Failed to calculate the number of expected pods: {error}"),
                );
            })?;
        if goes_by_scale(spec) && pods.iter().any(|pod| pod.meta.controller().is_none()) {
            let message = format!(
                "Pods selected by this PodDisruptionBudget (selector: {}) were found to be unmanaged. As a result, the status of \
                 the PDB cannot be calculated correctly, which may result in undefined behavior. To account for these pods \
                 please set \".spec.minAvailable\" field of the PDB to an integer value.",
                spec.selector.in_go_notation()
            );
            notices.tell(writer, Warning, "UnmanagedPods", &message);
        }

        let (mut disrupted_pods, mut current_healthy) = (BTreeMap::new(), 0u32);
        for pod in pods.iter().filter(|pod| !pod.meta.is_terminating()) {
            match budget.status.disrupted_pods.get_key_value(pod.meta.key.name.as_str()) {
                Some((name, &granted)) if remaining(granted, GRACE_SECONDS, now).is_some() => {
                    disrupted_pods.insert(name.clone(), granted);
                    continue;
                }
                Some(_) => {
                    let message = format!("Pod was expected by PDB {key} to be deleted but it wasn't");
                    notices.warn_on(writer, &Pod::RESOURCE, &pod.meta, "NotDeleted", &message);
                }
                None => {}
            }
            current_healthy += u32::from(pod.ready);
        }
        Ok(Status {
            observed_generation: budget.meta().generation,
            disruptions_allowed: if expected_pods == 0 {
                0
            } else {
                current_healthy.saturating_sub(desired_healthy)
            },
            disrupted_pods,
            current_healthy,
            desired_healthy,
            expected_pods,
            conditions: budget.status.conditions.clone(),
        })
    }

    /// The server evicts no pod that has two budgets. The first by name says so.
    fn report_overlaps(
        &self,
        budget: &PodDisruptionBudget,
        pods: &[Arc<Pod>],
        notices: &mut Notices,
        writer: &Writer<'_>,
    ) {
        for pod in pods {
            let (all, ObjectKey { namespace, name }) = (self.budgets.selecting(&pod.meta), &pod.meta.key);
            if all.len() > 1 && all.iter().all(|other| other.meta().key >= budget.meta().key) {
                let chosen = &budget.meta().key.name;
                let message = format!(
                    "Pod {namespace:?}/{name:?} matches multiple PodDisruptionBudgets.  Chose {chosen:?} arbitrarily."
                );
                notices.warn_on(writer, &Pod::RESOURCE, &pod.meta, "MultiplePodDisruptionBudgets", &message);
            }
        }
    }
}

/// Whether the budget is a share of what the pods' owners ask for, and not a plain number.
fn goes_by_scale(spec: &Spec) -> bool {
    spec.max_unavailable.is_some() || matches!(spec.min_available, Some(Portion::Percent(_)))
}

fn desired(spec: &Spec, expected: u32) -> Result<u32, InvalidPortion> {
    match (&spec.max_unavailable, &spec.min_available) {
        (Some(most), _) => Ok(expected.saturating_sub(most.at_least(expected)?)),
        (None, Some(least)) => least.at_least(expected),
        (None, None) => Ok(0),
    }
}
