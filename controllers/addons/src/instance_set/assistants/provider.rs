//! Keeps the assistant objects of Instances in being.
//!
//! Only their metadata is watched. One is read whole when it or its Instance has changed since it was last checked.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Context;
use kcm_client::Patch;
use kcm_common::outcomes::all;
use kcm_informer::{
    Cached, Change, Factory, Index, Indexed, Informer, Meta, MetaCache, ObjectKey, Version, Whole,
};
use kcm_model::Service;
use kcm_runtime::{Builder, Result, Writer};
use serde_json::{Value, json};

use super::{Assistant, AssistantKind, KINDS};
use crate::instance_set::children::{Children, Kind};
use crate::instance_set::model::name::Name;
use crate::instance_set::model::views::Instance;
use crate::instance_set::model::{Flaw, Texts, items, keys, read, with};
use crate::instance_set::parent::Parent;

const SHARED: (&str, &str) = ("workloads.kubeblocks.io/assistant-object", "true");
const BY_ORDINAL: (&str, &str) = ("apps.kubeblocks.io/multi-cluster-object-provision-policy", "ordinal");
/// The fields of a Service that follow its source once it exists.
const SERVICE_FIELDS: [&str; 4] = ["selector", "type", "ports", "publishNotReadyAddresses"];

/// The field of its kind, and its key.
type Id = (&'static str, ObjectKey);

struct ByAssistant;

impl Index<Instance> for ByAssistant {
    type Value = Id;

    fn values(instance: &Instance) -> impl Iterator<Item = Id> {
        instance
            .assistants
            .iter()
            .map(|(field, name)| (*field, ObjectKey::new(&instance.meta().key.namespace, name)))
    }
}

pub struct Provider {
    /// By the field of their kind.
    caches: HashMap<&'static str, Box<dyn MetaCache>>,
    users: Indexed<Instance, ByAssistant>,
}

/// The objects of one Instance that were found to be right: at which generation of it, and which cached version of theirs.
#[derive(Default)]
pub struct Checked(HashMap<Id, (i64, Option<Version>)>);

impl Provider {
    pub fn wire(
        factory: &Factory,
        instances: &Informer<Instance>,
        mut builder: Builder<Instance>,
    ) -> Result<(Self, Builder<Instance>)> {
        let mut provider = Self { caches: HashMap::new(), users: instances.index() };
        for kind in &KINDS {
            builder = match kind.field {
                "service" => provider.watch(kind, factory.informer::<Service>()?, builder),
                _ => provider.watch(
                    kind,
                    Children::<Meta>::managed(factory, kind.resource.clone())?.informer,
                    builder,
                ),
            };
        }
        Ok((provider, builder))
    }

    fn watch<T: Cached>(
        &mut self,
        kind: &'static AssistantKind,
        informer: Informer<T>,
        builder: Builder<Instance>,
    ) -> Builder<Instance> {
        let users = self.users.clone();
        let wakes = move |change: &Change<T>| {
            let users = users.get(&(kind.field, change.object().meta().key.clone()));
            users.into_iter().map(|user| user.meta().key.clone()).chain(Kind::Instance.parents_in(change))
        };
        let builder = builder.watches(&informer, wakes);
        self.caches.insert(kind.field, Box::new(informer));
        builder
    }

    /// The live Instances that embed an object.
    fn users(&self, id: &Id) -> impl Iterator<Item = Arc<Instance>> {
        self.users.get(id).into_iter().filter(|user| !user.meta().is_terminating())
    }

    /// Creates what the Instance with this spec embeds, and undoes drift.
    pub fn provide(
        &self,
        parent: &Parent<'_>,
        spec: &Value,
        checked: &mut Checked,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let mut earlier = std::mem::take(&mut checked.0);
        all(items(&spec["instanceAssistantObjects"]).iter().filter_map(Assistant::embedded_in).map(
            |assistant| {
                let id = (assistant.kind.field, parent.key(assistant.name));
                let cached = self.caches.get(id.0).and_then(|cache| cache.meta(&id.1));
                let state = (parent.meta.generation, cached.map(|cached| cached.version.clone()));
                if earlier.remove(&id).as_ref() == Some(&state)
                    || self.check(parent, &assistant, &id, writer)?
                {
                    checked.0.insert(id, state);
                }
                Ok(())
            },
        ))
    }

    /// Returns whether nothing had to be done.
    fn check(
        &self,
        parent: &Parent<'_>,
        assistant: &Assistant<'_>,
        id: &Id,
        writer: &mut Writer<'_>,
    ) -> Result<bool> {
        let (resource, name) = (&assistant.kind.resource, assistant.name);
        let Some(wanted) = manifest(parent, assistant)? else { return Ok(true) };
        let live = writer
            .find::<Whole>(resource, &id.1)
            .with_context(|| format!("cannot read {} {name}", resource.kind))?;
        let Some(live) = live else {
            return match parent.create(resource, &[wanted], writer) {
                Err(error) if error.downcast_ref().is_some_and(kcm_client::Error::is_already_exists) => {
                    Ok(false)
                }
                outcome => outcome.map(|()| false),
            };
        };
        // Instances may disagree about an object, so the oldest decides. One that is not a copy is somebody else's.
        let is_oldest = || self.users(id).all(|user| user.meta().seniority() >= parent.meta.seniority());
        let drift = drift(assistant.kind, &wanted, &live.json);
        if drift.is_empty() || !(parent.owns(&live.meta) || (is_shared_copy(&live) && is_oldest())) {
            return Ok(true);
        }
        let version = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": live.meta.version.as_str()});
        // A plan must not show a Secret's data, and hides it only in a merge patch.
        let patch = match writer.is_planning() {
            true => Patch::Merge(wanted),
            false => Patch::Json([version].into_iter().chain(drift).collect()),
        };
        let reply = writer.patch(resource, &id.1, &patch);
        parent.record("Update", resource, name, reply, writer).map(|()| false)
    }

    /// One step in the deletion of an Instance. Returns whether nothing is left to wait for.
    pub fn withdraw(
        &self,
        parent: &Parent<'_>,
        instance: &Instance,
        writer: &mut Writer<'_>,
    ) -> Result<bool> {
        let mut is_done = true;
        for kind in KINDS.iter().filter(|_| !parent.is_orphaning()) {
            let Some(cache) = self.caches.get(kind.field) else { continue };
            let own = cache.dependents(&parent.meta.uid, &|_| true, usize::MAX);
            parent.delete(&kind.resource, own.iter().map(|object| &**object), writer)?;
            is_done &= own.is_empty();
            for (_, name) in instance.assistants.iter().filter(|(field, _)| *field == kind.field) {
                let id = (kind.field, parent.key(name));
                let is_labelled = |object: &Meta| {
                    [keys::CLUSTER, keys::COMPONENT]
                        .iter()
                        .all(|key| object.labels.get(key).is_some_and(|value| !value.is_empty()))
                };
                if cache.meta(&id.1).is_some_and(|object| is_labelled(&object) && !object.is_terminating())
                    && self.users(&id).next().is_none()
                {
                    let copy = writer.find::<Whole>(&kind.resource, &id.1)?.filter(is_shared_copy);
                    parent.delete(&kind.resource, copy.iter().map(Whole::meta), writer)?;
                }
            }
        }
        Ok(is_done)
    }
}

fn is_shared_copy(object: &Whole) -> bool {
    object.json["metadata"]["annotations"][SHARED.0] == SHARED.1
}

/// `None` if the object is for the Instance of another ordinal.
fn manifest(parent: &Parent<'_>, assistant: &Assistant<'_>) -> Result<Option<Value>, Flaw> {
    let (resource, source) = (&assistant.kind.resource, &assistant.object["metadata"]);
    let place = format!("the metadata of the assistant object {} {}", resource.kind, assistant.name);
    if source["namespace"]
        .as_str()
        .is_some_and(|namespace| !namespace.is_empty() && namespace != parent.namespace())
    {
        return Err(Flaw(format!("{place} names another namespace")));
    }
    let [labels, annotations] =
        ["labels", "annotations"].map(|field| read::<Option<Texts>>(&source[field], &place));
    let (labels, annotations) = (labels?.unwrap_or_default(), annotations?.unwrap_or_default());
    let mut metadata = if annotations.get(BY_ORDINAL.0).is_some_and(|policy| policy == BY_ORDINAL.1) {
        let ordinal = |name: &str| Name::from(name).ordinal();
        if ordinal(assistant.name).is_none_or(|own| Some(own) != ordinal(parent.name())) {
            return Ok(None);
        }
        json!({"labels": parent.with_base_labels(labels), "annotations": annotations, "ownerReferences": [parent.reference()]})
    } else {
        let inherited = [keys::CLUSTER, keys::COMPONENT]
            .into_iter()
            .filter_map(|key| Some((key, parent.meta.labels.get(key)?)));
        json!({"labels": with(labels, inherited.chain([keys::MANAGED_BY])), "annotations": with(annotations, [SHARED])})
    };
    metadata["name"] = assistant.name.into();
    let mut object = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata});
    assistant.kind.payload.iter().for_each(|&field| object[field] = assistant.object[field].clone());
    Ok(Some(object))
}

