//! Hands a claim that asks for more room to whatever can give it.

use kcm_client::events::Severity::{Normal, Warning};
use kcm_client::{Client, Patch};
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Change, Factory, Informer, ObjectKey, Typed};
use kcm_model::storage::PersistentVolume;
use kcm_model::{PersistentVolumeClaim as Claim, Plugin};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::json;

use crate::migration;

/// The name of this controller's service account.
pub const COMPONENT: &str = "expand-controller";

const RESIZER: &str = "volume.kubernetes.io/storage-resizer";
const REASON: &str = "ExternalExpanding";

struct Expander(Informer<PersistentVolume>);

fn is_short(claim: &Claim) -> bool {
    claim.phase == "Bound" && claim.requested > claim.capacity
}

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (claims, volumes) = (factory.informer::<Claim>()?, factory.informer::<PersistentVolume>()?);
    let was_or_is_short = |change: &Change<Claim>| {
        is_short(change.object()) || change.previous().is_some_and(|old| is_short(old))
    };
    let builder = Builder::with_queue_name("volume_expand", "volume_expand", client, &claims)
        .only_on(was_or_is_short)
        .reads(&volumes);
    Ok(Box::new(builder.build(Expander(volumes))))
}

impl Reconciler for Expander {
    type Object = Claim;
    type State = Notices;

    fn sync(&self, claim: &Claim, notices: &mut Notices, writer: &mut Writer<'_>) -> Result<Next> {
        notices.turn();
        if !is_short(claim) {
            return Ok(Next::Idle);
        }
        let volume = self.0.get(&ObjectKey::new("", &claim.volume_name));
        let volume =
            volume.filter(|volume| volume.claim.as_ref().is_some_and(|own| own.uid == *claim.meta().uid));
        let volume =
            volume.ok_or_else(|| anyhow::anyhow!("the volume {} is not bound to it", claim.volume_name))?;
        match migration::plugin_of(&volume).and_then(|plugin| Some((plugin, migration::driver_for(plugin)?)))
        {
            Some((plugin, driver)) => {
                notices.tell(
                    writer,
                    Normal,
                    REASON,
                    &format!(
                        "CSI migration enabled for {plugin}; waiting for external resizer to expand the pvc"
                    ),
                );
                if claim.annotations.get(RESIZER) != Some(driver) {
                    let patch = Patch::Merge(
                        json!({"metadata": {"uid": claim.meta().uid, "annotations": {RESIZER: driver}}}),
                    );
                    writer.patch_status(&Claim::RESOURCE, &claim.meta().key, patch)?;
                }
            }
            None if volume.disk.as_ref().is_some_and(|disk| disk.plugin == Plugin::Flex) => {
                notices.tell(writer, Warning, "VolumeResizeFailed", "kcm does not run FlexVolume drivers");
            }
            None => {
                notices.tell(writer, Normal, REASON, "waiting for an external controller to expand this PVC")
            }
        }
        Ok(Next::Idle)
    }
}
