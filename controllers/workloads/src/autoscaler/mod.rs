//! The controller of HorizontalPodAutoscalers.
//!
//! Goal: the target's size is the largest that its metrics propose, within the autoscaler's bounds and rates. Once in
//! each period a sync reads the target's scale and the metrics, perhaps resizes it, and writes the status. While any
//! metric cannot be read, nothing shrinks but to `maxReplicas`.

mod metrics;
mod overlap;
mod pace;
mod proposal;
mod round;
mod sizing;
mod sources;

use std::cmp::Ordering;
use std::time::{Duration, Instant};

use kcm_client::Client;
use kcm_client::events::Severity::Warning;
use kcm_informer::{Discovery, Factory, Informer, ObjectKey};
use kcm_model::autoscaler::Spec;
use kcm_model::{HorizontalPodAutoscaler, Pod};
use kcm_runtime::{AnyController, Builder, IfChanged, Next, Reconciler, Result, Writer};
use overlap::Selectors;
use pace::History;
use round::Round;

/// The name of this controller's service account, and its name in Events.
pub const COMPONENT: &str = "horizontal-pod-autoscaler";

/// What the `--horizontal-pod-autoscaler-*` flags say.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How often each autoscaler is evaluated.
    pub sync_period: Duration,
    /// How long a recommendation holds back shrinking, unless an autoscaler says otherwise.
    pub downscale_stabilization: Duration,
    /// How far from its target a metric may be without a resize.
    pub tolerance: f64,
    /// How long after a pod's start its CPU use counts only once it has been ready for a whole sample.
    pub cpu_initialization_period: Duration,
    /// A pod that turned unready within this time of its start is taken to have never been ready.
    pub initial_readiness_delay: Duration,
}

struct Autoscaler {
    settings: Settings,
    pods: Informer<Pod>,
    discovery: Discovery,
    selectors: Selectors,
}

#[derive(Default)]
struct State {
    /// When the last evaluation began, and of what.
    evaluated: Option<(Instant, Spec)>,
    history: History,
}

/// The controller.
pub fn controller(factory: &Factory, client: &Client, settings: Settings) -> Result<Box<dyn AnyController>> {
    let (own, pods, discovery) =
        (factory.informer::<HorizontalPodAutoscaler>()?, factory.informer()?, factory.discovery()?);
    let builder = Builder::with_queue_name(COMPONENT, "horizontalpodautoscaler", client, &own)
        .reads(&pods)
        .discovers(&discovery);
    Ok(Box::new(builder.build(Autoscaler { settings, pods, discovery, selectors: Selectors::default() })))
}

impl Reconciler for Autoscaler {
    type Object = HorizontalPodAutoscaler;
    type State = State;

    fn sync(
        &self,
        hpa: &HorizontalPodAutoscaler,
        state: &mut State,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        // Evaluating at every change, our own included, would double the size again before metrics could follow.
        let unchanged = state.evaluated.as_ref().filter(|(_, spec)| *spec == hpa.spec);
        if let Some(left) = unchanged.and_then(|&(at, _)| self.settings.sync_period.checked_sub(at.elapsed()))
        {
            return Ok(Next::After(left));
        }
        let started = Instant::now();
        state.evaluated = Some((started, hpa.spec.clone()));

        let mut round = Round { autoscaler: self, hpa, status: hpa.status.clone(), writer };
        let outcome = round.evaluate(&mut state.history);
        let Round { status, .. } = round;
        let went_well = outcome.is_ok() && status.current_metrics.iter().all(|reading| reading["type"] != "");
        let change = if outcome.is_ok() {
            status.desired_replicas.cmp(&status.current_replicas)
        } else {
            Ordering::Equal
        };
        metrics::evaluated(change, went_well, started.elapsed());
        if let Err(error) = outcome {
            writer.waits_for(error.to_string());
        }
        if !writer.is_planning() {
            let written = writer.change_status(hpa, &hpa.status, &status, IfChanged::Overwrite);
            written.inspect_err(|error| {
                writer.event(Warning, "FailedUpdateStatus", &error.root_cause().to_string())
            })?;
        }
        Ok(Next::After(self.settings.sync_period.saturating_sub(started.elapsed())))
    }

    fn gone(&self, key: &ObjectKey, _: &mut Writer<'_>) -> Result<()> {
        self.selectors.forget(key);
        Ok(())
    }
}