/// The JSON Patch operations that give `live` what `wanted` has.
fn drift(kind: &AssistantKind, wanted: &Value, live: &Value) -> Vec<Value> {
    let payload = match kind.field {
        "service" => Vec::from_iter(SERVICE_FIELDS.map(|field| format!("/spec/{field}"))),
        _ => kind.payload.iter().map(|field| format!("/{field}")).collect(),
    };
    let operation = |path: String| {
        let [wanted, live] =
            [wanted, live].map(|object| object.pointer(&path).filter(|value| !is_empty(value)));
        let is_same = match (wanted, live) {
            (Some(wanted), Some(live)) if path == "/spec/ports" => {
                items(wanted).len() == items(live).len()
                    && items(wanted).iter().zip(items(live)).all(|(a, b)| is_within(a, b))
            }
            // The server has a default for it.
            (None, _) if path.ends_with("/type") => true,
            _ => wanted == live,
        };
        (!is_same).then(|| json!({"op": "add", "path": path, "value": wanted}))
    };
    ["/metadata/labels", "/metadata/annotations"]
        .map(str::to_owned)
        .into_iter()
        .chain(payload)
        .filter_map(operation)
        .collect()
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == false || *value == json!({}) || *value == json!([])
}

/// The server fills in what a port leaves out.
fn is_within(wanted: &Value, live: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(field, value)| *value == 0 || live[field] == *value)
}
