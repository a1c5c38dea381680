//! Sets the role labels of pods from the probe Events that their agents send.
//!
//! The reports about the pods of one set must be taken in turn, each on what the one before wrote, so a key is a namespace.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kcm_client::events::Severity::Warning;
use kcm_client::{Patch, Resource};
use kcm_common::hashes::shortened;
use kcm_common::metadata::if_unchanged;
use kcm_common::outcomes::unless_gone;
use kcm_informer::{Cached, Document, Freshness, Index, Indexed, Informer, Meta, ObjectKey, Scope, View};
use kcm_model::Annotated;
use kcm_runtime::{AnyController, Next, Result, Task, TaskBuilder, Writer};
use serde::Deserialize;
use serde_json::{Value, json};

use super::children::{Children, Kind};
use super::model::pod::{AGENT, PODS, Pod};
use super::model::spec::{Role, role_named};
use super::model::views::{Instance, InstanceSet, spec_of};
use super::model::{keys, read};
use super::parent::{SOON, Stale};
use super::{Parts, Settings};

const HANDLED: &str = "kubeblocks.io/event-handled";
const LAST_VERSION: &str = "apps.kubeblocks.io/last-role-authoritative-version";
const LAST_TIME: &str = "apps.kubeblocks.io/last-role-snapshot-version";
const COMPONENTS: Resource = Resource::new("apps.kubeblocks.io/v1", "Component", "components");
const QUOTED_BYTES: usize = 500;

type Probe = Document<ProbeView>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProbeView {
    metadata: Annotated,
    reporting_component: String,
    involved_object: Subject,
    message: String,
    count: i64,
    event_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subject {
    name: String,
    uid: String,
    field_path: String,
}

/// What an Event's message holds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Finding {
    code: i64,
    output: Option<String>,
    message: String,
}

impl View for ProbeView {
    const RESOURCE: Resource = Resource::of::<v1::Event>();

    fn is_dormant(&self, _: &Meta) -> bool {
        true
    }
}

/// Files the Events that are still to be handled under the key of their namespace.
struct Unhandled;

impl Index<Probe> for Unhandled {
    type Value = ObjectKey;

    fn values(event: &Probe) -> impl Iterator<Item = ObjectKey> {
        let is_agents = event.reporting_component == AGENT
            && event.involved_object.field_path == "spec.containers{kbagent}";
        let is_handled = event.metadata.annotations.get(HANDLED) == Some(&event.count.to_string());
        (is_agents && !is_handled).then(|| ObjectKey::new("", &event.meta().key.namespace)).into_iter()
    }
}

/// A role that an agent has found. It is empty if the pod has none.
#[derive(Debug, PartialEq)]
struct Report {
    role: String,
    version: Option<u64>,
    micros: i64,
}

impl Report {
    fn read(output: &str, time: Option<Timestamp>) -> Option<Self> {
        let output = String::from_utf8(BASE64_STANDARD.decode(output).ok()?).ok()?;
        let (role, version) = match Vec::from_iter(output.split_whitespace())[..] {
            [] => ("", None),
            [role] => (role, None),
            [role, version] => (role, Some(version.parse().ok()?)),
            _ => return None,
        };
        Some(Self { role: role.to_lowercase(), version, micros: time.map_or(0, Timestamp::as_microsecond) })
    }

    /// Whether it is newer than the last report that `pod` took.
    fn is_news_to(&self, pod: &Pod) -> bool {
        let last_version = pod.annotations.get(LAST_VERSION).and_then(|last| last.parse::<u64>().ok());
        let last_time = pod.annotations.get(LAST_TIME).and_then(|last| last.parse::<i64>().ok());
        match self.version {
            Some(_) => self.version > last_version,
            None => last_version.is_none() && Some(self.micros) > last_time,
        }
    }

    fn stamp(&self) -> Value {
        self.version.map_or(
            json!({LAST_TIME: self.micros.to_string()}),
            |version| json!({LAST_VERSION: version.to_string()}),
        )
    }
}

