//! Withdraws a pod's `DisruptionTarget` condition when the deletion that it announced has not come.

use jiff::Timestamp;
use kcm_client::Client;
use kcm_common::outcomes::unless_gone;
use kcm_common::pods::disruption::{DISRUPTION_TARGET, status_patch};
use kcm_informer::{Factory, Informer, ObjectKey, Typed};
use kcm_model::Pod;
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use serde_json::json;

use super::GRACE_SECONDS;
use crate::time::{remaining, whole_second};

struct Withdrawer(Informer<Pod>);

/// The controller that does so.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let pods = factory.informer::<Pod>()?;
    let builder = TaskBuilder::new("disruption-controller-stale-conditions", "stale_pod_disruption", client)
        .watches(&pods, |change| announced(change.object()).map(|_| change.object().meta.key.clone()));
    Ok(Box::new(builder.build(Withdrawer(pods))))
}

fn announced(pod: &Pod) -> Option<Timestamp> {
    pod.details().disrupted_since.filter(|_| pod.is_active())
}

impl Task for Withdrawer {
    type Key = ObjectKey;

    fn run(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let (pod, now) = (self.0.get(key), Timestamp::now());
        let Some((pod, since)) = pod.as_ref().and_then(|pod| Some((&pod.meta, announced(pod)?))) else {
            return Ok(Next::Idle);
        };
        if let Some(left) = remaining(since, GRACE_SECONDS, now) {
            return Ok(Next::After(left));
        }
        let condition = json!({
            "type": DISRUPTION_TARGET,
            "status": "False",
            "reason": null,
            "message": null,
            "observedGeneration": pod.generation,
            "lastTransitionTime": whole_second(now),
        });
        let patch = status_patch(pod, json!({"conditions": [condition]}));
        unless_gone(writer.patch_status(&Pod::RESOURCE, key, patch)).map(|()| Next::Idle)
    }
}
