//! The controller of ReplicationControllers.
//!
//! ```no_run
//! use kcm_client::{Client, Stop};
//! use kcm_informer::Factory;
//! use kcm_workloads::replication::{BURST_REPLICAS, ReplicationManager};
//!
//! fn replicate(client: &Client, stop: &Stop) -> kcm_runtime::Result<()> {
//!     let factory = Factory::new(client.clone())?;
//!     let manager = ReplicationManager::new(&factory.informer()?, &factory.informer()?, client, BURST_REPLICAS);
//!     factory.start(stop);
//!     manager.run(5, stop);
//!     Ok(())
//! }
//! ```

mod conditions;
mod overlapping;

use std::sync::Arc;

pub use conditions::{get_condition, new_replication_controller_condition, remove_condition, set_condition};
use kcm_client::events::EventRecorder;
use kcm_client::{Client, Stop};
pub use kcm_common::replicas::BURST_REPLICAS;
use kcm_common::replicas::Replicas;
use kcm_informer::Informer;
use kcm_model::{Pod, ReplicationController, ReplicationControllerView};
use kcm_runtime::{AnyController, Controller, LastWrites};
pub use overlapping::OverlappingControllers;

/// The name of this controller's service account, and its name in Events.
pub const COMPONENT: &str = "replication-controller";

/// Keeps every ReplicationController at its number of pods. [`kcm_common::replicas`] has the algorithm.
pub struct ReplicationManager(Controller<Replicas<ReplicationControllerView>>);

impl ReplicationManager {
    /// A manager that reads the two informers and writes through `client`. `burst` is normally [`BURST_REPLICAS`].
    pub fn new(
        pods: &Informer<Pod>,
        controllers: &Informer<ReplicationController>,
        client: &Client,
        burst: usize,
    ) -> Self {
        let arbiter = |selecting| OverlappingControllers::new(selecting).adopter().cloned();
        Self(Replicas::controller(COMPONENT, "replicationmanager", pods, controllers, client, burst, arbiter))
    }

    /// Sends Events to `recorder` in place of the API server.
    pub fn set_event_recorder(&mut self, recorder: Arc<dyn EventRecorder>) {
        self.0.set_event_recorder(recorder);
    }

    /// Waits for both informers, which the caller starts, then syncs on up to `workers` threads until `stop`.
    /// Blocks, so do not call it from async code.
    pub fn run(self, workers: usize, stop: &Stop) -> LastWrites {
        self.0.run(workers, stop)
    }
}

impl From<ReplicationManager> for Box<dyn AnyController> {
    fn from(manager: ReplicationManager) -> Self {
        Box::new(manager.0)
    }
}
