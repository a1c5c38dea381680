//! The controller of ReplicaSets. [`kcm_common::replicas`] has the algorithm.

use kcm_client::Client;
use kcm_common::replicas::BURST_REPLICAS;
use kcm_common::replicas::Replicas;
use kcm_informer::Factory;
use kcm_model::ReplicaSet;
use kcm_runtime::{AnyController, Result};

/// The name of this controller's service account, and its name in Events.
pub const COMPONENT: &str = "replicaset-controller";

/// The controller. An orphan that several ReplicaSets select goes to the first to patch it.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (pods, sets) = (factory.informer()?, factory.informer::<ReplicaSet>()?);
    Ok(Box::new(Replicas::controller(COMPONENT, "replicaset", &pods, &sets, client, BURST_REPLICAS, |_| {
        None
    })))
}
