//! The Instances that a set wants, and how those that exist compare.

use kcm_client::go_json;
use kcm_informer::{Cached, Typed};
use kcm_model::Digest;
use kcm_runtime::{Result, Writer};
use serde_json::{Map, Value, json};

use super::placement::{Found, Spot};
use super::summary::{Goal, Sighting};
use crate::instance_set::children::Kind;
use crate::instance_set::instance;
use crate::instance_set::model::name::Name;
use crate::instance_set::model::spec::Retention;
use crate::instance_set::model::status::{FAILURE, PodStatus, Presence};
use crate::instance_set::model::views::{Instance, spec_of};
use crate::instance_set::model::{Texts, go_form, keys, with, without_nulls};
use crate::instance_set::parent::Parent;
use crate::instance_set::planner::blueprint::Blueprint;
use crate::instance_set::planner::order::{Standing, State};
use crate::instance_set::planner::revisions::Stored;

/// The fields that can disturb a pod, and so reach each Instance in its turn. The hash covers these.
const ROLLED: [&str; 10] = [
    "template",
    "volumeClaimTemplates",
    "minReadySeconds",
    "podUpdatePolicy",
    "podUpgradePolicy",
    "roles",
    "configs",
    "instanceSetName",
    "instanceTemplateName",
    "instanceUpdateStrategyType",
];
/// The others, which reach all at once.
const PROMPT: [&str; 5] =
    ["selector", Retention::FIELD, "lifecycleActions", "instanceAssistantObjects", "scaledDown"];

/// The Instance that a set wants under one name.
pub struct Wanted<'a> {
    pub name: &'a Name,
    blueprint: &'a Blueprint,
    /// The [`ROLLED`] fields.
    rolled: Map<String, Value>,
    /// Those in the form in which they are compared.
    form: Value,
    hash: String,
}

/// An Instance that exists.
pub struct Member<'a> {
    pub found: &'a Found<'a>,
    spec: Value,
}

/// What to change in an Instance.
#[derive(Default)]
pub struct Edit<'a> {
    pub roll_to: Option<&'a Wanted<'a>>,
    pub is_scaled_down: bool,
    pub is_stopped: Option<bool>,
}

/// What all Instances of a set get alike.
pub struct Delegation<'a> {
    pub parent: &'a Parent<'a>,
    /// The set's.
    pub spec: &'a Value,
    /// The [`PROMPT`] fields but `scaledDown`.
    prompt: Map<String, Value>,
}

fn pick(spec: &Value, fields: &[&str]) -> Map<String, Value> {
    fields.iter().filter_map(|&field| Some((field.to_owned(), spec.get(field)?.clone()))).collect()
}

/// Equal for fields that differ only in how the original would write them.
fn form_of(fields: &Map<String, Value>) -> Value {
    let mut form = Value::from(fields.clone());
    go_form::rewrite("spec", &mut form);
    let is_default = |field: &str, value: &Value| {
        (field == "instanceUpdateStrategyType" && value == "RollingUpdate") || *value == json!({})
    };
    form.as_object_mut().into_iter().for_each(|form| form.retain(|field, value| !is_default(field, value)));
    form
}

impl<'a> Delegation<'a> {
    pub fn new(parent: &'a Parent<'a>, spec: &'a Value, assistants: Vec<Value>) -> Self {
        let mut prompt = pick(spec, &["selector", Retention::FIELD, "lifecycleActions"]);
        prompt.extend(
            (!assistants.is_empty()).then(|| ("instanceAssistantObjects".to_owned(), assistants.into())),
        );
        Self { parent, spec, prompt }
    }

