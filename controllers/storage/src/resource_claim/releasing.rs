//! Takes pods that are done off their claims, frees the devices of a claim that nobody has, and deletes one that was made for
//! such a pod.

use anyhow::Context;
use kcm_client::Client;
use kcm_common::metadata::finalizers;
use kcm_informer::{Cached, Change, Factory, Freshness, Index, Informer, ObjectKey, Typed};
use kcm_model::{Consumer, Pod, ResourceClaim};
use kcm_runtime::{AnyController, Builder, Gauges, Next, Reconciler, Result, Writer};
use serde_json::{Value, json};

use super::SOURCE;

/// The scheduler's, which says that clearing the allocation is all that it takes.
const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

/// Files a claim under the UIDs of its consumers and its owners.
struct ByPod;

impl Index<ResourceClaim> for ByPod {
    type Value = String;

    fn values(claim: &ResourceClaim) -> impl Iterator<Item = String> {
        let consumers = claim.status.reserved_for.iter().map(|consumer| consumer.uid.to_string());
        consumers.chain(claim.meta().owners.iter().map(|owner| owner.uid.clone()))
    }
}

struct Releaser(Informer<Pod>);

fn is_done(pod: &Pod) -> bool {
    pod.has_finished() || (pod.meta.is_terminating() && pod.node_name.is_empty())
}

/// The controller of the claims' side.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (claims, pods) = (factory.if_served::<ResourceClaim>()?, factory.informer::<Pod>()?);
    let by_pod = claims.index::<ByPod>();
    let builder = Builder::with_queue_name(SOURCE, "resource_claim_release", client, &claims)
        .discovers(&factory.discovery()?.follow_kinds())
        .exports(census(&claims)?)
        .watches(&pods, move |change| {
            let (old, new) = (change.previous().unwrap_or(change.object()), change.object());
            let has_ended =
                is_done(new) || old.meta.uid != new.meta.uid || matches!(change, Change::Deleted { .. });
            let claims = if has_ended { by_pod.get(&old.meta.uid.to_string()) } else { Vec::new() };
            claims.into_iter().map(|claim| claim.meta().key.clone())
        });
    Ok(Box::new(builder.build(Releaser(pods))))
}

fn census(claims: &Informer<ResourceClaim>) -> prometheus::Result<Gauges<1>> {
    let (claims, family) =
        (claims.clone(), ("resourceclaim_controller_resource_claims", "All ResourceClaims."));
    Gauges::new([family], &["admin_access", "allocated"], move |[gauge]| {
        for claim in claims.list() {
            let labels = [claim.has_admin_access(), claim.status.allocation.is_some()];
            gauge.with_label_values(&labels.map(|label| label.to_string())).inc();
        }
    })
}

impl Reconciler for Releaser {
    type Object = ResourceClaim;
    type State = ();

    fn sync(&self, claim: &ResourceClaim, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let (meta, status, mut kept) = (claim.meta(), &claim.status, Vec::new());
        for consumer in &status.reserved_for {
            kept.extend(self.may_run(&meta.key.namespace, consumer)?.then_some(consumer));
        }
        // One that is allocated and was never reserved may be about to be.
        let is_freed = kept.is_empty()
            && meta.has_finalizer(FINALIZER)
            && (!status.reserved_for.is_empty() || meta.is_terminating());
        if kept.len() < status.reserved_for.len() || (is_freed && status.allocation.is_some()) {
            let mut changes = json!({"reservedFor": kept});
            if is_freed {
                changes["allocation"] = Value::Null;
            }
            let stored = writer.replace_status(claim, &changes).context("cannot update the status")?;
            if is_freed {
                let patch = kcm_common::metadata::if_unchanged(
                    &stored,
                    json!({"metadata": finalizers(&stored, FINALIZER, false)}),
                );
                writer.patch(&ResourceClaim::RESOURCE, &meta.key, &patch)?;
            }
        } else if is_freed {
            writer.update_sections(claim, None, &[(&["metadata"], &finalizers(meta, FINALIZER, false))])?;
        } else if let Some(owner) = meta
            .controller()
            .filter(|owner| owner.is_to(&Pod::RESOURCE) && kept.is_empty() && !meta.is_terminating())
            && self
                .0
                .get(&ObjectKey::new(&meta.key.namespace, &owner.name))
                .is_some_and(|pod| meta.is_controlled_by(&pod.meta) && is_done(&pod))
        {
            writer.delete(&ResourceClaim::RESOURCE, meta, Default::default())?;
        }
        Ok(Next::Idle)
    }
}

impl Releaser {
    /// The scheduler can reserve for a pod that we have yet to see, so only the server can say that one is gone.
    fn may_run(&self, namespace: &str, consumer: &Consumer) -> Result<bool> {
        if !consumer.api_group.is_empty() || consumer.resource != "pods" {
            return Ok(true);
        }
        let key = ObjectKey::new(namespace, &consumer.name);
        match self.0.get(&key).filter(|pod| *pod.meta.uid == consumer.uid) {
            Some(pod) => Ok(!is_done(&pod)),
            None => Ok(self
                .0
                .read_fresh(&key)
                .context("cannot read a pod")?
                .is_some_and(|pod| *pod.uid == consumer.uid)),
        }
    }
}
