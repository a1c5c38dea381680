//! Making and deleting an owner's pods, with upstream's Events.

mod create_pause;
pub mod disruption;
pub mod indexes;
pub mod template;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

pub use create_pause::CreatePause;
use jiff::Timestamp;
use kcm_client::Error;
use kcm_client::events::Severity::{Normal, Warning};
use kcm_informer::{Change, Meta, Typed};
use kcm_model::Pod;
use kcm_runtime::{Deleted, Writer};
use serde_json::Value;

/// The reason of an Event or a condition about a refused create.
pub const FAILED_CREATE: &str = "FailedCreate";
const FAILED_DELETE: &str = "FailedDelete";

/// Why pods could not be created or deleted, in the words of the `ReplicaFailure` condition.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// In a word.
    pub reason: &'static str,
    /// For people.
    pub message: String,
}

/// What came of [`create`].
#[derive(Default)]
pub struct Creation {
    /// The pods that were made.
    pub pods: Vec<Meta>,
    /// How many creates failed.
    pub failures: usize,
    /// The last of those.
    pub failure: Option<Failure>,
    /// Whether the namespace takes no more pods, which is no failure.
    pub is_namespace_terminating: bool,
}

/// Splits `items` into batches of 1, 2, 4 and so on, so that a template which is always refused costs one request.
pub fn slow_start<T>(mut items: &[T]) -> impl Iterator<Item = &[T]> {
    let mut size = 1usize;
    std::iter::from_fn(move || {
        let batch;
        (batch, items) = items.split_at(items.len().min(size));
        size = size.saturating_mul(2);
        (!batch.is_empty()).then_some(batch)
    })
}

/// Creates a pod for each slot, until a batch has a failure. See [`Writer::create_generated_for`].
pub fn create<S: Display>(
    writer: &mut Writer<'_>,
    namespace: &str,
    manifest: &Value,
    slots: &[S],
    adapt: impl Fn(&mut Value, &S),
) -> Creation {
    let mut creation = Creation::default();
    for batch in slow_start(slots) {
        for created in writer.create_generated_for(&Pod::RESOURCE, namespace, manifest, batch, &adapt) {
            match created {
                Ok(pod) => {
                    writer.event(Normal, "SuccessfulCreate", &format!("Created pod: {}", pod.key.name));
                    creation.pods.push(pod);
                }
                Err(error) if error.is_namespace_terminating() => creation.is_namespace_terminating = true,
                Err(error) => {
                    warn(writer, FAILED_CREATE, "creating", &error);
                    creation.failures += 1;
                    creation.failure = Some(Failure { reason: FAILED_CREATE, message: error.to_string() });
                }
            }
        }
        if creation.failure.is_some() {
            break;
        }
    }
    creation
}

/// Deletes all `victims` at once. Returns those that are gone or going, and the last failure.
pub fn delete<'a>(writer: &mut Writer<'_>, victims: &[&'a Pod]) -> (Vec<&'a Pod>, Option<Failure>) {
    let metas: Vec<_> = victims.iter().map(|pod| &pod.meta).collect();
    let (mut deleted, mut failure) = (Vec::new(), None);
    for (&pod, outcome) in victims.iter().zip(writer.delete_all(&Pod::RESOURCE, &metas)) {
        match outcome {
            Ok(Deleted::Now) => {
                writer.event(Normal, "SuccessfulDelete", &format!("Deleted pod: {}", pod.meta.key.name))
            }
            Ok(Deleted::Already) => {}
            Err(error) => {
                warn(writer, FAILED_DELETE, "deleting", &error);
                failure = Some(Failure {
                    reason: FAILED_DELETE,
                    message: format!("unable to delete pods: {error}"),
                });
                continue;
            }
        }
        deleted.push(pod);
    }
    (deleted, failure)
}

fn warn(writer: &Writer<'_>, reason: &str, doing: &str, error: &Error) {
    if !matches!(error, Error::Stopped) {
        writer.event(Warning, reason, &format!("Error {doing}: {error}"));
    }
}

/// When the next ready pod becomes available, which no event will announce.
pub fn next_available_in(pods: &[Arc<Pod>], min_ready_seconds: u32, now: Timestamp) -> Option<Duration> {
    pods.iter()
        .filter_map(|pod| pod.available_in(min_ready_seconds, now))
        .filter(|wait| !wait.is_zero())
        .min()
}

/// Whether a change alters whose a pod is, whether it is ready, or `more` of it. Most status updates do not.
pub fn changed<'a, T: PartialEq>(change: &'a Change<Pod>, more: impl Fn(&'a Pod) -> T) -> bool {
    let gist = |pod: &'a Pod| {
        let Meta { uid, labels, owners, .. } = &pod.meta;
        (uid, labels, owners, pod.ready, pod.ready_since, more(pod))
    };
    change.previous().is_none_or(|old| gist(old) != gist(change.object()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_double_until_the_count_is_reached() {
        let sizes = |count| slow_start(&vec![(); count]).map(<[()]>::len).collect::<Vec<_>>();
        assert!(sizes(0).is_empty());
        assert_eq!(sizes(10), [1, 2, 4, 3]);
        assert_eq!(sizes(500), [1, 2, 4, 8, 16, 32, 64, 128, 245]);
    }
}
