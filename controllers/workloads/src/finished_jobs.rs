//! Deletes a Job, and its pods first, when `ttlSecondsAfterFinished` has passed since it ended.

use std::sync::LazyLock;

use anyhow::Context;
use jiff::Timestamp;
use kcm_client::Client;
use kcm_client::metrics::{growing, histogram};
use kcm_informer::{Cached, Factory, Typed};
use kcm_model::{Condition, Job};
use kcm_runtime::{
    AnyController, Builder, DeleteOptions, Deleted, Next, Propagation, Reconciler, Result, Writer,
};
use prometheus::Histogram;

use crate::time::remaining;

/// The name of this controller's service account.
pub const COMPONENT: &str = "ttl-after-finished-controller";

static LATENESS: LazyLock<Histogram> = LazyLock::new(|| {
    let name = "ttl_after_finished_controller_job_deletion_duration_seconds";
    histogram(name, "How long after their time Jobs were deleted.", growing(0.1, 2.0, 14))
});

struct Expirer;

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    LazyLock::force(&LATENESS);
    let builder =
        Builder::with_queue_name(COMPONENT, "ttl_jobs_to_delete", client, &factory.informer::<Job>()?);
    Ok(Box::new(builder.only_on(|change| lifetime(change.object()).is_some()).build(Expirer)))
}

/// When the Job ended, and for how many seconds it is kept.
fn lifetime(job: &Job) -> Option<(Timestamp, i64)> {
    let seconds = job.spec.ttl_seconds_after_finished.filter(|_| !job.meta().is_terminating())?;
    Some((job.ending()?.time(Condition::TRANSITION)?, seconds.into()))
}

impl Reconciler for Expirer {
    type Object = Job;
    type State = ();

    fn sync(&self, job: &Job, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let (Some((ended, seconds)), now) = (lifetime(job), Timestamp::now()) else { return Ok(Next::Idle) };
        if let Some(left) = remaining(ended, seconds, now) {
            return Ok(Next::After(left));
        }
        // Somebody may just have extended its life.
        let options = DeleteOptions {
            only_unchanged: true,
            propagation: Some(Propagation::Foreground),
            grace_seconds: None,
        };
        if writer.delete(&Job::RESOURCE, job.meta(), options).context("cannot delete the Job")?
            == Deleted::Now
        {
            LATENESS.observe(now.duration_since(ended).as_secs_f64() - seconds as f64);
        }
        Ok(Next::Idle)
    }
}
