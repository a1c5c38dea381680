//! A claim stays while a pod on a node uses it.

use std::collections::HashSet;
use std::sync::Arc;

use kcm_client::{Client, Request};
use kcm_common::pods::indexes::ByClaim;
use kcm_informer::{Cached, Factory, Index, Indexed, Typed};
use kcm_model::{PersistentVolumeClaim as Claim, PersistentVolumeClaimView, Pod, PodVolume};
use kcm_runtime::{AnyController, Result, TaskBuilder, Writer};

use super::{Batch, Guard, key_of, protect};

/// The name of this controller's service account.
pub const COMPONENT: &str = "pvc-protection-controller";

struct ClaimGuard(Indexed<Pod, ByClaim>);

/// The claims that a pod keeps, with whether it has to own one for that. One that has no node has mounted nothing.
fn held_by(pod: &Pod) -> impl Iterator<Item = (&str, bool)> {
    let is_shut_down = pod.meta.deletion.is_some_and(|deletion| deletion.grace_seconds == 0);
    pod.ties().volumes.iter().filter(|_| !pod.node_name.is_empty()).filter_map(move |volume| match volume {
        PodVolume::Claim(name) => Some((name.as_str(), false)),
        PodVolume::Ephemeral(name) if !is_shut_down => Some((name.as_str(), true)),
        _ => None,
    })
}

impl Guard for ClaimGuard {
    type View = PersistentVolumeClaimView;
    const FINALIZER: &str = "kubernetes.io/pvc-protection";

    fn is_in_use(&self, claim: &Claim) -> bool {
        let meta = claim.meta();
        let holds = |pod: &Arc<Pod>| {
            held_by(pod).any(|(name, must_own)| {
                name == meta.key.name && (!must_own || meta.is_controlled_by(&pod.meta))
            })
        };
        self.0.get(&meta.key).iter().any(holds)
    }

    fn confirm(&self, namespace: &str, unused: &mut Batch<Self::View>, writer: &Writer<'_>) -> Result<()> {
        let pods = writer.list::<Pod>(Request::get(Pod::RESOURCE.collection(namespace)), |pod| {
            held_by(pod).next().is_some()
        })?;
        let held = pods
            .iter()
            .flat_map(|pod| held_by(pod).map(|(name, must_own)| (name, must_own.then_some(&*pod.meta.uid))));
        let held: HashSet<_> = held.collect();
        unused.retain(|claim| {
            let (name, owner) =
                (claim.meta().key.name.as_str(), claim.meta().controller().map(|owner| owner.uid.as_str()));
            !held.contains(&(name, None)) && !held.contains(&(name, owner))
        });
        Ok(())
    }
}

/// The controller that protects claims.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (claims, pods) = (factory.informer::<Claim>()?, factory.informer::<Pod>()?);
    let known = claims.clone();
    let builder = TaskBuilder::new(COMPONENT, "pvcprotection", client).watches(&pods, move |change| {
        let mut claims =
            change.states().flat_map(|pod| ByClaim::values(pod)).filter_map(|key| known.get(&key));
        claims.find(|claim| claim.meta().is_terminating()).map(|claim| key_of(claim.meta()))
    });
    Ok(protect(builder, &claims, ClaimGuard(pods.index())))
}
