//! Creating and deleting pods.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use kcm_client::Error;
use kcm_client::events::Severity::{Normal, Warning};
use kcm_informer::{Cached, Document, Typed, View};
use kcm_model::{Pod, ReplicaOwner};
use kcm_runtime::{Deleted, Writer};

use super::create_pause::CreatePause;
use super::{REPLICA_FAILURE, ranking, template};

const FAILED_CREATE: &str = "FailedCreate";
const FAILED_DELETE: &str = "FailedDelete";

/// What one sync does about the number of pods.
#[derive(Debug, PartialEq)]
pub(super) enum Scaling<'a> {
    Nothing,
    Create(usize),
    Delete(Vec<&'a Pod>),
}

/// Why scaling failed, in the words of the `ReplicaFailure` condition.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Failure {
    pub reason: &'static str,
    pub message: String,
}

impl<'a> Scaling<'a> {
    pub fn plan(
        wanted: usize,
        pods: &'a [Arc<Pod>],
        burst: usize,
        may_be_gone: impl Fn(&Pod) -> bool,
        now: Timestamp,
    ) -> Self {
        let count = pods.len().abs_diff(wanted).min(burst);
        if count == 0 {
            return Self::Nothing;
        }
        if pods.len() < wanted {
            return Self::Create(count);
        }
        let (mut victims, others): (Vec<_>, _) =
            pods.iter().map(Arc::as_ref).partition(|pod| may_be_gone(pod));
        victims.extend(ranking::deletion_order(others, now));
        victims.truncate(count);
        Self::Delete(victims)
    }
}

/// Batch sizes 1, 2, 4 and so on, so that a template which is always refused costs one request.
fn slow_start(count: usize) -> impl Iterator<Item = usize> {
    let (mut left, mut size) = (count, 1);
    std::iter::from_fn(move || {
        let batch = left.min(size);
        (left, size) = (left - batch, batch.saturating_mul(2));
        (batch > 0).then_some(batch)
    })
}

pub(super) fn create<V: View + Deref<Target = ReplicaOwner>>(
    owner: &Document<V>,
    count: usize,
    pause: &mut CreatePause,
    writer: &mut Writer<'_>,
) -> Result<(), Failure> {
    let failed = |message| Failure { reason: FAILED_CREATE, message };
    let manifest = template::pod_manifest(owner).map_err(|error| failed(error.to_string()))?;
    let fingerprint = template::fingerprint(owner);
    if owner.status.conditions.get(REPLICA_FAILURE).is_some_and(|failure| failure.reason == FAILED_CREATE) {
        writer.retrying_creates();
    }
    for batch in slow_start(count) {
        let mut outcome = Ok(());
        for created in writer.create_generated(&Pod::RESOURCE, &owner.meta().key.namespace, &manifest, batch)
        {
            match created {
                Ok(pod) => {
                    writer.event(Normal, "SuccessfulCreate", &format!("Created pod: {}", pod.key.name));
                    pause.created(pod.uid, fingerprint);
                }
                Err(error) if error.has_cause("NamespaceTerminating") => {
                    pause.namespace_is_terminating(Instant::now())
                }
                Err(error) => {
                    warn(writer, FAILED_CREATE, "creating", &error);
                    outcome = Err(failed(error.to_string()));
                }
            }
        }
        outcome?;
    }
    Ok(())
}

pub(super) fn delete(victims: &[&Pod], writer: &mut Writer<'_>) -> Result<(), Failure> {
    let victims: Vec<_> = victims.iter().map(|pod| &pod.meta).collect();
    let mut outcome = Ok(());
    for (pod, deleted) in victims.iter().zip(writer.delete_all(&Pod::RESOURCE, &victims)) {
        match deleted {
            Ok(Deleted::Now) => {
                writer.event(Normal, "SuccessfulDelete", &format!("Deleted pod: {}", pod.key.name))
            }
            Ok(Deleted::Already) => {}
            Err(error) => {
                warn(writer, FAILED_DELETE, "deleting", &error);
                outcome = Err(Failure {
                    reason: FAILED_DELETE,
                    message: format!("unable to delete pods: {error}"),
                });
            }
        }
    }
    outcome
}

fn warn(writer: &Writer<'_>, reason: &str, doing: &str, error: &Error) {
    if !matches!(error, Error::Stopped) {
        writer.event(Warning, reason, &format!("Error {doing}: {error}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_double_until_the_count_is_reached() {
        assert_eq!(slow_start(0).count(), 0);
        assert_eq!(slow_start(10).collect::<Vec<_>>(), [1, 2, 4, 3]);
        assert_eq!(slow_start(500).collect::<Vec<_>>(), [1, 2, 4, 8, 16, 32, 64, 128, 245]);
    }

    #[test]
    fn a_plan_closes_the_gap_up_to_the_burst_and_repeats_doubtful_deletes() {
        let pods = [1, 2, 3].map(|deletion_cost| Arc::new(Pod { deletion_cost, ..Pod::default() }));
        let plan = |wanted, burst, doubtful| {
            Scaling::plan(wanted, &pods, burst, |pod| pod.deletion_cost == doubtful, Timestamp::UNIX_EPOCH)
        };
        assert_eq!(plan(3, 500, 3), Scaling::Nothing);
        assert_eq!(plan(5, 500, 0), Scaling::Create(2));
        assert_eq!(plan(1200, 500, 0), Scaling::Create(500));
        assert_eq!(plan(0, 2, 0), Scaling::Delete(vec![&pods[0], &pods[1]]));
        assert_eq!(plan(1, 500, 3), Scaling::Delete(vec![&pods[2], &pods[0]]));
    }
}
