//! Writes the slices of one owner, for both controllers that make slices.

use std::sync::Arc;

use anyhow::Context;
use kcm_client::Resource;
use kcm_common::claiming::controller_reference;
use kcm_common::metadata::annotations;
use kcm_common::outcomes::all;
use kcm_informer::{Cached, Change, Index, Indexed, Informer, Meta, ObjectKey, Typed};
use kcm_model::endpoints::{EndpointSlice, SliceContent};
use kcm_runtime::{Result, Writer};
use serde_json::json;

use super::metrics::Tally;
use super::packing::{Packing, Slice, Wanted, pack};
use crate::{TRIGGER_TIME, Texts};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";

struct ByService;

impl Index<EndpointSlice> for ByService {
    type Value = ObjectKey;

    fn values(slice: &EndpointSlice) -> impl Iterator<Item = ObjectKey> {
        let meta = slice.meta();
        meta.labels.get(SERVICE_NAME).map(|name| ObjectKey::new(&meta.key.namespace, name)).into_iter()
    }
}

pub struct Keeper {
    /// The label that its slices have.
    manager: &'static str,
    slices: Indexed<EndpointSlice, ByService>,
    capacity: usize,
    tally: Tally,
}

/// A Service or Endpoints, and the metadata that its slices get.
pub struct Owner<'a> {
    pub resource: Resource,
    pub meta: &'a Meta,
    pub labels: Texts<'a>,
    /// If given, a slice has these and no others.
    pub annotations: Option<Texts<'a>>,
    pub trigger_time: Option<&'a str>,
}

/// What one sync has done.
pub struct Changes {
    /// Those written or deleted.
    pub slices: usize,
    pub updated_endpoints: usize,
}

/// The slices of one owner as they are.
pub struct Held(Vec<(Arc<EndpointSlice>, SliceContent)>);

impl Held {
    pub fn contents(&self) -> impl Iterator<Item = &SliceContent> {
        self.0.iter().map(|(_, content)| content)
    }
}

/// Wakes the owner of a slice that `manager` has or had.
pub fn owners_of(manager: &'static str) -> impl Fn(&Change<EndpointSlice>) -> Vec<ObjectKey> {
    move |change| {
        change
            .states()
            .filter(|slice| slice.meta().labels.get(MANAGED_BY) == Some(manager))
            .flat_map(|slice| ByService::values(slice))
            .collect()
    }
}

impl Keeper {
    /// `subsystem` starts the names of its metrics. Make only one keeper for each.
    pub fn new(
        manager: &'static str,
        subsystem: &str,
        slices: &Informer<EndpointSlice>,
        capacity: usize,
    ) -> Self {
        Self { manager, slices: slices.index(), capacity, tally: Tally::new(subsystem) }
    }

    pub fn held(&self, owner: &ObjectKey) -> Result<Held> {
        let mut slices = self.slices.get(owner);
        slices.retain(|slice| {
            slice.meta().labels.get(MANAGED_BY) == Some(self.manager) && !slice.meta().is_terminating()
        });
        slices.sort_by(|a, b| a.meta().seniority().cmp(&b.meta().seniority()));
        Ok(Held(
            slices
                .into_iter()
                .map(|slice| slice.parse().map(|content| (slice, content)))
                .collect::<Result<_, _>>()?,
        ))
    }

