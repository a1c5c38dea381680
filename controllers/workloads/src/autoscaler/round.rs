//! One evaluation of one autoscaler.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;
use kcm_client::Resource;
use kcm_client::events::Severity::{Normal, Warning};
use kcm_common::claiming::selected;
use kcm_common::references::resource_of;
use kcm_informer::{Cached, ObjectKey};
use kcm_model::autoscaler::Status;
use kcm_model::{Condition, HorizontalPodAutoscaler, Pod, Selector};
use kcm_runtime::{Result, Scale, Writer};
use serde_json::json;

use super::pace::{self, History};
use super::proposal::{self, Proposal, Subject};
use super::sources::Sources;
use super::{Autoscaler, metrics};
use crate::time::whole_second;

const ABLE_TO_SCALE: &str = "AbleToScale";
const SCALING_ACTIVE: &str = "ScalingActive";
/// A target's status changes often, and each change makes a resize conflict.
const RESCALE_TRIES: usize = 4;

/// Failures end up in `status`.
pub(super) struct Round<'a, 'w> {
    pub autoscaler: &'a Autoscaler,
    pub hpa: &'a HorizontalPodAutoscaler,
    pub status: Status,
    pub writer: &'a mut Writer<'w>,
}

struct Target {
    resource: Resource,
    key: ObjectKey,
    scale: Scale,
    selector: Selector,
}

impl Round<'_, '_> {
    pub fn evaluate(&mut self, history: &mut History) -> Result<()> {
        let (spec, settings) = (&self.hpa.spec, &self.autoscaler.settings);
        let target = self.read_target().inspect_err(|error| {
            self.writer.event(Warning, "FailedGetScale", &error.to_string());
            self.note(
                ABLE_TO_SCALE,
                false,
                "FailedGetScale",
                &format!("the HPA controller was unable to get the target's current scale: {error}"),
            );
        })?;
        self.note(
            ABLE_TO_SCALE,
            true,
            "SucceededGetScale",
            "the HPA controller was able to get the target's current scale",
        );
        let (current, least, now) = (target.scale.wanted, spec.min_replicas.unwrap_or(1), Instant::now());
        (self.status.current_replicas, self.status.current_metrics) = (current, Vec::new());
        history.begin(current, now);

        let (desired, reason) = if current == 0 && least > 0 {
            self.note(
                SCALING_ACTIVE,
                false,
                "ScalingDisabled",
                "scaling is disabled since the replica count of the target is zero",
            );
            (0, String::new())
        } else if current > spec.max_replicas {
            (spec.max_replicas, "Current number of replicas above Spec.MaxReplicas".to_owned())
        } else if current < least {
            (least, "Current number of replicas below Spec.MinReplicas".to_owned())
        } else {
            let Proposal { replicas, basis, .. } = self.propose(&target).inspect_err(|error| {
                self.writer.event(Warning, "FailedComputeMetricsReplicas", &error.to_string())
            })?;
            let (desired, steadiness, limit) =
                history.moderate(spec, settings.downscale_stabilization, current, replicas, now);
            self.note(ABLE_TO_SCALE, true, steadiness.0, steadiness.1);
            self.note("ScalingLimited", limit != pace::WITHIN_RANGE, limit.0, limit.1);
            (
                desired,
                if replicas > current {
                    format!("{basis} above target")
                } else {
                    "All metrics below target".to_owned()
                },
            )
        };
        if desired != current {
            self.rescale(&target, desired, &reason)?;
            history.resized(current, desired, now);
        }
        self.status.desired_replicas = desired;
        Ok(())
    }

