//! Which volume suits a claim.

use compact_str::CompactString;
use kcm_informer::{Cached, Index, ObjectKey};
use kcm_model::storage::PersistentVolume;
use kcm_model::{PersistentVolumeClaim as Claim, Quantity, Selector};
use serde::Deserialize;

/// Files a volume under the claim that it names.
pub struct ByClaimReference;

impl Index<PersistentVolume> for ByClaimReference {
    type Value = ObjectKey;

    fn values(volume: &PersistentVolume) -> impl Iterator<Item = ObjectKey> {
        volume.claim.iter().map(|claim| claim.key())
    }
}

/// Files the volumes that anyone may have, and the claims that will take any, under their class.
pub struct Free;

impl Index<PersistentVolume> for Free {
    type Value = CompactString;

    fn values(volume: &PersistentVolume) -> impl Iterator<Item = CompactString> {
        (volume.claim.is_none() && volume.phase == "Available").then(|| volume.class.clone()).into_iter()
    }
}

impl Index<Claim> for Free {
    type Value = CompactString;

    fn values(claim: &Claim) -> impl Iterator<Item = CompactString> {
        claim.volume_name.is_empty().then(|| claim.class.clone()).into_iter()
    }
}

/// What a claim asks for, beyond its view.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Wishes {
    access_modes: Vec<CompactString>,
    volume_mode: CompactString,
    volume_attributes_class_name: CompactString,
    selector: Selector,
}

impl Wishes {
    pub fn of(claim: &Claim) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Whole {
            spec: Wishes,
        }
        Ok(claim.parse::<Whole>()?.spec)
    }

    pub fn mode_differs(&self, volume: &PersistentVolume) -> bool {
        (self.volume_mode == "Block") != (volume.mode == "Block")
    }

    /// Why a volume will not do, in upstream's words. One that is kept for the claim may be of any class.
    pub fn objection(&self, claim: &Claim, volume: &PersistentVolume) -> Option<String> {
        let objection = match () {
            () if volume.meta().is_terminating() => {
                return Some(format!("the volume is marked for deletion {:?}", volume.meta().key.name));
            }
            () if volume.capacity < claim.requested => "requested PV is too small",
            () if volume.claim.is_none() && volume.class != claim.class => "storageClassName does not match",
            () if volume.attribute_class != self.volume_attributes_class_name => {
                "volumeAttributesClassName does not match"
            }
            () if self.mode_differs(volume) => "incompatible volumeMode",
            () if !self.access_modes.iter().all(|mode| volume.access_modes.contains(mode)) => {
                "incompatible accessMode"
            }
            () => return None,
        };
        Some(objection.to_owned())
    }

    /// How well a volume suits, the least being the best: fewest access modes, then smallest.
    pub fn rank<'v>(
        &self,
        claim: &Claim,
        volume: &'v PersistentVolume,
    ) -> Option<(usize, Quantity, &'v str)> {
        let is_selected = volume.claim.is_some() || self.selector.matches(&volume.meta().labels);
        (is_selected && self.objection(claim, volume).is_none())
            .then(|| (volume.access_modes.len(), volume.capacity, volume.meta().key.name.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_volume_suits_unless_one_thing_speaks_against_it() {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "selector": {"matchLabels": {"a": "b"}}});
        let claim = Claim::decode(&(&json!({"metadata": {"name": "c"}, "spec": spec})).into()).unwrap();
        let wishes = Wishes::of(&claim).unwrap();
        let kept = || ("/spec/claimRef", json!({"name": "c"}));
        for (changes, expected) in [
            (vec![], true),
            (vec![("/spec/accessModes", json!(["ReadWriteMany", "ReadWriteOnce"]))], true),
            (vec![("/spec/accessModes", json!(["ReadWriteMany"]))], false),
            (vec![("/spec/capacity", json!({"storage": "1G"}))], false),
            (vec![("/spec/volumeMode", json!("Block"))], false),
            (vec![("/spec/volumeAttributesClassName", json!("gold"))], false),
            (vec![("/spec/storageClassName", json!("other"))], false),
            (
                vec![("/metadata/annotations", json!({"volume.beta.kubernetes.io/storage-class": "other"}))],
                false,
            ),
            (vec![("/metadata/labels", json!({}))], false),
            (vec![("/metadata/deletionTimestamp", json!("2027-01-01T00:00:00Z"))], false),
            (vec![kept(), ("/spec/storageClassName", json!("other")), ("/metadata/labels", json!({}))], true),
            (vec![kept(), ("/spec/capacity", json!({"storage": "1G"}))], false),
        ] {
            let mut volume: Value = json!({"metadata": {"name": "v", "labels": {"a": "b"}}, "spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}}});
            for (place, value) in &changes {
                let (section, field) = place[1..].split_once('/').unwrap();
                volume[section][field] = value.clone();
            }
            assert_eq!(
                wishes.rank(&claim, &PersistentVolume::decode(&(&volume).into()).unwrap()).is_some(),
                expected,
                "{changes:?}"
            );
        }
    }
}
