//! Gives each claim the owner whose deletion should take it along, and no other.

use std::sync::Arc;

use anyhow::Context;
use kcm_client::events::Severity::Warning;
use kcm_common::claiming::controller_reference;
use kcm_common::json::list_at;
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Informer, Meta, MetaCache, OwnerReference, Typed};
use kcm_model::stateful_set::{Fate, Retention};
use kcm_model::{PersistentVolumeClaim, Pod, StatefulSet};
use kcm_runtime::{Result, Writer};
use serde_json::{Value, json};

use super::identity::{Roster, claim_key};
use super::members::report_pod;

pub(super) struct Retainer<'a> {
    pub set: &'a StatefulSet,
    pub claims: &'a Informer<PersistentVolumeClaim>,
}

/// Which of ours owns a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Holder {
    Nobody,
    Set,
    Pod,
}

fn holder_under(policy: Retention, is_scaled_away: bool) -> Holder {
    match (policy.when_scaled, policy.when_deleted) {
        (Fate::Delete, _) if is_scaled_away => Holder::Pod,
        (_, Fate::Delete) => Holder::Set,
        _ => Holder::Nobody,
    }
}

impl Retainer<'_> {
    /// Unlike the pods, claims do not wait their turn to be spared: an unready pod must not cost another its data.
    /// They are handed to a pod that is out of range only once `may_shrink`.
    ///
    /// Returns the pods with a claim that could not be changed, and the first failure.
    pub fn align<'p>(
        &self,
        roster: &Roster<'p>,
        may_shrink: bool,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> (Vec<&'p Pod>, Result<()>) {
        let (meta, spec) = (self.set.meta(), &self.set.spec);
        let (mut unsettled, mut outcome) = (Vec::new(), Ok(()));
        for (&ordinal, pod) in roster {
            let is_in_range = spec.ordinals().contains(&ordinal);
            for claim in spec
                .claim_templates()
                .filter_map(|template| self.claims.get(&claim_key(meta, template, ordinal)))
            {
                let is_scaled_away = !is_in_range && (may_shrink || claim.meta().is_controlled_by(&pod.meta));
                match self.hand_over(
                    &claim,
                    holder_under(spec.retention, is_scaled_away),
                    Some(&pod.meta),
                    notices,
                    writer,
                ) {
                    Ok(false) => {}
                    Ok(true) if !is_in_range => {}
                    changed => {
                        unsettled.extend(changed.is_err().then_some(*pod));
                        outcome = outcome.and(report_pod(
                            self.set,
                            "Update",
                            &pod.meta.key.name,
                            changed.map(drop),
                            writer,
                        ));
                    }
                }
            }
        }
        for claim in self.left_behind(roster) {
            outcome = outcome.and(self.hand_over(&claim, Holder::Nobody, None, notices, writer).map(drop));
        }
        (unsettled, outcome)
    }

    /// The claims without a pod that an earlier policy gave to the set, and that the present one keeps.
    fn left_behind(&self, roster: &Roster<'_>) -> Vec<Arc<PersistentVolumeClaim>> {
        let (meta, spec) = (self.set.meta(), &self.set.spec);
        if spec.retention.when_deleted == Fate::Delete || spec.claim_templates().next().is_none() {
            return Vec::new();
        }
        let is_left_behind = |claim: &Meta| {
            let ordinal = claim.key.name.rsplit('-').next().and_then(|ordinal| ordinal.parse().ok());
            ordinal.is_some_and(|ordinal| {
                !roster.contains_key(&ordinal)
                    && spec.claim_templates().any(|template| claim_key(meta, template, ordinal) == claim.key)
            })
        };
        let owned = self.claims.dependents(&meta.uid, &is_left_behind, usize::MAX);
        owned.iter().filter_map(|claim| self.claims.get(&claim.key)).collect()
    }

    /// Returns whether the claim had to be changed.
    fn hand_over(
        &self,
        claim: &PersistentVolumeClaim,
        mut holder: Holder,
        pod: Option<&Meta>,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> Result<bool> {
        let (set, ClaimOwners { ours, has_rival, is_stale }) =
            (self.set.meta(), ClaimOwners::of(claim.meta(), self.set.meta(), pod));
        if (has_rival || is_stale) && self.set.spec.retention != Retention::default() {
            let message = format!(
                "PersistentVolumeClaim {} has a conflicting OwnerReference that acts as a manging controller, the retention \
                 policy is ignored for this claim",
                claim.meta().key.name
            );
            notices.tell(writer, Warning, "ConflictingController", &message);
            holder = Holder::Nobody;
        }
        let wanted = match holder {
            Holder::Nobody => None,
            Holder::Set => Some((StatefulSet::RESOURCE, set)),
            Holder::Pod => pod.map(|pod| (Pod::RESOURCE, pod)),
        };
        let present = ours.iter().map(|owner| (owner.uid.as_str(), owner.controller));
        // The claim of a predecessor is the garbage collector's business.
        if is_stale || present.eq(wanted.iter().map(|(_, owner)| (&*owner.uid, true))) {
            return Ok(false);
        }
        let mut owners = claim.parse::<Value>()?["metadata"]["ownerReferences"].take();
        list_at(&mut owners).retain(|owner| !ours.iter().any(|own| owner["uid"] == own.uid));
        list_at(&mut owners).extend(wanted.map(|(resource, owner)| controller_reference(&resource, owner)));
        let updated =
            writer.update_sections(claim, None, &[(&["metadata"], &json!({"ownerReferences": owners}))]);
        updated
            .map(|_| true)
            .with_context(|| format!("cannot set the owners of the claim {}", claim.meta().key.name))
    }
}

struct ClaimOwners<'a> {
    /// The references to the set and the pod.
    ours: Vec<&'a OwnerReference>,
    /// Whether something else controls the claim.
    has_rival: bool,
    /// Whether it names an earlier set or pod of the same name.
    is_stale: bool,
}

impl<'a> ClaimOwners<'a> {
    fn of(claim: &'a Meta, set: &Meta, pod: Option<&Meta>) -> Self {
        let mut owners = Self { ours: Vec::new(), has_rival: false, is_stale: false };
        for owner in claim.owners.iter() {
            let candidates = [(StatefulSet::RESOURCE, Some(set)), (Pod::RESOURCE, pod)];
            let named = candidates.into_iter().find_map(|(resource, meta)| {
                meta.filter(|meta| owner.is_to(&resource) && owner.name == meta.key.name)
            });
            match named {
                Some(meta) if *meta.uid == *owner.uid => owners.ours.push(owner),
                Some(_) => owners.is_stale = true,
                None => owners.has_rival |= owner.controller,
            }
        }
        owners
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_has_an_owner_only_where_the_policy_deletes_it() {
        use Fate::{Delete, Retain};
        for (when_scaled, when_deleted, expected) in [
            (Retain, Retain, [Holder::Nobody, Holder::Nobody]),
            (Retain, Delete, [Holder::Set, Holder::Set]),
            (Delete, Retain, [Holder::Nobody, Holder::Pod]),
            (Delete, Delete, [Holder::Set, Holder::Pod]),
        ] {
            assert_eq!(
                [false, true].map(|is_away| holder_under(Retention { when_scaled, when_deleted }, is_away)),
                expected
            );
        }
    }
}