    pub fn keep(
        &self,
        mut owner: Owner<'_>,
        held: Held,
        wanted: Wanted,
        writer: &mut Writer<'_>,
    ) -> Result<Changes> {
        owner.labels.extend([(SERVICE_NAME, &*owner.meta.key.name), (MANAGED_BY, self.manager)]);
        let (mut documents, mut existing, mut strays) = (Vec::new(), Vec::new(), Vec::new());
        for (slice, SliceContent { metadata, endpoints, mut ports }) in held.0 {
            // Those of an earlier owner of this name are the garbage collector's, and could go at any time.
            if !slice.meta().is_controlled_by(owner.meta) {
                strays.push(slice);
                continue;
            }
            ports.sort();
            let is_annotated = owner
                .annotations
                .as_ref()
                .is_none_or(|wanted| metadata.annotations.iter().eq(wanted.clone()));
            let is_changed = !is_annotated || !slice.meta().labels.iter().eq(owner.labels.clone());
            existing.push(Slice {
                origin: Some(documents.len()),
                group: (slice.address_type, ports),
                endpoints,
                is_changed,
            });
            documents.push(slice);
        }
        let fewest = wanted.values().map(|group| group.len().div_ceil(self.capacity).max(1)).sum();
        let endpoints = wanted.values().map(Vec::len).sum();
        let Packing { slices, surplus, added, removed, updated } = pack(wanted, existing, self.capacity);
        self.tally.set(&owner.meta.key, [endpoints, slices.len(), fewest]);
        self.tally.added.observe(added as f64);
        self.tally.removed.observe(removed as f64);
        // Creates first and deletes last, so that an endpoint which moves to a new slice is never in none.
        let mut changed = Vec::from_iter(slices.iter().filter(|slice| slice.is_changed));
        let count = changed.len() + surplus.len() + strays.len();
        changed.sort_by_key(|slice| slice.origin);
        all(changed
            .into_iter()
            .map(|slice| self.write(&owner, slice, slice.origin.map(|origin| &*documents[origin]), writer)))?;
        let surplus = surplus.iter().filter_map(|slice| slice.origin).map(|origin| &documents[origin]);
        self.delete(surplus.chain(&strays), writer)
            .map(|()| Changes { slices: count, updated_endpoints: updated })
    }

    /// Takes an owner out of the metrics.
    pub fn forget(&self, owner: &ObjectKey) {
        self.tally.set(owner, [0; 3]);
    }

    pub fn clear(&self, owner: &ObjectKey, writer: &mut Writer<'_>) -> Result<()> {
        self.forget(owner);
        self.delete(self.held(owner)?.0.iter().map(|(slice, _)| slice), writer)
    }

    fn delete<'s>(
        &self,
        slices: impl Iterator<Item = &'s Arc<EndpointSlice>>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let slices = Vec::from_iter(slices.map(|slice| slice.meta()));
        if slices.is_empty() {
            return Ok(());
        }
        all(writer.delete_all(&EndpointSlice::RESOURCE, &slices).into_iter().map(|reply| {
            reply
                .map(|_| self.tally.changes.with_label_values(&["delete"]).inc())
                .context("cannot delete an EndpointSlice")
        }))
    }

    fn write(
        &self,
        owner: &Owner<'_>,
        slice: &Slice,
        current: Option<&EndpointSlice>,
        writer: &mut Writer<'_>,
    ) -> Result<()> {
        let mut metadata = match (&owner.annotations, current) {
            (Some(all), _) => json!({"annotations": all}),
            (None, Some(current)) => annotations(current, &[(TRIGGER_TIME, owner.trigger_time)])?,
            (None, None) => {
                json!({"annotations": Texts::from_iter(owner.trigger_time.map(|time| (TRIGGER_TIME, time)))})
            }
        };
        metadata["labels"] = json!(owner.labels);
        let mut body =
            json!({"addressType": slice.group.0, "ports": slice.group.1, "endpoints": slice.endpoints});
        let (operation, reply) = match current {
            Some(current) => {
                ("update", writer.update_sections(current, None, &[(&["metadata"], &metadata), (&[], &body)]))
            }
            None if owner.meta.is_terminating() => return Ok(()),
            None => {
                metadata["generateName"] = format!("{}-", owner.meta.key.name).into();
                metadata["ownerReferences"] = json!([controller_reference(&owner.resource, owner.meta)]);
                body["metadata"] = metadata;
                (
                    "create",
                    writer
                        .create_generated(&EndpointSlice::RESOURCE, &owner.meta.key.namespace, &body, 1)
                        .pop()
                        .context("no reply")?,
                )
            }
        };
        match reply {
            Err(error) if error.is_namespace_terminating() => Ok(()),
            reply => reply
                .map(|_| self.tally.changes.with_label_values(&[operation]).inc())
                .with_context(|| format!("cannot {operation} an EndpointSlice")),
        }
    }
}