    fn note(&mut self, r#type: &str, holds: bool, reason: &str, message: &str) {
        let truth = if holds { "True" } else { "False" };
        self.status.conditions.set_in_place(Condition::new(r#type, truth, reason, message, Timestamp::now()));
    }

    fn read_target(&self) -> Result<Target> {
        let reference = &self.hpa.spec.scale_target_ref;
        let resource = resource_of(&self.autoscaler.discovery, reference)?;
        let key = ObjectKey::new(&self.hpa.meta().key.namespace, &reference.name);
        let scale = self.writer.scale_of(&resource, &key)?;
        let selector = scale.selector.parse().map_err(|error| {
            anyhow!(
                "failed to parse target selector: couldn't parse the selector string {:?}: {error}",
                scale.selector
            )
        })?;
        Ok(Target { resource, key, scale, selector })
    }

    /// The target's pods, unless another autoscaler has a say over them too.
    fn pods_of(&mut self, Target { scale, selector, .. }: &Target) -> Result<Vec<Arc<Pod>>> {
        let (key, text) = (&self.hpa.meta().key, &scale.selector);
        if text.is_empty() {
            self.writer.event(Warning, "SelectorRequired", "selector is required");
            self.note(
                SCALING_ACTIVE,
                false,
                "InvalidSelector",
                "the HPA target's scale is missing a selector",
            );
            bail!("selector is required");
        }
        let pods = selected(&self.autoscaler.pods, &key.namespace, selector);
        let rivals = self.autoscaler.selectors.claim(key, selector, &pods);
        if rivals.len() > 1 {
            let problem =
                format!("pods by selector {text} are controlled by multiple HPAs: [{}]", rivals.join(" "));
            self.writer.event(Warning, "AmbiguousSelector", &problem);
            self.note(SCALING_ACTIVE, false, "AmbiguousSelector", &problem);
            bail!(problem);
        }
        Ok(pods)
    }

    /// The largest proposal. Metrics that fail are passed over only if the others do not shrink the target.
    fn propose(&mut self, target: &Target) -> Result<Proposal> {
        let (pods, Target { scale, selector, .. }) = (self.pods_of(target)?, target);
        let Autoscaler { settings, discovery, .. } = self.autoscaler;
        let sources = Sources { writer: self.writer, discovery, namespace: &self.hpa.meta().key.namespace };
        let subject = Subject { settings, sources, scale, selector, pods: &pods };
        let (mut best, mut failures) = (None::<Proposal>, Vec::new());
        for metric in &self.hpa.spec.metrics {
            let (started, (kind, context)) = (Instant::now(), proposal::names_of(metric));
            let outcome = subject.propose(metric);
            metrics::computed(
                kind,
                outcome.as_ref().ok().map(|found| found.replicas.cmp(&scale.wanted)),
                started.elapsed(),
            );
            self.status
                .current_metrics
                .push(outcome.as_ref().map_or(json!({"type": ""}), |found| found.reading.clone()));
            match outcome {
                Ok(found) if best.as_ref().is_none_or(|best| found.replicas > best.replicas) => {
                    best = Some(found)
                }
                Ok(_) => {}
                Err(error) => {
                    let (reason, error) = (format!("FailedGet{kind}Metric"), format!("{error:#}"));
                    self.writer.event(Warning, &reason, &error);
                    failures.push((reason, context, error));
                }
            }
        }
        if let Some(best) = best.filter(|best| failures.is_empty() || best.replicas >= scale.wanted) {
            let message =
                format!("the HPA was able to successfully calculate a replica count from {}", best.basis);
            self.note(SCALING_ACTIVE, true, "ValidMetricFound", &message);
            return Ok(best);
        }
        let (reason, context, error) = failures.first().context("no metrics")?;
        self.note(
            SCALING_ACTIVE,
            false,
            reason,
            &format!("the HPA was unable to compute the replica count: {error}"),
        );
        let (bad, all) = (failures.len(), self.hpa.spec.metrics.len());
        bail!(
            "invalid metrics ({bad} invalid out of {all}), first error is: failed to get {context} metric value: {error}"
        )
    }

    /// A conflict is tried again unless somebody else has resized the target.
    fn rescale(
        &mut self,
        Target { resource, key, scale, .. }: &Target,
        desired: u32,
        reason: &str,
    ) -> Result<()> {
        let mut outcome = self.writer.rescale(scale, desired);
        for _ in 1..RESCALE_TRIES {
            if outcome.as_ref().is_err_and(kcm_client::Error::is_conflict)
                && let Ok(fresh) = self.writer.scale_of(resource, key)
                && (&fresh.uid, fresh.wanted) == (&scale.uid, scale.wanted)
            {
                outcome = self.writer.rescale(&fresh, desired);
            }
        }
        if let Err(error) = outcome {
            self.writer.event(
                Warning,
                "FailedRescale",
                &format!("New size: {desired}; reason: {reason}; error: {error}"),
            );
            self.note(
                ABLE_TO_SCALE,
                false,
                "FailedUpdateScale",
                &format!("the HPA controller was unable to update the target scale: {error}"),
            );
            return Err(error.into());
        }
        self.writer.event(Normal, "SuccessfulRescale", &format!("New size: {desired}; reason: {reason}"));
        self.note(
            ABLE_TO_SCALE,
            true,
            "SucceededRescale",
            &format!("the HPA controller was able to update the target scale to {desired}"),
        );
        self.status.last_scale_time = Some(whole_second(Timestamp::now()));
        Ok(())
    }
}
