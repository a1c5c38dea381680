//! The ControllerRevisions in which an owner keeps the templates that it has had.
//!
//! Goal: the highest revision holds the owner's present template.

mod meaning;

use std::sync::Arc;

use anyhow::{Context, bail};
use kcm_client::{Patch, go_json};
use kcm_informer::{Cached, Document, Informer, Meta, ObjectKey, Typed, View};
use kcm_model::{ControllerRevision, Selecting};
use kcm_runtime::{Result, Writer};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::claiming::{Children, controller_reference};
use crate::hashes::{name_suffix, shortened};
use crate::pods::template;

/// The label with which a pod names its revision.
pub const REVISION_LABEL: &str = "controller-revision-hash";

const LONGEST_PREFIX: usize = 223;
/// In one sync. Even two in a row are all but impossible by chance.
const MOST_COLLISIONS: usize = 20;

/// The revisions of one kind of owner.
pub struct Revisions {
    cached: Children<ControllerRevision>,
    hash_label: &'static str,
}

/// One owner's revisions.
pub struct History {
    /// The name of the revision of the present template.
    pub name: String,
    /// Its hash label, and that of each earlier revision with the same bytes.
    pub hashes: Vec<String>,
    /// The others, oldest first.
    pub earlier: Vec<Arc<ControllerRevision>>,
    /// How often the name of a new revision has been taken.
    pub collisions: u32,
}

#[derive(Deserialize)]
struct Stored<D> {
    data: D,
}

/// An owner's template in the form that a revision holds.
struct Snapshot {
    data: Value,
    bytes: String,
}

impl Snapshot {
    fn of<V>(owner: &Document<V>) -> Result<Self> {
        let mut template: Value = template::of(owner)?;
        crate::json::set(&mut template, &["$patch"], "replace");
        let mut data = Value::Null;
        crate::json::set(&mut data, &["spec", "template"], template);
        Ok(Self { bytes: go_json(&data), data })
    }

    fn is_spelt_in(&self, revision: &ControllerRevision) -> bool {
        revision.parse::<Stored<&RawValue>>().is_ok_and(|stored| stored.data.get() == self.bytes)
    }

    fn is_meant_by(&self, revision: &ControllerRevision) -> bool {
        self.is_spelt_in(revision)
            || template_in(revision)
                .is_ok_and(|stored| meaning::is_same(stored, self.data["spec"]["template"].clone()))
    }
}

/// The pod template that a revision holds.
pub fn template_in(revision: &ControllerRevision) -> Result<Value> {
    let template = revision.parse::<Stored<Value>>()?.data.pointer_mut("/spec/template").map(Value::take);
    template.with_context(|| format!("the revision {} holds no template", revision.meta().key.name))
}

impl Revisions {
    /// For owners whose revisions carry their hash under `hash_label`.
    pub fn new(informer: &Informer<ControllerRevision>, hash_label: &'static str) -> Self {
        Self { cached: Children::new(informer), hash_label }
    }

    /// Claims the owner's revisions, and creates or promotes the one of its present template.
    pub fn settle<V: View + Selecting>(
        &self,
        owner: &Document<V>,
        collisions: u32,
        writer: &mut Writer<'_>,
    ) -> Result<History> {
        let mut earlier = self.cached.claim(owner, writer)?;
        earlier.sort_by(|a, b| (a.revision, a.meta().seniority()).cmp(&(b.revision, b.meta().seniority())));
        let next_number = earlier.last().map_or(1, |highest| highest.revision.saturating_add(1));
        let snapshot = Snapshot::of(owner)?;

        // The highest first, since that is what the pods have. Of the rest, upstream only knows one with the same bytes.
        let found =
            (earlier.last().filter(|highest| snapshot.is_meant_by(highest)).map(|_| earlier.len() - 1))
                .or_else(|| earlier.iter().rposition(|revision| snapshot.is_spelt_in(revision)))
                .or_else(|| earlier.iter().rposition(|revision| snapshot.is_meant_by(revision)));
        let Some(position) = found else {
            let (name, hash, collisions) = self.create(owner, &snapshot, next_number, collisions, writer)?;
            return Ok(History { name, hashes: vec![hash], earlier, collisions });
        };
        let present = earlier.remove(position);
        if position < earlier.len() {
            promote(present.meta(), next_number, writer)?;
        }
        let twins = earlier.iter().filter(|revision| snapshot.is_spelt_in(revision));
        let hashes =
            [&present].into_iter().chain(twins).map(|revision| self.hash_of(revision).to_owned()).collect();
        Ok(History { name: present.meta().key.name.to_string(), hashes, earlier, collisions })
    }

    /// A revision's hash label. Its name stands in for a missing one.
    pub fn hash_of<'a>(&self, revision: &'a ControllerRevision) -> &'a str {
        revision.meta().labels.get(self.hash_label).unwrap_or(&revision.meta().key.name)
    }

    /// Returns the revision's name and hash, and the number of collisions.
    fn create<V: View>(
        &self,
        owner: &Document<V>,
        snapshot: &Snapshot,
        number: i64,
        collisions: u32,
        writer: &mut Writer<'_>,
    ) -> Result<(String, String, u32)> {
        let ObjectKey { namespace, name: prefix } = &owner.meta().key;
        let metadata = json!({
            "labels": snapshot.data["spec"]["template"]["metadata"]["labels"],
            "annotations": owner.parse::<Value>()?["metadata"]["annotations"],
            "ownerReferences": [controller_reference(&V::RESOURCE, owner.meta())],
        });
        let mut manifest = json!({"metadata": metadata, "data": snapshot.data, "revision": number});
        for collisions in (collisions..u32::MAX).take(MOST_COLLISIONS) {
            let hash = name_suffix(snapshot.bytes.as_bytes(), collisions);
            let name = format!("{}-{hash}", shortened(prefix, LONGEST_PREFIX));
            crate::json::set(&mut manifest, &["metadata", "name"], name.as_str());
            crate::json::set(&mut manifest, &["metadata", "labels", self.hash_label], hash.as_str());
            let is_there = match writer.create(&ControllerRevision::RESOURCE, namespace, &manifest) {
                Err(error) if error.is_already_exists() => snapshot.is_meant_by(
                    &writer.get(&ControllerRevision::RESOURCE, &ObjectKey::new(namespace, &name))?,
                ),
                outcome => outcome.map(|_| true).context("cannot create a revision")?,
            };
            if is_there {
                return Ok((name, hash, collisions));
            }
        }
        bail!("every name for a new revision is taken")
    }
}

/// A JSON patch, because any other write would respell `data`, which the server refuses.
fn promote(revision: &Meta, number: i64, writer: &mut Writer<'_>) -> Result<()> {
    let patch = json!([
        {"op": "test", "path": "/metadata/uid", "value": revision.uid},
        {"op": "add", "path": "/revision", "value": number},
    ]);
    writer
        .patch(&ControllerRevision::RESOURCE, &revision.key, &Patch::Json(patch))
        .context("cannot promote a revision")?;
    Ok(())
}

/// Deletes revisions.
pub fn prune<'a>(
    unwanted: impl Iterator<Item = &'a Arc<ControllerRevision>>,
    writer: &mut Writer<'_>,
) -> Result<()> {
    let metas: Vec<_> =
        unwanted.map(|revision| revision.meta()).filter(|meta| !meta.is_terminating()).collect();
    let outcomes = writer.delete_all(&ControllerRevision::RESOURCE, &metas);
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).context("cannot delete an old revision")
}