    pub fn wanted(&self, name: &'a Name, blueprint: &'a Blueprint) -> Wanted<'a> {
        let claims = blueprint.claims.iter().map(|claim| pick(&claim.json, &["metadata", "spec"]));
        let own = without_nulls(json!({
            "template": blueprint.addressed(self.parent.name(), name),
            "volumeClaimTemplates": Some(Vec::from_iter(claims)).filter(|claims| !claims.is_empty()),
            "instanceSetName": self.parent.name(),
            "instanceTemplateName": Some(&blueprint.name).filter(|name| !name.is_empty()),
            "instanceUpdateStrategyType": self.spec["instanceUpdateStrategy"]["type"],
        }));
        let mut rolled =
            pick(self.spec, &["minReadySeconds", "podUpdatePolicy", "podUpgradePolicy", "roles", "configs"]);
        rolled.extend(pick(&own, &ROLLED));
        let form = form_of(&rolled);
        Wanted { name, blueprint, rolled, hash: Digest::of(&[go_json(&form).as_bytes()]).to_string(), form }
    }

    fn labels(&self, wanted: &Wanted<'_>) -> Texts {
        with(
            self.parent.with_base_labels(wanted.blueprint.metadata.labels.clone()),
            [(keys::TEMPLATE, &*wanted.blueprint.name)],
        )
    }

    fn annotations(&self, wanted: &Wanted<'_>, spot: Spot<'_>) -> Texts {
        let (generation, placement) =
            (self.parent.meta.generation.to_string(), (keys::PLACEMENT, spot.context));
        let own = [(keys::GENERATION, &*generation), (keys::INSTANCE_HASH, &wanted.hash)];
        with(
            wanted.blueprint.metadata.annotations.clone(),
            own.into_iter().chain((!spot.context.is_empty()).then_some(placement)),
        )
    }

    pub fn manifest(&self, wanted: &Wanted<'_>, spot: Spot<'_>) -> Value {
        let metadata = json!({
            "name": wanted.name,
            "labels": self.labels(wanted),
            "annotations": self.annotations(wanted, spot),
            "finalizers": [Kind::Instance.finalizer()],
            "ownerReferences": Vec::from_iter(spot.context.is_empty().then(|| self.parent.reference())),
        });
        let spec = Map::from_iter(wanted.rolled.clone().into_iter().chain(self.prompt.clone()));
        json!({"apiVersion": Instance::RESOURCE.api_version, "kind": Instance::RESOURCE.kind, "metadata": metadata, "spec": spec})
    }

    /// Makes the edit, and delivers the fields that wait for no turn. Returns whether that took a write.
    pub fn apply(&self, member: &Member<'_>, edit: &Edit<'_>, writer: &mut Writer<'_>) -> Result<bool> {
        let (instance, mut prompt) = (&member.found.instance, self.prompt.clone());
        prompt.extend(edit.is_scaled_down.then(|| ("scaledDown".to_owned(), true.into())));
        let stop = edit.is_stopped.filter(|&is_stopped| is_stopped != member.is_stopped());
        if edit.roll_to.is_none()
            && stop.is_none()
            && form_of(&prompt) == form_of(&pick(&member.spec, &PROMPT))
        {
            return Ok(false);
        }
        let mut whole: Value = instance.parse()?;
        let mut spec = member.spec.as_object().cloned().unwrap_or_default();
        spec.retain(|field, _| {
            !PROMPT.contains(&&**field) && (edit.roll_to.is_none() || !ROLLED.contains(&&**field))
        });
        spec.extend(prompt);
        let (mut labels, mut annotations) = (json!({}), json!({}));
        if let Some(wanted) = edit.roll_to {
            spec.extend(wanted.rolled.clone());
            (labels, annotations) =
                (json!(self.labels(wanted)), json!(self.annotations(wanted, member.found.spot)));
        }
        // A new generation would leave the Instance's controller nothing to learn the original's revision from.
        if let Ok((_, Some(aliases @ Value::String(_)))) = instance::plan(instance, &member.spec) {
            annotations[keys::ALIASES] = aliases;
        }
        let mut kept = whole["metadata"]["annotations"].take().as_object().cloned().unwrap_or_default();
        kept.extend(annotations.as_object().cloned().unwrap_or_default());
        match stop {
            Some(true) => drop(kept.insert(keys::STOPPED.to_owned(), "true".into())),
            Some(false) => drop(kept.remove(keys::STOPPED)),
            None => {}
        }
        let sections: [(&[&str], _); 3] = [
            (&[], &json!({"spec": spec})),
            (&["metadata"], &json!({"annotations": kept})),
            (&["metadata", "labels"], &labels),
        ];
        member.found.spot.write(writer, |writer| {
            let reply = writer.update_sections(instance, None, &sections);
            self.parent
                .record("Update", &Instance::RESOURCE, &instance.meta().key.name, reply, writer)
                .map(|()| true)
        })
    }
}

