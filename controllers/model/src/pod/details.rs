//! The parts of a pod's view that are empty for a ready pod of a service, and so take no room there.

use bytes::Bytes;
use compact_str::CompactString;
use jiff::{SignedDuration, Timestamp};
use kcm_client::DecodeError;
use kcm_informer::wire::{ObjectMeta, text};
use prost::Message;

use super::wire::{ContainerStatus, Spec, Status};
use super::{Pod, Ties};
use crate::job::{COMPLETION_INDEX, INDEX_FAILURES, INDEX_IGNORED_FAILURES, TRACKING_FINALIZER};

pub(super) static NONE: Details =
    Details { unready: None, pinned_node: None, disrupted_since: None, job: None, ties: None };

/// See [`Pod::details`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    /// Set if the pod has a Ready condition that is not True.
    pub unready: Option<Unready>,
    /// The one node that the affinity of an unscheduled pod allows by name.
    pub pinned_node: Option<CompactString>,
    /// When something other than its kubelet announced that it would delete the pod.
    pub disrupted_since: Option<Timestamp>,
    /// Set while a Job tracks the pod, or the pod holds an index.
    pub job: Option<Box<JobRun>>,
    /// Read these through [`Pod::ties`].
    pub ties: Option<Box<Ties>>,
}

/// A Ready condition that is not True.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unready {
    /// Whether it is False, as against Unknown.
    pub is_certain: bool,
    /// When it became so.
    pub since: Option<Timestamp>,
}

/// What a Job goes by.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobRun {
    /// The completion index.
    pub index: Option<u32>,
    /// The failures of that index before this pod which count against its limit.
    pub earlier_failures: u32,
    /// Those which the failure policy ignored.
    pub earlier_ignored_failures: u32,
    /// The restarts of all containers together.
    pub restarts: u32,
    /// The containers that have ended with an error; init containers come last.
    pub exits: Box<[Exit]>,
    /// The type and status of each condition, for a pod that is no longer active.
    pub conditions: Box<[(CompactString, CompactString)]>,
    /// The best guess at when a pod that is no longer active ended.
    pub ended: Option<Timestamp>,
}

/// How a container ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    /// Its name.
    pub container: CompactString,
    /// Its exit code.
    pub code: i32,
}

#[derive(Message)]
struct NodeAffinity {
    #[prost(message, required, tag = "1")]
    required: NodeSelector,
}

#[derive(Message)]
struct NodeSelector {
    #[prost(message, repeated, tag = "1")]
    terms: Vec<Term>,
}

#[derive(Message)]
struct Term {
    #[prost(message, repeated, tag = "2")]
    match_fields: Vec<Requirement>,
}

#[derive(Message)]
struct Requirement {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    operator: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    values: Vec<Bytes>,
}

impl Details {
    pub(super) fn of(
        pod: &Pod,
        metadata: &ObjectMeta,
        spec: &Spec,
        status: &Status,
    ) -> Result<Option<Box<Self>>, DecodeError> {
        let unready = status.condition("Ready").filter(|_| !pod.ready).map(|ready| Unready {
            is_certain: ready.status == "False",
            since: ready.last_transition_time.timestamp(),
        });
        let disruption = status
            .condition("DisruptionTarget")
            .filter(|target| target.status == "True" && target.reason != "TerminationByKubelet");
        let details = Self {
            unready,
            pinned_node: if spec.node_name.is_empty() { pinned_node(spec)? } else { None },
            disrupted_since: disruption
                .map(|target| target.last_transition_time.timestamp().unwrap_or_default()),
            job: JobRun::of(pod, metadata, spec, status, unready).map(Box::new),
            ties: Ties::of(&pod.meta.key.name, spec, status),
        };
        Ok((details != NONE).then(|| details.into()))
    }
}

fn pinned_node(spec: &Spec) -> Result<Option<CompactString>, DecodeError> {
    let terms = NodeAffinity::decode(spec.affinity.node_affinity.clone())?.required.terms;
    let mut fields = terms.iter().flat_map(|term| &term.match_fields);
    let by_name = fields.find(|field| field.key == "metadata.name" && field.operator == "In");
    Ok(by_name.filter(|field| field.values.len() == 1).map(|field| text(&field.values[0])))
}

impl JobRun {
    fn of(
        pod: &Pod,
        metadata: &ObjectMeta,
        spec: &Spec,
        status: &Status,
        unready: Option<Unready>,
    ) -> Option<Self> {
        let number = |key| metadata.annotation(key)?.parse::<u32>().ok();
        let index = number(COMPLETION_INDEX);
        if !pod.meta.has_finalizer(TRACKING_FINALIZER) && (index.is_none() || pod.has_finished()) {
            return None;
        }
        let containers = || status.container_statuses.iter().chain(&status.init_container_statuses);
        let exit = |container: &ContainerStatus| {
            let code = container.state.terminated.as_ref()?.exit_code;
            (code != 0).then(|| Exit { container: text(&container.name), code })
        };
        let conditions = status.conditions.iter().filter(|_| !pod.is_active());
        Some(Self {
            index,
            earlier_failures: number(INDEX_FAILURES).unwrap_or_default(),
            earlier_ignored_failures: number(INDEX_IGNORED_FAILURES).unwrap_or_default(),
            restarts: containers()
                .map(|container| container.restart_count.unsigned_abs())
                .fold(0, u32::saturating_add),
            exits: containers().filter_map(exit).collect(),
            conditions: conditions
                .map(|condition| (text(&condition.r#type), text(&condition.status)))
                .collect(),
            ended: ended(pod, spec, status, unready).filter(|_| !pod.is_active()),
        })
    }
}

fn ended(pod: &Pod, spec: &Spec, status: &Status, unready: Option<Unready>) -> Option<Timestamp> {
    let finished = |container: &ContainerStatus| container.state.terminated.as_ref()?.finished_at.timestamp();
    let sidecars = status.init_container_statuses.iter().filter(|init| spec.has_sidecar(&init.name));
    let all_finished: Option<Vec<_>> =
        status.container_statuses.iter().chain(sidecars).map(finished).collect();
    let deleted = || {
        pod.meta.deletion.and_then(|at| at.at.checked_sub(SignedDuration::from_secs(at.grace_seconds)).ok())
    };
    (all_finished.and_then(|times| times.into_iter().max()))
        .or_else(|| unready.filter(|unready| unready.is_certain)?.since)
        .or_else(deleted)
        .or(pod.meta.created)
}
