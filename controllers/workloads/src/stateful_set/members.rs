//! Creating, repairing and deleting a set's pods, and creating their claims.

use std::collections::HashSet;

use anyhow::{Context, bail};
use kcm_client::events::Severity::{Normal, Warning};
use kcm_client::{Error, Patch};
use kcm_common::pods::{CreatePause, Creation, slow_start};
use kcm_informer::{Cached, Informer, Typed, Uid};
use kcm_model::stateful_set::Fate;
use kcm_model::{ControllerRevision, PersistentVolumeClaim, Pod, StatefulSet};
use kcm_runtime::{Deleted, Result, Writer};
use serde_json::json;

use super::identity::{self, claim_key, pod_name};
use super::plan::Plan;

pub(super) struct Members<'a> {
    pub set: &'a StatefulSet,
    pub claims: &'a Informer<PersistentVolumeClaim>,
    /// The current revision, if it is not also the update.
    pub current: Option<&'a ControllerRevision>,
    /// The name of the update revision.
    pub update: &'a str,
}

impl Members<'_> {
    /// Adds the pods that it deletes to `deleted`.
    pub fn carry_out(
        &self,
        plan: &Plan<'_>,
        pause: &mut CreatePause,
        deleted: &mut HashSet<Uid>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let mut creation = Creation::default();
        let mut outcome =
            slow_start(&plan.create).try_for_each(|batch| self.create(batch, &mut creation, writer));
        if !creation.pods.is_empty() {
            pause.note(self.set, &creation);
        }
        for &ordinal in &plan.furnish {
            outcome = outcome.and(self.furnish(ordinal, writer));
        }
        for &(ordinal, pod) in &plan.relabel {
            let patch = json!({"metadata": {"uid": pod.meta.uid, "labels": identity::labels(self.set.meta(), ordinal)}});
            let reply = writer.patch(&Pod::RESOURCE, &pod.meta.key, &Patch::Merge(patch));
            outcome = outcome.and(report_pod(
                self.set,
                "Update",
                &pod.meta.key.name,
                reply.map(drop).map_err(Into::into),
                writer,
            ));
        }
        // While the set cannot get its pods, it keeps those that it has.
        let victims: Vec<_> = plan
            .delete
            .iter()
            .filter(|pod| outcome.is_ok() || pod.has_finished())
            .map(|pod| &pod.meta)
            .collect();
        for (pod, reply) in victims.iter().zip(writer.delete_all(&Pod::RESOURCE, &victims)) {
            deleted.extend(reply.is_ok().then(|| pod.uid.clone()));
            if !matches!(reply, Ok(Deleted::Already)) {
                outcome = outcome.and(report_pod(
                    self.set,
                    "Delete",
                    &pod.key.name,
                    reply.map(drop).map_err(Into::into),
                    writer,
                ));
            }
        }
        outcome
    }

    fn create(&self, ordinals: &[u32], creation: &mut Creation, writer: &mut Writer<'_>) -> Result<()> {
        let (meta, mut outcome) = (self.set.meta(), Ok(()));
        let (mut names, mut manifests) = (Vec::new(), Vec::new());
        for &ordinal in ordinals {
            let name = pod_name(meta, ordinal);
            if self.has_doomed_claim(ordinal) {
                writer.waits_for(format!("the deletion of the claims of the last {name}"));
            } else if let Err(error) = self.furnish(ordinal, writer) {
                outcome = outcome.and(report_pod(self.set, "Create", &name, Err(error), writer));
            } else {
                manifests.push(self.pod_manifest(ordinal)?);
                names.push(name);
            }
        }
        for (name, reply) in
            names.iter().zip(writer.create_all(&Pod::RESOURCE, &meta.key.namespace, &manifests))
        {
            outcome = outcome.and(match reply {
                Err(error) if error.is_already_exists() => {
                    Err(error).with_context(|| format!("cannot create {name}"))
                }
                reply => report_pod(
                    self.set,
                    "Create",
                    name,
                    reply.map(|pod| creation.pods.push(pod)).map_err(Into::into),
                    writer,
                ),
            });
        }
        outcome
    }

    /// Whether a claim still belongs to the ordinal's last pod, and so is about to be collected.
    fn has_doomed_claim(&self, ordinal: u32) -> bool {
        let (meta, spec) = (self.set.meta(), &self.set.spec);
        let mut claims = spec
            .claim_templates()
            .filter_map(|template| self.claims.get(&claim_key(meta, template, ordinal)));
        let pod = pod_name(meta, ordinal);
        spec.retention.when_scaled == Fate::Delete
            && claims.any(|claim| {
                claim.meta().owners.iter().any(|owner| owner.is_to(&Pod::RESOURCE) && owner.name == pod)
            })
    }

    /// Creates the claims that an ordinal lacks.
    fn furnish(&self, ordinal: u32, writer: &mut Writer<'_>) -> Result<()> {
        let meta = self.set.meta();
        for (position, template) in self.set.spec.claim_templates().enumerate() {
            let key = claim_key(meta, template, ordinal);
            match self.claims.get(&key) {
                Some(claim) if claim.meta().is_terminating() => bail!("pvc {} is being deleted", key.name),
                Some(_) => continue,
                None => {}
            }
            let manifest = self.claim_manifest(position, &key.name)?;
            let reply =
                writer.create_all(&PersistentVolumeClaim::RESOURCE, &key.namespace, &[manifest]).pop();
            let (claim, whose) =
                (&key.name, format!("Pod {} in StatefulSet {}", pod_name(meta, ordinal), meta.key.name));
            match reply.unwrap_or(Err(Error::Stopped)) {
                Ok(_) => {
                    writer.event(Normal, "SuccessfulCreate", &format!("create Claim {claim} {whose} success"))
                }
                Err(error) => {
                    if !error.is_already_exists() {
                        writer.event(
                            Warning,
                            "FailedCreate",
                            &format!("create Claim {claim} for {whose} failed error: {error}"),
                        );
                    }
                    bail!("failed to create PVC {claim}: {error}");
                }
            }
        }
        Ok(())
    }
}

/// Records upstream's Event about doing `verb` to a pod, and passes the outcome on.
pub(super) fn report_pod(
    set: &StatefulSet,
    verb: &str,
    pod: &str,
    outcome: Result<()>,
    writer: &Writer<'_>,
) -> Result<()> {
    let what = format!("{} Pod {pod} in StatefulSet {}", verb.to_lowercase(), set.meta().key.name);
    match &outcome {
        Ok(()) => writer.event(Normal, &format!("Successful{verb}"), &format!("{what} successful")),
        Err(error) if matches!(error.downcast_ref(), Some(Error::Stopped)) => {}
        Err(error) => {
            writer.event(Warning, &format!("Failed{verb}"), &format!("{what} failed error: {error:#}"))
        }
    }
    outcome.with_context(|| format!("cannot {what}"))
}