struct Labeller {
    unhandled: Indexed<Probe, Unhandled>,
    pods: Children<Pod>,
    sets: Informer<InstanceSet>,
    instances: Children<Instance>,
    settings: Settings,
}

/// The pods among which a role is exclusive.
struct Family {
    key: (Kind, ObjectKey),
    roles: Vec<Role>,
    pods: Vec<Arc<Pod>>,
}

/// The controller of role labels.
pub fn controller(Parts { factory, client, settings, .. }: Parts<'_>) -> Result<Box<dyn AnyController>> {
    let probes = factory.scoped::<Probe>(
        ProbeView::RESOURCE,
        Scope { field: Some(("reason", "roleProbe")), ..Scope::default() },
    )?;
    let (pods, sets, instances) =
        (Children::managed(factory, PODS)?, factory.informer()?, Children::new(factory.informer()?));
    let builder = TaskBuilder::new("role-probe-controller", "role-probe-controller", client)
        .watches(&probes, |change| Vec::from_iter(Unhandled::values(change.object())))
        .reads(&pods.informer)
        .reads(&sets)
        .reads(&instances.informer);
    Ok(Box::new(builder.build(Labeller { unhandled: probes.index(), pods, sets, instances, settings })))
}

impl Task for Labeller {
    type Key = ObjectKey;

    fn run(&self, namespace: &ObjectKey, writer: &mut Writer<'_>) -> Result<Next> {
        let mut events = self.unhandled.get(namespace);
        events.retain(|_| self.settings.manages(&namespace.name));
        events.sort_by_key(|event| (event.event_time, event.meta().key.clone()));
        let (mut touched, mut outcome) = (HashSet::new(), Ok(Next::Idle));
        for event in events {
            let handled = self.handle(&event, &mut touched, writer).and_then(|()| {
                let mark = json!({"metadata": {"annotations": {HANDLED: event.count.to_string()}}});
                unless_gone(writer.patch(&ProbeView::RESOURCE, &event.meta().key, &Patch::Merge(mark)))
                    .context("cannot mark an Event as handled")
            });
            outcome = match handled {
                Ok(()) => outcome,
                Err(error) if error.is::<Stale>() => outcome.map(|_| Next::After(SOON)),
                Err(error) => outcome.and(Err(error)),
            };
        }
        outcome
    }
}

impl Labeller {
    /// `touched` has the families that this run has written to, whose further Events wait for the next.
    fn handle(
        &self,
        event: &Probe,
        touched: &mut HashSet<(Kind, ObjectKey)>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let Ok(finding) = serde_json::from_str::<Finding>(&event.message) else { return Ok(()) };
        let key = ObjectKey::new(&event.meta().key.namespace, &event.involved_object.name);
        let is_subject = |pod: &Meta| *pod.uid == event.involved_object.uid;
        let Some(pod) = self.pods.informer.get(&key).filter(|pod| is_subject(&pod.meta)) else {
            let is_managed = |pod: &Meta| pod.labels.get(keys::MANAGED_BY.0) == Some(keys::MANAGED_BY.1);
            let is_coming =
                self.pods.informer.read_fresh(&key)?.is_some_and(|pod| is_subject(&pod) && is_managed(&pod));
            return if is_coming { Err(Stale.into()) } else { Ok(()) };
        };
        if finding.code != 0 {
            warn_component(&pod, &finding, writer);
            return Ok(());
        }
        let report = Report::read(&finding.output.unwrap_or_default(), event.event_time);
        let Some((report, family)) = report.zip(self.family_of(&pod)) else { return Ok(()) };
        anyhow::ensure!(!touched.contains(&family.key), Stale);
        let role = role_named(&family.roles, &report.role);
        let holds_it =
            |peer: &&Arc<Pod>| peer.meta.key != key && peer.label(keys::ROLE).to_lowercase() == report.role;
        let rivals = Vec::from_iter(
            family.pods.iter().filter(holds_it).filter(|_| role.is_some_and(|role| role.is_exclusive)),
        );
        if !report.is_news_to(&pod) || !rivals.iter().all(|rival| report.is_news_to(rival)) {
            return Ok(());
        }
        touched.insert(family.key.clone());
        let rivals = rivals
            .into_iter()
            .map(|rival| (rival, None, if report.version.is_none() { report.stamp() } else { json!({}) }));
        for (pod, label, stamp) in rivals.chain([(&pod, role.map(|_| &report.role), report.stamp())]) {
            let changes = json!({"metadata": {"labels": {keys::ROLE: label}, "annotations": stamp}});
            writer
                .patch(&PODS, &pod.meta.key, &if_unchanged(&pod.meta, changes))
                .context("cannot set a role label")?;
        }
        Ok(())
    }

