//! Copying an autoscaler's desired replicas to its target.

use anyhow::Context;
use kcm_client::Client;
use kcm_common::references::resource_of;
use kcm_informer::{Cached, Change, Discovery, Factory, ObjectKey};
use kcm_model::HorizontalPodAutoscaler;
use kcm_model::autoscaler::Reference;
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};

use super::{COMPONENT, await_target, warn};

/// A conflict is routine, since Karmada keeps writing the target's status. Only a run of them is a failure.
const ATTEMPTS: usize = 3;

struct Syncer {
    discovery: Discovery,
}

/// What one autoscaler has reported. A broken member reports 0, so that number needs a history to be believed.
#[derive(Default)]
struct Reports {
    target: Reference,
    believed: Option<u32>,
}

impl Reports {
    /// Takes in the newest report, and returns the size to write, if any.
    fn believe(&mut self, target: &Reference, desired: u32, min_replicas: Option<u32>) -> Option<u32> {
        let has_fallen = self.believed.is_some() && self.target == *target;
        let is_credible = desired > 0 || (min_replicas == Some(0) && has_fallen);
        *self = Self { target: target.clone(), believed: is_credible.then_some(desired) };
        self.believed
    }
}

/// The controller of sizes.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (own, discovery) = (factory.informer::<HorizontalPodAutoscaler>()?, factory.discovery()?);
    let builder = Builder::new(COMPONENT, client, &own).only_on(is_news).discovers(&discovery);
    Ok(Box::new(builder.build(Syncer { discovery })))
}

fn is_news(change: &Change<HorizontalPodAutoscaler>) -> bool {
    match change {
        Change::Added { .. } => true,
        Change::Updated { old, new } => {
            old.status.desired_replicas != new.status.desired_replicas
                || old.spec.scale_target_ref != new.spec.scale_target_ref
                || old.meta().uid != new.meta().uid
        }
        Change::Deleted { .. } | Change::Resynced(_) => false,
    }
}

impl Reconciler for Syncer {
    type Object = HorizontalPodAutoscaler;
    type State = Reports;

    fn sync(
        &self,
        hpa: &HorizontalPodAutoscaler,
        reports: &mut Reports,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        let (spec, desired) = (&hpa.spec, hpa.status.desired_replicas);
        let Some(size) = reports.believe(&spec.scale_target_ref, desired, spec.min_replicas) else {
            writer.waits_for("a report of more than 0 desired replicas".to_owned());
            return Ok(Next::Idle);
        };
        self.resize(hpa, size, writer).inspect_err(|error| warn(hpa, "FailedSyncReplicas", error, writer))
    }
}

impl Syncer {
    fn resize(&self, hpa: &HorizontalPodAutoscaler, size: u32, writer: &mut Writer<'_>) -> Result<Next> {
        let target = &hpa.spec.scale_target_ref;
        let resource = resource_of(&self.discovery, target)?;
        let key = ObjectKey::new(&hpa.meta().key.namespace, &target.name);
        let mut attempts = 0;
        loop {
            attempts += 1;
            let outcome = writer
                .scale_of(&resource, &key)
                .and_then(|scale| if scale.wanted == size { Ok(()) } else { writer.rescale(&scale, size) });
            match outcome {
                Err(error) if error.is_conflict() && attempts < ATTEMPTS => {}
                Err(error) if error.is_not_found() => return Ok(await_target(hpa, writer)),
                outcome => return outcome.map(|()| Next::Idle).context("cannot resize the target"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_is_believed_only_as_a_fall_that_the_minimum_allows() {
        for (history, expected) in [
            (&[("web", 3, 1)][..], Some(3)),
            (&[("web", 0, 0)], None),
            (&[("web", 0, 0), ("web", 0, 0)], None),
            (&[("web", 3, 1), ("web", 0, 1)], None),
            (&[("web", 3, 0), ("web", 0, 0)], Some(0)),
            (&[("web", 3, 0), ("web", 0, 0), ("web", 0, 0)], Some(0)),
            (&[("web", 3, 0), ("web", 0, 0), ("web", 0, 1)], None),
            (&[("web", 3, 1), ("web", 0, 1), ("web", 0, 0)], None),
            (&[("web", 3, 0), ("api", 0, 0)], None),
        ] {
            let mut reports = Reports::default();
            let last = history.iter().fold(None, |_, &(name, desired, min)| {
                reports.believe(&Reference { name: name.into(), ..Reference::default() }, desired, Some(min))
            });
            assert_eq!(last, expected, "{history:?}");
        }
    }
}
