//! What is done for a claim that no volume suits.

use std::cmp::Reverse;
use std::sync::Arc;

use kcm_client::events::Severity::{Normal, Warning};
use kcm_common::pods::indexes::ByClaim;
use kcm_informer::{Cached, Indexed, Informer, ObjectKey};
use kcm_model::storage::StorageClass;
use kcm_model::{PersistentVolumeClaim as Claim, Pod};
use kcm_runtime::{Result, Writer};
use serde_json::json;

use super::claims::Wait;
use super::{MIGRATED_TO, edit, metrics};
use crate::migration::{self, IN_TREE};
use crate::operations::Underway;

/// The annotations that a provisioner waits for.
pub const PROVISIONERS: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub struct Provisioning {
    pub classes: Informer<StorageClass>,
    pub pods: Indexed<Pod, ByClaim>,
    pub is_enabled: bool,
    pub underway: Underway,
}

impl Provisioning {
    fn class_of(&self, claim: &Claim) -> Option<Arc<StorageClass>> {
        self.classes.get(&ObjectKey::new("", &claim.class))
    }

    pub fn waits_for_consumer(&self, claim: &Claim) -> bool {
        self.class_of(claim).is_some_and(|class| class.waits_for_consumer())
    }

    /// `None` if the claim was changed.
    pub fn ask(&self, claim: &Claim, writer: &mut Writer<'_>) -> Result<Option<Wait>> {
        if let Some(class) = self.default_class().filter(|_| !claim.has_class) {
            let outcome = edit(claim, &[], &json!({"storageClassName": class.meta().key.name}), writer);
            metrics::RETROACTIVE
                .iter()
                .zip([true, outcome.is_err()])
                .for_each(|(counter, counts)| counter.inc_by(counts.into()));
            return outcome.map(|()| None);
        }
        let failed = |message| Wait(Warning, "ProvisioningFailed", message);
        let wait = match self.class_of(claim) {
            _ if claim.class.is_empty() => Wait(
                Normal,
                "FailedBinding",
                "no persistent volumes available for this claim and no storage class is set".to_owned(),
            ),
            Some(class) if class.waits_for_consumer() && claim.annotations.get(SELECTED_NODE).is_none() => {
                self.consumers(claim)
            }
            _ if !self.is_enabled => Wait(Normal, "", "a volume that suits it".to_owned()),
            None => failed(format!("storageclass.storage.k8s.io {:?} not found", claim.class)),
            Some(class) => {
                let migrated = migration::driver_for(&class.provisioner);
                let provisioner = migrated.unwrap_or(&class.provisioner);
                if provisioner.starts_with(IN_TREE) {
                    return Ok(Some(failed(format!("no volume plugin matched name: {provisioner}"))));
                }
                self.underway.begin(&claim.meta().key, provisioner);
                if claim.annotations.get(PROVISIONERS[0]) != Some(provisioner) {
                    let marks = PROVISIONERS.map(|key| (key, Some(provisioner)));
                    return edit(claim, &[marks[0], marks[1], (MIGRATED_TO, None)], &json!({}), writer)
                        .inspect_err(|_| self.underway.fail(&claim.meta().key))
                        .map(|()| None);
                }
                let message = format!(
                    "Waiting for a volume to be created either by the external provisioner '{provisioner}' or manually by the system \
                     administrator. If volume creation is delayed, please verify that the provisioner is running and correctly registered."
                );
                Wait(Normal, "ExternalProvisioning", message)
            }
        };
        Ok(Some(wait))
    }

    /// The newest, and of those the first by name.
    fn default_class(&self) -> Option<Arc<StorageClass>> {
        let defaults = self.classes.list().into_iter().filter(|class| class.is_default());
        defaults.max_by_key(|class| (class.meta().created, Reverse(class.meta().key.name.clone())))
    }

    fn consumers(&self, claim: &Claim) -> Wait {
        let pods = self.pods.get(&claim.meta().key);
        let unscheduled = pods.iter().filter(|pod| pod.node_name.is_empty() && pod.is_active());
        let mut names = Vec::from_iter(unscheduled.map(|pod| pod.meta.key.name.as_str()));
        names.sort_unstable();
        match names[..] {
            [] => Wait(
                Normal,
                "WaitForFirstConsumer",
                "waiting for first consumer to be created before binding".to_owned(),
            ),
            [name] => Wait(Normal, "WaitForPodScheduled", format!("waiting for pod {name} to be scheduled")),
            _ => Wait(
                Normal,
                "WaitForPodScheduled",
                format!("waiting for pods {} to be scheduled", names.join(",")),
            ),
        }
    }
}
