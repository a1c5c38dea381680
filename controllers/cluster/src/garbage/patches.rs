//! Patches that take entries out of an object's metadata. They work on every kind and leave other entries as they are.

use std::sync::Arc;

use anyhow::Context;
use kcm_client::{Error, Patch};
use kcm_informer::{Kind, Meta};
use kcm_runtime::{Result, Writer};
use serde_json::json;

use super::graph::Node;

const AT_ONCE: usize = 100;

/// `is_removed` is given each reference's position.
pub(super) fn without_owners(object: &Meta, is_removed: impl Fn(usize) -> bool) -> Patch {
    without(object, "ownerReferences", object.owners.len(), is_removed)
}

pub(super) fn without_finalizer(object: &Meta, finalizer: &str) -> Patch {
    without(object, "finalizers", object.finalizers.len(), |position| {
        object.finalizers[position] == finalizer
    })
}

/// Positions only hold for one version, so the patch fails on any other.
fn without(object: &Meta, list: &str, length: usize, is_removed: impl Fn(usize) -> bool) -> Patch {
    let precondition =
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": object.version.as_str()});
    let removals = (0..length).rev().filter(|&position| is_removed(position));
    let removals =
        removals.map(|position| json!({"op": "remove", "path": format!("/metadata/{list}/{position}")}));
    Patch::Json([precondition].into_iter().chain(removals).collect())
}

/// Whether a write may have failed because the object has changed. A position that has gone makes a patch invalid.
pub(super) fn is_outdated(error: &Error) -> bool {
    error.is_conflict() || error.is_invalid()
}

/// The object as it is now, unless it is gone.
pub(super) fn reread(kind: &Kind, object: &Meta, writer: &Writer<'_>) -> Result<Option<Meta>, Error> {
    Ok(writer.find::<Meta>(&kind.api.resource, &object.key)?.filter(|fresh| fresh.uid == object.uid))
}

/// Patches each object for which `patch` has one. An object that has changed is read again and gets a new patch.
/// All are tried before a failure is returned.
pub(super) fn apply(
    objects: &[Node],
    patch: impl Fn(&Meta) -> Option<Patch>,
    writer: &mut Writer<'_>,
) -> Result<()> {
    let retry = |Node { kind, meta }: &Node, writer: &mut Writer<'_>| {
        let patch = reread(kind, meta, writer)?.as_ref().and_then(&patch);
        patch.map_or(Ok(()), |patch| writer.patch(&kind.api.resource, &meta.key, &patch).map(drop))
    };
    let mut outcome = Ok(());
    for batch in objects.chunk_by(|a, b| Arc::ptr_eq(&a.kind, &b.kind)).flat_map(|kind| kind.chunks(AT_ONCE))
    {
        let (nodes, patches): (Vec<_>, Vec<_>) =
            batch.iter().filter_map(|node| Some((node, (&node.meta.key, patch(&node.meta)?)))).unzip();
        for (node, reply) in
            nodes.into_iter().zip(writer.patch_all(&batch[0].kind.api.resource, None, &patches))
        {
            let patched = match reply {
                Err(error) if is_outdated(&error) => retry(node, writer),
                reply => reply.map(drop),
            };
            let context = || format!("cannot patch {} {}", node.kind.api.name, node.meta.key);
            outcome = outcome.and(unless_proved_gone(&node.meta, patched).with_context(context));
        }
    }
    outcome
}

pub(super) fn unless_proved_gone<T>(object: &Meta, outcome: Result<T, Error>) -> Result<(), Error> {
    match outcome {
        Err(error) if !error.proves_absent(&object.key.name) => Err(error),
        _ => Ok(()),
    }
}