    /// `None` if the pod has no parent whose roles can be read.
    fn family_of(&self, pod: &Pod) -> Option<Family> {
        let roles =
            |spec: Result<Value>| Some(read::<Option<_>>(&spec.ok()?["roles"], "").ok()?.unwrap_or_default());
        if let Some(set) = Kind::Set.parent_of(&pod.meta) {
            let (roles, pods) = (roles(spec_of(&*self.sets.get(&set)?))?, self.pods.under(Kind::Set, &set));
            return Some(Family { key: (Kind::Set, set), roles, pods });
        }
        let instance = self.instances.informer.get(&Kind::Instance.parent_of(&pod.meta)?)?;
        let (key, siblings) = match Kind::Set.parent_of(instance.meta()) {
            Some(set) => ((Kind::Set, set.clone()), self.instances.under(Kind::Set, &set)),
            None => ((Kind::Instance, instance.meta().key.clone()), Vec::new()),
        };
        let pods = siblings
            .iter()
            .flat_map(|sibling| self.pods.under(Kind::Instance, &sibling.meta().key))
            .collect();
        Some(Family { key, roles: roles(spec_of(&instance))?, pods })
    }
}

/// A Component that cannot be read is as good as none: the Event only informs.
fn warn_component(pod: &Pod, finding: &Finding, writer: &Writer<'_>) {
    let [Some(cluster), Some(component)] =
        [keys::CLUSTER, keys::COMPONENT].map(|key| pod.meta.labels.get(key))
    else {
        return;
    };
    let key = ObjectKey::new(&pod.meta.key.namespace, &format!("{cluster}-{component}"));
    if let Ok(Some(component)) = writer.find::<Meta>(&COMPONENTS, &key) {
        let message = format!(
            "the role probe of {} ended with {}: {}",
            pod.meta.key.name,
            finding.code,
            shortened(&finding.message, QUOTED_BYTES)
        );
        writer.event_on(&COMPONENTS, &component, Warning, "RoleProbeFailed", &message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instance_set::model::pod::tests::pod;

    #[test]
    fn a_report_counts_if_it_is_well_formed_and_newer() {
        for (output, annotations, expected) in [
            ("", json!({}), Some(("", true))),
            (" Leader\n", json!({LAST_TIME: "4"}), Some(("leader", true))),
            ("leader", json!({LAST_TIME: "5"}), Some(("leader", false))),
            ("leader", json!({LAST_VERSION: "0"}), Some(("leader", false))),
            ("leader 0", json!({LAST_TIME: "9"}), Some(("leader", true))),
            ("leader 7", json!({LAST_VERSION: "7"}), Some(("leader", false))),
            ("leader -1", json!({}), None),
            ("leader 1 2", json!({}), None),
        ] {
            let pod = pod(&json!({"metadata": {"name": "a", "annotations": annotations}}));
            let report = Report::read(&BASE64_STANDARD.encode(output), Timestamp::from_microsecond(5).ok());
            assert_eq!(
                report.as_ref().map(|report| (&*report.role, report.is_news_to(&pod))),
                expected,
                "{output}"
            );
        }
    }
}
