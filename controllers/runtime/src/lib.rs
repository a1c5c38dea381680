//! Runs reconcilers on shared informers.
//!
//! A controller declares its watches with a [`Builder`] and supplies a [`Reconciler`]. The [`Controller`] owns the
//! rest: the queue, worker threads, retries, panics, log context, and holding a key back until the caches show
//! what its last sync wrote. `examples/greeting.rs` in the repository is a whole controller.
//!
//! Work that is not the objects of one informer is a [`Task`], wired by a [`TaskBuilder`].

mod builder;
mod clusters;
mod controller;
mod deletes;
mod expectations;
mod gauges;
mod generated_names;
mod last_writes;
mod memories;
mod metrics;
mod monitor;
pub mod plan;
pub mod predicates;
mod reads;
mod remote;
mod runner;
mod scales;
mod task_builder;
mod tasks;
mod updates;
mod workers;
mod writer;

use std::time::Duration;

pub use anyhow::Result;
pub use builder::Builder;
pub use clusters::{Clusters, Member, Reach, Site};
pub use controller::{AnyController, Controller};
pub use deletes::{DeleteOptions, Deleted, Propagation};
pub use gauges::Gauges;
use kcm_informer::{Cached, ObjectKey};
pub use kcm_workqueue::Queue;
pub use last_writes::{Ending, LastWrites};
pub use monitor::{Explanation, Monitor};
pub use remote::Remote;
pub use runner::WorkKey;
pub use scales::Scale;
pub use task_builder::TaskBuilder;
pub use tasks::{Task, Tasks};
pub use updates::IfChanged;
pub use writer::Writer;

/// Moves the cluster towards what one kind of object asks for.
///
/// No two calls run at once for one key. An error or a panic has the key tried again with growing delays.
pub trait Reconciler: Send + Sync + 'static {
    /// The controller's own kind, in its cached form.
    type Object: Cached;

    /// What is remembered about one object between syncs. It is dropped with the object, and after a panic.
    type State: Default + Send;

    /// Does the work for one object. The declared caches reflect everything that earlier syncs of it wrote.
    fn sync(&self, object: &Self::Object, state: &mut Self::State, writer: &mut Writer<'_>) -> Result<Next>;

    /// Called in place of `sync` when nothing is cached under `key`. Its writes are not waited for.
    fn gone(&self, _key: &ObjectKey, _writer: &mut Writer<'_>) -> Result<()> {
        Ok(())
    }
}

/// When an object needs its next sync, if no change comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Not until something changes.
    Idle,
    /// After this long.
    After(Duration),
}

impl Next {
    /// The earliest of some delays.
    pub fn earliest(delays: impl IntoIterator<Item = Option<Duration>>) -> Self {
        delays.into_iter().flatten().min().map_or(Self::Idle, Self::After)
    }
}
