//! What sets and Instances do alike: their finalizer, their Events, and their writes to children.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, ensure};
use kcm_client::events::Severity::{Normal, Warning};
use kcm_client::{Error, Resource};
use kcm_common::claiming::controller_reference;
use kcm_common::metadata::{finalizers, if_unchanged};
use kcm_common::notices::Notices;
use kcm_common::outcomes::all;
use kcm_informer::{Cached, Document, Meta, ObjectKey, View};
use kcm_runtime::{DeleteOptions, Deleted, Next, Result, Writer};
use serde::Serialize;
use serde_json::{Value, json};

use super::Settings;
use super::children::Kind;
use super::model::{Flaw, Texts, with};

/// For what no watch announces.
pub const SOON: Duration = Duration::from_secs(1);

const FAILED: &str = "FailedReconcile";

/// A fresh read has shown that a cache is behind.
#[derive(Debug)]
pub struct Stale;

impl fmt::Display for Stale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a cache to catch up with the server")
    }
}

impl std::error::Error for Stale {}

/// The object being synced.
#[derive(Clone, Copy)]
pub struct Parent<'a> {
    pub kind: Kind,
    pub meta: &'a Meta,
    pub settings: &'a Settings,
}

impl Parent<'_> {
    /// Calls `work` once the parent has its finalizer, and reports what goes wrong.
    pub fn reconcile(
        &self,
        notices: &mut Notices,
        writer: &mut Writer<'_>,
        work: impl FnOnce(&mut Notices, &mut Writer<'_>) -> Result<Next>,
    ) -> Result<Next> {
        notices.turn();
        writer.conceal("instanceAssistantObjects");
        let outcome = match self.meta.has_finalizer(self.kind.finalizer()) {
            _ if !self.settings.manages(self.namespace()) => return Ok(Next::Idle),
            true => work(notices, writer),
            false if self.meta.is_terminating() => return Ok(Next::Idle),
            false => self.edit(finalizers(self.meta, self.kind.finalizer(), true), writer),
        };
        let Err(error) = outcome else { return outcome };
        if error.is::<Stale>() {
            writer.waits_for(Stale.to_string());
            return Ok(Next::After(SOON));
        }
        let message = format!("{error:#}");
        if !error.downcast_ref().is_some_and(Error::is_conflict) {
            notices.tell(writer, Warning, FAILED, &message);
        }
        // Only an edit mends a flaw, and that brings a sync.
        if error.is::<Flaw>() && !writer.is_planning() {
            writer.waits_for(message);
            return Ok(Next::Idle);
        }
        Err(error)
    }

    pub fn name(&self) -> &str {
        &self.meta.key.name
    }

    pub fn namespace(&self) -> &str {
        &self.meta.key.namespace
    }

    pub fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(self.namespace(), name)
    }

    pub fn label(&self, key: &str) -> &str {
        self.meta.labels.get(key).unwrap_or_default()
    }

    pub fn with_base_labels(&self, labels: Texts) -> Texts {
        with(labels, self.kind.base_labels(self.name()))
    }

    pub fn reference(&self) -> Value {
        controller_reference(&self.kind.resource(), self.meta)
    }

    /// Whether the user has asked that the children outlive it.
    pub fn is_orphaning(&self) -> bool {
        self.meta.has_finalizer("orphan")
    }

    pub fn owns(&self, child: &Meta) -> bool {
        child.owners.iter().any(|owner| *owner.uid == *self.meta.uid)
    }

    /// The owners of `child` other than this parent or an earlier one of its name, and then this one if `is_owner`.
    pub fn owners_for(&self, child: &Meta, is_owner: bool) -> Value {
        let others = child
            .owners
            .iter()
            .filter(|owner| !owner.is_to(&self.kind.resource()) || owner.name != self.name());
        let others = others.map(|owner| {
            json!({
                "apiVersion": owner.api_version,
                "kind": owner.kind,
                "name": owner.name,
                "uid": owner.uid,
                "controller": owner.controller,
                "blockOwnerDeletion": owner.block_owner_deletion,
            })
        });
        others.chain(is_owner.then(|| self.reference())).collect()
    }

    /// Fails unless the server has the parent as it is cached. This comes before whatever could cost a volume.
    pub fn confirm(&self, writer: &Writer<'_>) -> Result<()> {
        let fresh = writer.find::<Meta>(&self.kind.resource(), &self.meta.key)?;
        ensure!(fresh.is_some_and(|fresh| fresh.version == self.meta.version), Stale);
        Ok(())
    }

    /// Changes the parent's own metadata, which ends the sync and brings another.
    pub fn edit(&self, metadata: Value, writer: &mut Writer<'_>) -> Result<Next> {
        writer.patch(
            &self.kind.resource(),
            &self.meta.key,
            &if_unchanged(self.meta, json!({"metadata": metadata})),
        )?;
        Ok(Next::Idle)
    }

    /// Lets the deletion of the parent finish.
    pub fn release(&self, writer: &mut Writer<'_>) -> Result<Next> {
        self.edit(finalizers(self.meta, self.kind.finalizer(), false), writer)
    }

    pub fn create(&self, resource: &Resource, manifests: &[Value], writer: &mut Writer<'_>) -> Result<()> {
        let replies = writer.create_all(resource, self.namespace(), manifests);
        let names =
            manifests.iter().map(|manifest| manifest["metadata"]["name"].as_str().unwrap_or_default());
        all(names.zip(replies).map(|(name, reply)| self.record("Create", resource, name, reply, writer)))
    }

    /// Sends a merge patch, which is a conflict if the cache is behind.
    pub fn patch(
        &self,
        resource: &Resource,
        child: &Meta,
        changes: Value,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let reply = writer.patch(resource, &child.key, &if_unchanged(child, changes));
        self.record("Patch", resource, &child.key.name, reply, writer)
    }

    /// Becomes the owner of those of its children that lack it.
    pub fn adopt<'c>(
        &self,
        resource: &Resource,
        children: impl Iterator<Item = &'c Meta>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let orphans = Vec::from_iter(children.filter(|child| !child.is_terminating() && !self.owns(child)));
        if !orphans.is_empty() {
            self.confirm(writer)?;
        }
        let owned = |child| json!({"metadata": {"ownerReferences": self.owners_for(child, true)}});
        all(orphans.into_iter().map(|child| self.patch(resource, child, owned(child), writer)))
    }

    /// Deletes those that are not on their way out, each only as it is cached.
    pub fn delete<'c>(
        &self,
        resource: &Resource,
        children: impl IntoIterator<Item = &'c Meta>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        self.delete_with(
            resource,
            children,
            DeleteOptions { only_unchanged: true, ..DeleteOptions::default() },
            writer,
        )
    }

    pub fn delete_with<'c>(
        &self,
        resource: &Resource,
        children: impl IntoIterator<Item = &'c Meta>,
        options: DeleteOptions,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let children = Vec::from_iter(children.into_iter().filter(|child| !child.is_terminating()));
        let replies = children.iter().zip(writer.delete_all_with(resource, &children, options));
        let news = replies.filter(|(_, reply)| !matches!(reply, Ok(Deleted::Already)));
        all(news.map(|(child, reply)| self.record("Delete", resource, &child.key.name, reply, writer)))
    }

    /// Turns the reply to a write into an Event or an error.
    pub fn record<T>(
        &self,
        verb: &str,
        resource: &Resource,
        name: &str,
        reply: Result<T, Error>,
        writer: &Writer<'_>,
    ) -> Result<()> {
        let deed =
            format!("{} {} {name}", verb.trim_end_matches("SubResource").to_lowercase(), resource.kind);
        reply.with_context(|| format!("cannot {deed}"))?;
        writer.event(Normal, &format!("Successful{verb}"), &format!("{deed}: done"));
        Ok(())
    }
}

/// Replaces the whole status, if it differs.
pub fn report<V: View, S: PartialEq + Serialize>(
    object: &Document<V>,
    old: &S,
    new: &S,
    writer: &mut Writer<'_>,
) -> Result<()> {
    if old != new {
        match writer.update_sections(object, Some("status"), &[(&[], &json!({"status": new}))]) {
            Err(error) if error.proves_absent(&object.meta().key.name) => {}
            reply => drop(reply.context("cannot update the status")?),
        }
    }
    Ok(())
}
