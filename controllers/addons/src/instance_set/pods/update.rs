//! Carries out one round of updates.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use kcm_client::Patch;
use kcm_client::events::Severity::Warning;
use kcm_common::notices::Notices;
use kcm_runtime::{DeleteOptions, Result, Writer};
use serde_json::Value;

use super::Flock;
use super::agent::{Call, Refusal};
use super::change::{Need, stale_configs};
use crate::instance_set::model::name::Name;
use crate::instance_set::model::pod::{PODS, Pod};
use crate::instance_set::model::spec::Action;
use crate::instance_set::model::{Texts, keys, with};
use crate::instance_set::planner::blueprint::headless_name;

/// After a slow agent the rest of a round is chosen afresh, as roles and health may have changed.
const SNAPSHOT_LIFETIME: Duration = Duration::from_secs(3);

/// How a round ended.
#[derive(PartialEq)]
pub enum Round {
    Done,
    /// An agent wants to be asked again in a moment.
    Postponed,
    /// The policy forbids what this pod needs.
    Restricted(Name),
}

impl Flock<'_> {
    /// Changes these pods in turn, up to the first that cannot be.
    pub fn update(&self, names: &[&Name], notices: &mut Notices, writer: &mut Writer<'_>) -> Result<Round> {
        let began = Instant::now();
        for &name in names {
            let (Some(pod), Some(need)) = (self.pods.get(name), self.needs.get(name)) else { continue };
            let round = match need {
                _ if pod.is_pending() => self.recreate(name, pod, notices, writer)?,
                Need::Recreate => self.recreate(name, pod, notices, writer)?,
                Need::Refused => {
                    notices.tell(
                        writer,
                        Warning,
                        "StrictInPlace",
                        &format!("{name} would have to be recreated"),
                    );
                    Round::Restricted(name.clone())
                }
                Need::Resize(patch) => {
                    let replies = writer.patch_all(
                        &PODS,
                        Some("resize"),
                        &[(&pod.meta.key, Patch::Strategic(patch.clone()))],
                    );
                    replies.into_iter().try_for_each(|reply| {
                        self.origin.parent.record("UpdateSubResource", &PODS, name, reply, writer)
                    })?;
                    Round::Done
                }
                Need::Edit { patch, disturbs } => {
                    self.edit(pod, patch.clone(), *disturbs, notices, writer)?
                }
            };
            if round != Round::Done || began.elapsed() > SNAPSHOT_LIFETIME {
                return Ok(round);
            }
        }
        Ok(Round::Done)
    }

    fn recreate(
        &self,
        name: &Name,
        pod: &Pod,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> Result<Round> {
        let parent = self.origin.parent;
        // Nothing has validated the template yet. The name and the quota are the old pod's for now.
        let successor =
            self.roster.get(name).map(|blueprint| self.origin.pod(name, blueprint)).unwrap_or_default();
        match writer.rehearse_create(&PODS, parent.namespace(), &successor) {
            Err(error) if error.is_already_exists() || error.to_string().contains("exceeded quota") => {}
            verdict => {
                verdict.with_context(|| format!("{name} stays, since its successor would be refused"))?
            }
        }
        let mut has_switched = false;
        if !pod.is_pending() {
            // A pod that is down cannot be expected to answer, and its successor starts with the new configs.
            match self.reconfigure(pod, writer) {
                Ok(Round::Done) => {}
                outcome if pod.is_ready() => return outcome,
                _ => {}
            }
            has_switched = self.switch_over(pod, notices, writer)?;
        }
        // It may have become ready or the leader since it was cached. But a switchover changes it too.
        let options = DeleteOptions { only_unchanged: !has_switched, ..DeleteOptions::default() };
        parent.delete_with(&PODS, [&pod.meta], options, writer).map(|()| Round::Done)
    }

    fn edit(
        &self,
        pod: &Pod,
        mut patch: Value,
        disturbs: bool,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
    ) -> Result<Round> {
        let reconfigured = self.reconfigure(pod, writer);
        if !matches!(reconfigured, Ok(Round::Done)) {
            if pod.is_ready() || !disturbs {
                return reconfigured;
            }
            // The new image may be what it takes for the pod to answer.
            patch["metadata"]["annotations"]
                .as_object_mut()
                .map(|annotations| annotations.remove(keys::CONFIG_HASHES));
        }
        if disturbs && !self.switch_over(pod, notices, writer)? {
            patch["metadata"]["resourceVersion"] = pod.meta.version.as_str().into();
        }
        let reply = writer.patch(&PODS, &pod.meta.key, &Patch::Strategic(patch));
        self.origin.parent.record(
            if disturbs { "Update" } else { "Patch" },
            &PODS,
            &pod.meta.key.name,
            reply,
            writer,
        )?;
        reconfigured
    }

    fn reconfigure(&self, pod: &Pod, writer: &Writer<'_>) -> Result<Round> {
        for config in stale_configs(pod, &self.care().configs) {
            let Some(action) = &config.reconfigure else { continue };
            let name = match config.reconfigure_action_name.as_str() {
                "" => "reconfigure".to_owned(),
                own => format!("udf-{own}"),
            };
            match self.call(
                action,
                &name,
                config.parameters.clone(),
                &config.reconfigure_args,
                pod,
                writer,
            )? {
                Ok(()) | Err(Refusal::NotDefined) => {}
                Err(Refusal::NotYet) => return Ok(Round::Postponed),
                Err(Refusal::Failed(reason)) => {
                    return Err(anyhow!(
                        "cannot reconfigure {} of {}: {reason}",
                        config.name,
                        pod.meta.key.name
                    ));
                }
            }
        }
        Ok(Round::Done)
    }

    /// Returns whether there is such an action. Its failure holds nothing up.
    fn switch_over(&self, pod: &Pod, notices: &mut Notices, writer: &Writer<'_>) -> Result<bool> {
        let Some(action) = &self.care().lifecycle_actions.switchover else { return Ok(false) };
        let (parent, name) = (self.origin.parent, pod.meta.key.name.as_str());
        let service = match (parent.label(keys::CLUSTER), parent.label(keys::COMPONENT)) {
            ("", _) | (_, "") => headless_name(self.origin.set_name),
            (cluster, component) => headless_name(&format!("{cluster}-{component}")),
        };
        let host = format!("{name}.{service}.{}.svc.{}", parent.namespace(), parent.settings.cluster_domain);
        let parameters = [
            ("KB_SWITCHOVER_CURRENT_NAME", name),
            ("KB_SWITCHOVER_CURRENT_FQDN", &host),
            ("KB_SWITCHOVER_ROLE", pod.label(keys::ROLE)),
        ];
        let reason =
            match self.call(action, "switchover", with(Texts::new(), parameters), &[], pod, writer)? {
                Ok(()) | Err(Refusal::NotDefined) => return Ok(true),
                Err(Refusal::NotYet) => "its precondition does not hold".to_owned(),
                Err(Refusal::Failed(reason)) => reason,
            };
        tracing::warn!(pod = name, reason, "the switchover failed");
        notices.tell(
            writer,
            Warning,
            "FailedSwitchover",
            &format!("updating {name} without a switchover: {reason}"),
        );
        Ok(true)
    }

    fn call(
        &self,
        action: &Action,
        name: &str,
        mut parameters: Texts,
        arguments: &[Vec<String>],
        pod: &Pod,
        writer: &Writer<'_>,
    ) -> Result<Result<(), Refusal>> {
        parameters.extend(self.care().lifecycle_actions.template_vars.clone());
        let peers =
            Vec::from_iter(self.pods.values().map(Arc::as_ref).filter(|peer| !peer.meta.is_terminating()));
        self.keeper.agent.run(Call { action, name, parameters, arguments }, pod, &peers, writer)
    }
}
