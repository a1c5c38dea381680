//! Owners that find their children by label: keeping, adopting and releasing them.

mod indexes;

use std::sync::Arc;

use anyhow::{Context, bail};
pub use indexes::{Children, Owners, adopters, selected};
use kcm_client::{Patch, Resource};
use kcm_informer::{Cached, Document, Meta, Typed, View};
use kcm_model::{Selecting, Selector};
use kcm_runtime::{Result, Writer};
use serde_json::{Value, json};

/// The field of `metadata` in a strategic patch that removes finalizers.
pub const WITHOUT_FINALIZERS: &str = "$deleteFromPrimitiveList/finalizers";

/// The owner reference that makes `owner` the controller of an object.
pub fn controller_reference(resource: &Resource, owner: &Meta) -> Value {
    json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "name": owner.key.name,
        "uid": owner.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

impl<C: Typed> Children<C> {
    /// Adopts and releases by the owner's selector, and returns the children that it then has.
    pub fn claim<V: View + Selecting>(
        &self,
        owner: &Document<V>,
        writer: &mut Writer<'_>,
    ) -> Result<Vec<Arc<C>>> {
        let (meta, selector) = (owner.meta(), owner.selector());
        Claims::plan(meta, selector, self.candidates(meta, selector)).apply(
            &V::RESOURCE,
            meta,
            &C::RESOURCE,
            writer,
        )
    }
}

/// What one owner should do about the objects that it controls or selects.
pub struct Claims<C> {
    /// Controlled and selected.
    pub keep: Vec<Arc<C>>,
    /// Selected orphans.
    pub adopt: Vec<Arc<C>>,
    /// Controlled, but no longer selected.
    pub release: Vec<Arc<C>>,
    /// A finalizer that an adopted child gets and a released one loses.
    pub finalizer: Option<&'static str>,
}

impl<C: Cached> Claims<C> {
    /// Sorts `candidates`. An owner that is being deleted neither adopts nor releases.
    pub fn plan(owner: &Meta, selector: &Selector, candidates: impl IntoIterator<Item = Arc<C>>) -> Self {
        Self::plan_by(owner, |child| selector.matches(&child.labels), candidates)
    }

    /// Like [`Claims::plan`], for an owner that asks more of a child than its labels.
    pub fn plan_by(
        owner: &Meta,
        fits: impl Fn(&Meta) -> bool,
        candidates: impl IntoIterator<Item = Arc<C>>,
    ) -> Self {
        let mut claims = Self { keep: Vec::new(), adopt: Vec::new(), release: Vec::new(), finalizer: None };
        for child in candidates {
            let meta = child.meta();
            match (meta.is_controlled_by(owner), fits(meta)) {
                (true, true) => claims.keep.push(child),
                _ if owner.is_terminating() => {}
                (true, false) => claims.release.push(child),
                (false, true) if meta.controller().is_none() && !meta.is_terminating() => {
                    claims.adopt.push(child)
                }
                (false, _) => {}
            }
        }
        claims
    }

    /// Patches the children and returns those that the owner now has. All are tried before a failure is returned.
    pub fn apply(
        self,
        owner_resource: &Resource,
        owner: &Meta,
        child_resource: &Resource,
        writer: &mut Writer<'_>,
    ) -> Result<Vec<Arc<C>>> {
        let Self { mut keep, adopt, release, finalizer } = self;
        // The UID makes a patch fail as invalid if the name has passed to another object.
        let patch = |child: &Meta, entry: Value, finalizer_field: &str| {
            let mut metadata = json!({"uid": child.uid, "ownerReferences": [entry]});
            finalizer.into_iter().for_each(|finalizer| metadata[finalizer_field] = json!([finalizer]));
            Patch::Strategic(json!({"metadata": metadata}))
        };
        let mut outcome = Ok(());
        for child in release {
            let patch =
                patch(child.meta(), json!({"$patch": "delete", "uid": owner.uid}), WITHOUT_FINALIZERS);
            match writer.patch(child_resource, &child.meta().key, &patch) {
                Err(error) if !error.is_not_found() && !error.is_invalid() => {
                    outcome = Err(error).with_context(|| format!("cannot release {}", child.meta().key));
                }
                _ => {}
            }
        }
        if !adopt.is_empty() {
            confirm_alive(owner_resource, owner, writer).context("cannot adopt")?;
        }
        for child in adopt {
            let patch = patch(child.meta(), controller_reference(owner_resource, owner), "finalizers");
            match writer.patch(child_resource, &child.meta().key, &patch) {
                Ok(_) => keep.push(child),
                Err(error) if error.is_not_found() => {}
                Err(error) => {
                    outcome = Err(error).with_context(|| format!("cannot adopt {}", child.meta().key))
                }
            }
        }
        outcome.map(|()| keep)
    }

    /// Only adopts, and with a patch that custom resources take. It is a conflict if the cache is behind. Returns the
    /// server's refusal for each child that it does not let go.
    pub fn adopt_custom(
        &self,
        owner_resource: &Resource,
        owner: &Meta,
        child_resource: &Resource,
        writer: &mut Writer<'_>,
    ) -> Result<Vec<anyhow::Error>> {
        confirm_alive(owner_resource, owner, writer).context("cannot adopt")?;
        let reference = controller_reference(owner_resource, owner);
        let mut refusals = Vec::new();
        for child in self.adopt.iter().map(|child| child.meta()) {
            let (end, value) =
                if child.owners.is_empty() { ("", json!([reference])) } else { ("/-", reference.clone()) };
            let patch = Patch::Json(json!([
                {"op": "replace", "path": "/metadata/resourceVersion", "value": child.version.as_str()},
                {"op": "add", "path": format!("/metadata/ownerReferences{end}"), "value": value},
            ]));
            let Err(error) = writer.patch(child_resource, &child.key, &patch) else { continue };
            let is_refusal = matches!(error.code(), Some(400 | 403 | 422));
            let error = anyhow::Error::from(error).context(format!("cannot adopt {}", child.key));
            if !is_refusal {
                return Err(error);
            }
            refusals.push(error);
        }
        Ok(refusals)
    }
}

/// Asks the server. Children adopted by an owner that is going away would be collected with it.
fn confirm_alive(resource: &Resource, owner: &Meta, writer: &Writer<'_>) -> Result<()> {
    let fresh: Meta = writer.get(resource, &owner.key)?;
    if fresh.uid != owner.uid || fresh.is_terminating() {
        bail!("the owner has just been deleted");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kcm_informer::{Deletion, Labels, OwnerReference};

    use super::*;

    fn meta(controller: Option<&str>, app: &str, terminating: bool) -> Meta {
        let reference =
            |uid: &str| OwnerReference { uid: uid.into(), controller: true, ..OwnerReference::default() };
        Meta {
            uid: "me".into(),
            labels: Labels::from_iter([("app", app)]),
            owners: controller.map(reference).into_iter().collect(),
            deletion: terminating.then_some(Deletion { at: jiff::Timestamp::UNIX_EPOCH, grace_seconds: 0 }),
            ..Meta::default()
        }
    }

    #[test]
    fn children_are_kept_adopted_released_or_ignored() {
        let selector = Selector::from(Labels::from_iter([("app", "web")]));
        for (child, owner_terminating, expected) in [
            (meta(Some("me"), "web", false), false, [1, 0, 0]),
            (meta(Some("me"), "web", false), true, [1, 0, 0]),
            (meta(None, "web", false), false, [0, 1, 0]),
            (meta(None, "web", false), true, [0, 0, 0]),
            (meta(None, "web", true), false, [0, 0, 0]),
            (meta(None, "db", false), false, [0, 0, 0]),
            (meta(Some("me"), "db", false), false, [0, 0, 1]),
            (meta(Some("me"), "db", false), true, [0, 0, 0]),
            (meta(Some("other"), "web", false), false, [0, 0, 0]),
        ] {
            let claims =
                Claims::plan(&meta(None, "", owner_terminating), &selector, [Arc::new(child.clone())]);
            assert_eq!([claims.keep.len(), claims.adopt.len(), claims.release.len()], expected, "{child:?}");
        }
    }
}
