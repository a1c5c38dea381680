//! Karmada's HPA replicas syncer.
//!
//! Goal: an autoscaler's target has the size that the member clusters add up to, and a label that stops Karmada from
//! pushing that size back to them. The two jobs have a queue each and do not depend on one another.

mod labels;
mod sizes;

use std::time::Duration;

use jiff::Timestamp;
use kcm_client::events::Severity::Warning;
use kcm_informer::{Cached, Typed};
use kcm_model::HorizontalPodAutoscaler;
use kcm_runtime::{Next, Writer};
pub use labels::controller as labels_controller;
pub use sizes::controller;

/// The name of this controller's service account, and its name in Events.
pub const COMPONENT: &str = "hpa-replicas-syncer";

const SOONEST_RECHECK: Duration = Duration::from_secs(1);
const LATEST_RECHECK: Duration = Duration::from_secs(30);

/// Targets are not watched, since they can be of any kind. Waiting for as long as the autoscaler is old doubles the pause.
fn await_target(hpa: &HorizontalPodAutoscaler, writer: &mut Writer<'_>) -> Next {
    let target = &hpa.spec.scale_target_ref;
    writer.waits_for(format!("the {} {}", target.kind, target.name));
    let age = hpa.meta().created.and_then(|created| Timestamp::now().duration_since(created).try_into().ok());
    Next::After(age.unwrap_or(SOONEST_RECHECK).clamp(SOONEST_RECHECK, LATEST_RECHECK))
}

fn warn(hpa: &HorizontalPodAutoscaler, reason: &str, error: &anyhow::Error, writer: &Writer<'_>) {
    writer.event_on(&HorizontalPodAutoscaler::RESOURCE, hpa.meta(), Warning, reason, &format!("{error:#}"));
}
