//! A volume stays while it is bound.

use kcm_client::Client;
use kcm_informer::{Cached, Change, Factory, Informer, ObjectKey};
use kcm_model::PersistentVolumeClaim as Claim;
use kcm_model::storage::{PersistentVolume, PersistentVolumeView};
use kcm_runtime::{AnyController, Result, TaskBuilder};

use super::{Guard, protect};

/// The name of this controller's service account.
pub const COMPONENT: &str = "pv-protection-controller";

/// The write carries the volume's version, so the server checks what the cache says.
struct VolumeGuard(Informer<Claim>);

impl Guard for VolumeGuard {
    type View = PersistentVolumeView;
    const FINALIZER: &str = "kubernetes.io/pv-protection";

    fn is_in_use(&self, volume: &PersistentVolume) -> bool {
        // The phase follows a binding by a moment.
        let claim = volume
            .claim
            .as_ref()
            .and_then(|own| self.0.get(&own.key()).filter(|claim| own.uid == *claim.meta().uid));
        let is_being_bound =
            claim.is_some_and(|claim| claim.phase == "Bound" && claim.volume_name == volume.meta().key.name);
        volume.phase == "Bound" || is_being_bound
    }
}

/// The controller that protects volumes.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let claims = factory.informer::<Claim>()?;
    let builder = TaskBuilder::new(COMPONENT, "pvprotection", client)
        .watches(&claims, |change| matches!(change, Change::Deleted { .. }).then(|| ObjectKey::new("", "")));
    Ok(protect(builder, &factory.informer()?, VolumeGuard(claims)))
}
