//! CronJobs.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1;
use k8s_openapi::api::core::v1::ObjectReference;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::{Deserialize, Serialize};

/// A cached CronJob.
pub type CronJob = Document<CronJobView>;

/// The parsed part of a [`CronJob`].
#[derive(Deserialize)]
pub struct CronJobView {
    /// `spec`
    pub spec: Spec,
    /// `status`
    #[serde(default)]
    pub status: Status,
}

impl View for CronJobView {
    const RESOURCE: Resource = Resource::of::<v1::CronJob>();
}

/// What a CronJob asks for.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// When to run.
    pub schedule: String,
    /// The zone of the schedule; without it, the manager's own.
    pub time_zone: Option<String>,
    /// How late a Job may start.
    pub starting_deadline_seconds: Option<i64>,
    /// What to do while an earlier Job runs.
    pub concurrency_policy: Concurrency,
    /// Whether no Job is to start.
    #[serde(default)]
    pub suspend: bool,
    /// How many Jobs that ended well to keep.
    pub successful_jobs_history_limit: Option<usize>,
    /// How many that ended badly.
    pub failed_jobs_history_limit: Option<usize>,
}

/// `spec.concurrencyPolicy`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Concurrency {
    /// Start another.
    Allow,
    /// Wait for it.
    Forbid,
    /// Delete it first.
    Replace,
}

/// What a CronJob has started.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// Its Jobs that have not ended.
    pub active: Vec<ObjectReference>,
    /// The last time for which a Job was started.
    pub last_schedule_time: Option<Timestamp>,
    /// When a Job last ended well.
    pub last_successful_time: Option<Timestamp>,
}
