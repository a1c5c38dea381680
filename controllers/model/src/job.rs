//! Jobs. Of a finished one only this view is kept.

use compact_str::CompactString;
use jiff::Timestamp;
use k8s_openapi::api::batch::v1;
use kcm_client::Resource;
use kcm_informer::{Document, Meta, Uid, View};
use serde::{Deserialize, Serialize};

use crate::{Condition, Conditions, Selecting, Selector};

/// Keeps a pod until its Job has counted it.
pub const TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";
/// The annotation and label with a pod's index.
pub const COMPLETION_INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// The annotation with the failures of that index before the pod.
pub const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
/// The annotation with those that the failure policy ignored.
pub const INDEX_IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";
/// The condition of a Job that has ended well.
pub const COMPLETE: &str = "Complete";
/// The condition of a Job that has ended badly.
pub const FAILED: &str = "Failed";

const BUILT_IN_MANAGER: &str = "kubernetes.io/job-controller";

/// A cached Job.
pub type Job = Document<JobView>;

/// The parsed part of a [`Job`].
#[derive(Deserialize)]
pub struct JobView {
    /// `spec`
    pub spec: Spec,
    /// `status`
    #[serde(default)]
    pub status: Status,
}

impl JobView {
    /// The condition that says how the Job ended, if it has.
    pub fn ending(&self) -> Option<&Condition> {
        [COMPLETE, FAILED].into_iter().find_map(|r#type| self.status.conditions.holding(r#type))
    }
}

impl View for JobView {
    const RESOURCE: Resource = Resource::of::<v1::Job>();

    fn is_dormant(&self, _meta: &Meta) -> bool {
        self.ending().is_some()
    }
}

impl Selecting for JobView {
    fn selector(&self) -> &Selector {
        &self.spec.selector
    }
}

/// What a Job asks for.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// How many pods may run at once.
    pub parallelism: u32,
    /// How many must succeed. Without it, any one will do.
    pub completions: Option<u32>,
    /// How long the Job may be active.
    pub active_deadline_seconds: Option<i64>,
    /// How many pods may fail.
    pub backoff_limit: u32,
    /// How many pods of one index may fail.
    pub backoff_limit_per_index: Option<u32>,
    /// How many indexes may fail.
    pub max_failed_indexes: Option<u32>,
    /// What some failures mean.
    pub pod_failure_policy: Option<Rules<FailureRule>>,
    /// When fewer than all indexes will do.
    pub success_policy: Option<Rules<SuccessRule>>,
    /// Picks its pods.
    pub selector: Selector,
    template: Template,
    /// How long it is kept after its end.
    pub ttl_seconds_after_finished: Option<u32>,
    /// `NonIndexed` or `Indexed`.
    #[serde(default)]
    pub completion_mode: CompactString,
    /// Whether it is on hold.
    #[serde(default)]
    pub suspend: bool,
    #[serde(default)]
    pod_replacement_policy: CompactString,
    managed_by: Option<CompactString>,
}

impl Spec {
    /// Whether each pod has an index.
    pub fn is_indexed(&self) -> bool {
        self.completion_mode == "Indexed"
    }

    /// Whether a failed container is restarted in its pod.
    pub fn restarts_in_place(&self) -> bool {
        self.template.spec.restart_policy == "OnFailure"
    }

    /// Whether a pod that is being deleted must end before it counts as failed and is replaced.
    pub fn awaits_termination(&self) -> bool {
        self.pod_replacement_policy == "Failed" || self.pod_failure_policy.is_some()
    }

    /// The other controller that runs this Job, if one does.
    pub fn external_manager(&self) -> Option<&str> {
        self.managed_by.as_deref().filter(|&manager| manager != BUILT_IN_MANAGER)
    }
}

#[derive(Deserialize)]
struct Template {
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    restart_policy: CompactString,
}

/// A policy, in which the first rule that matches decides.
#[derive(Deserialize)]
#[serde(bound = "R: Deserialize<'de>")]
pub struct Rules<R> {
    /// In order.
    #[serde(default = "Vec::new", deserialize_with = "crate::or_default")]
    pub rules: Vec<R>,
}

/// A rule of `spec.podFailurePolicy`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FailureRule {
    /// What follows from a match.
    pub action: Action,
    /// Matches by a container's exit code.
    pub on_exit_codes: Option<ExitCodes>,
    /// Matches by any of these conditions.
    #[serde(default, deserialize_with = "crate::or_default")]
    pub on_pod_conditions: Vec<ConditionPattern>,
}

/// What a pod's failure leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Action {
    /// The Job fails.
    FailJob,
    /// The pod's index fails.
    FailIndex,
    /// The failure is not counted.
    Ignore,
    /// It is counted as usual.
    Count,
    /// An action from a later release, whose rule is skipped.
    #[serde(other)]
    Unknown,
}

/// `onExitCodes`
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExitCodes {
    /// Narrows the rule to one container.
    pub container_name: Option<CompactString>,
    /// `In` or `NotIn`.
    pub operator: CompactString,
    /// Exit codes.
    #[serde(default, deserialize_with = "crate::or_default")]
    pub values: Vec<i32>,
}

/// An entry of `onPodConditions`.
#[derive(Deserialize)]
pub struct ConditionPattern {
    /// The condition's type.
    pub r#type: CompactString,
    /// Its status.
    pub status: CompactString,
}

/// A rule of `spec.successPolicy`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SuccessRule {
    /// The indexes that matter; without it, all.
    pub succeeded_indexes: Option<String>,
    /// How many of them must succeed; without it, all.
    pub succeeded_count: Option<u32>,
}

/// A Job's progress.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// Whether it is suspended, is about to end, or has ended.
    pub conditions: Conditions,
    /// When it started or was last resumed.
    pub start_time: Option<Timestamp>,
    /// When it ended well.
    pub completion_time: Option<Timestamp>,
    /// Pods that have neither ended nor been deleted.
    pub active: u32,
    /// Those that are ready.
    pub ready: Option<u32>,
    /// Pods that have been deleted and have not ended.
    pub terminating: Option<u32>,
    /// Counted pods that ended well, or indexes that have.
    pub succeeded: u32,
    /// Counted pods that ended badly.
    pub failed: u32,
    /// For example `0,1,3-5`.
    pub completed_indexes: String,
    /// Likewise, with a limit for each index.
    pub failed_indexes: Option<String>,
    /// Pods that will be counted once their finalizer is gone.
    pub uncounted_terminated_pods: Uncounted,
}

/// `status.uncountedTerminatedPods`
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Uncounted {
    /// Those that ended well.
    pub succeeded: Vec<Uid>,
    /// Those that ended badly.
    pub failed: Vec<Uid>,
}