impl Wanted<'_> {
    /// An Instance that already is what is wanted keeps its hash, whoever computed that.
    pub fn goal(&self, member: Option<&Member<'_>>) -> Goal {
        let current = member.filter(|member| member.is(self));
        let revision = current
            .map(|member| member.hash())
            .filter(|hash| !hash.is_empty())
            .unwrap_or(&self.hash)
            .to_owned();
        if let Some(member) = current.filter(|member| member.is_observed()) {
            return Goal { revision, pod_revision: member.found.instance.status.pod.update_revision.clone() };
        }
        let annotations = member.map(|member| member.found.instance.annotations.clone()).unwrap_or_default();
        let roster = instance::roster_of(
            self.name.clone(),
            &self.rolled.clone().into(),
            &annotations,
            &Stored::default(),
        );
        let pod_revision =
            roster.map(|(mut roster, _)| roster.blueprints.pop().map(|blueprint| blueprint.revision.wanted));
        Goal { revision, pod_revision: pod_revision.ok().flatten().unwrap_or_default() }
    }
}

impl<'a> Member<'a> {
    pub fn new(found: &'a Found<'a>) -> Result<Self> {
        Ok(Self { found, spec: spec_of(&found.instance)? })
    }

    fn hash(&self) -> &str {
        self.found.instance.annotations.get(keys::INSTANCE_HASH).unwrap_or_default()
    }

    /// Our own hash is enough, since a cluster with an older CRD drops fields.
    fn is(&self, wanted: &Wanted<'_>) -> bool {
        self.hash() == wanted.hash || form_of(&pick(&self.spec, &ROLLED)) == wanted.form
    }

    fn is_observed(&self) -> bool {
        self.found.instance.status.observed_generation == self.found.instance.meta().generation
    }

    pub fn is_terminating(&self) -> bool {
        self.found.instance.meta().is_terminating()
    }

    pub fn is_stopped(&self) -> bool {
        self.found.instance.annotations.get(keys::STOPPED).is_some()
    }

    /// Whether it is stopped and its pod has gone.
    pub fn is_at_rest(&self) -> bool {
        self.is_stopped() && self.found.instance.status.pod.current_state == Presence::Absent
    }

    pub fn is_scaled_down(&self) -> bool {
        self.spec["scaledDown"] == true
    }

    pub fn template(&self) -> Option<&str> {
        self.found.instance.meta().labels.get(keys::TEMPLATE)
    }

    pub fn standing(&self, wanted: Option<&Wanted<'_>>) -> Standing {
        let pod = &self.found.instance.status.pod;
        // One that is about to change its pod counts against the budget already.
        let is_settled = pod.up_to_date || self.spec["instanceUpdateStrategyType"] == "OnDelete";
        let state = match () {
            () if self.is_terminating() || self.is_stopped() => State::Leaving,
            () if !self.is_observed() => State::Settling,
            () if pod.current_state == Presence::Terminating => State::Leaving,
            () if !pod.ready => State::Down,
            () if !is_settled => State::Stalled,
            () if pod.available => State::Serving,
            () => State::Settling,
        };
        let is_available = pod.available && self.is_observed() && state != State::Leaving;
        Standing {
            state,
            is_available,
            role: pod.role.clone(),
            is_outdated: wanted.is_some_and(|wanted| !self.is(wanted)),
        }
    }

    pub fn sighting(&self, wanted: Option<&Wanted<'_>>) -> Sighting {
        let (status, is_terminating) = (&self.found.instance.status, self.is_terminating());
        let is_trusted = self.is_observed() && !is_terminating;
        let is_updated = is_trusted && status.pod.up_to_date && wanted.is_some_and(|wanted| self.is(wanted));
        let pod = match is_terminating {
            true => PodStatus {
                current_state: Presence::Terminating,
                current_revision: status.pod.current_revision.clone(),
                ..PodStatus::default()
            },
            false => {
                let (ready, available) = (is_trusted && status.pod.ready, is_trusted && status.pod.available);
                PodStatus { up_to_date: is_updated, ready, available, ..status.pod.clone() }
            }
        };
        Sighting {
            template: self.template().map(str::to_owned),
            revision: self.hash().to_owned(),
            counts: !self.is_at_rest(),
            is_terminating,
            is_updated,
            has_failed: is_trusted && status.conditions.holding(FAILURE).is_some(),
            pod,
        }
    }
}
