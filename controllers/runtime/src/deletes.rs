//! Deleting, with preconditions.

use std::time::Instant;

use kcm_client::{Accept, Encoded, Error, Request, Resource};
use kcm_informer::{Meta, ObjectKey, Write};
use serde::Serialize;
use serde_json::json;

use crate::Writer;
use crate::plan::Step;
use crate::writer::path;

/// What becomes of a deleted object's dependents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Propagation {
    /// They are collected afterwards.
    Background,
    /// They are collected first.
    Foreground,
    /// They stay.
    Orphan,
}

/// How to delete. Whatever is chosen, an object is only deleted if it still has its UID.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeleteOptions {
    /// Makes it a conflict if the object has changed at all.
    pub only_unchanged: bool,
    /// In place of the kind's default.
    pub propagation: Option<Propagation>,
    /// In place of the object's own grace period.
    pub grace_seconds: Option<u32>,
}

/// How a delete ended well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deleted {
    /// The server accepted it.
    Now,
    /// The object was gone, or its name had passed to another.
    Already,
}

impl DeleteOptions {
    fn request(self, resource: &Resource, object: &Meta) -> Request {
        let mut body = json!({"preconditions": {"uid": object.uid}});
        if self.only_unchanged {
            body["preconditions"]["resourceVersion"] = object.version.as_str().into();
        }
        self.propagation.into_iter().for_each(|policy| body["propagationPolicy"] = json!(policy));
        self.grace_seconds.into_iter().for_each(|seconds| body["gracePeriodSeconds"] = seconds.into());
        Request::delete_with(path(resource, &object.key), &body).accept(Accept::Metadata)
    }
}

impl Writer<'_> {
    /// Deletes one object.
    pub fn delete(
        &mut self,
        resource: &Resource,
        object: &Meta,
        options: DeleteOptions,
    ) -> Result<Deleted, Error> {
        self.delete_all_with(resource, &[object], options).pop().unwrap_or(Err(Error::Stopped))
    }

    /// Deletes all `objects` at once, each only if it still has its UID.
    pub fn delete_all(&mut self, resource: &Resource, objects: &[&Meta]) -> Vec<Result<Deleted, Error>> {
        self.delete_all_with(resource, objects, DeleteOptions::default())
    }

    /// Like [`Writer::delete_all`], with options.
    pub fn delete_all_with(
        &mut self,
        resource: &Resource,
        objects: &[&Meta],
        options: DeleteOptions,
    ) -> Vec<Result<Deleted, Error>> {
        if objects.iter().all(|object| self.drafted(resource, &object.key, || Step::Delete).is_some()) {
            return vec![Ok(Deleted::Now); objects.len()];
        }
        let replies =
            self.client.call_all(objects.iter().map(|object| options.request(resource, object)).collect());
        let cache = self.caches.of(resource);
        let mut conclude = |object: &Meta, reply: Result<Encoded, Error>| {
            self.expectations.note_outcome(&reply);
            let outcome = match reply {
                Err(error) if error.is_not_found() || error.is_other_uid() => Ok(Deleted::Already),
                reply => reply.map(|_| Deleted::Now),
            };
            match (&cache, &outcome) {
                (None, _) => {}
                (Some(cache), Ok(Deleted::Now)) => {
                    self.expectations.expect(cache, Write::Deleted(object.key.clone(), object.uid.clone()));
                }
                (_, Err(error)) if !error.outcome_is_unknown() => {}
                (Some(cache), _) => self.expectations.doubt_delete(cache, object, Instant::now()),
            }
            outcome
        };
        objects.iter().zip(replies).map(|(object, reply)| conclude(object, reply)).collect()
    }

    /// Deletes every object of a resource in a namespace, with no precondition. No cache is waited for.
    pub fn delete_collection(&mut self, resource: &Resource, namespace: &str) -> Result<(), Error> {
        if namespace.is_empty() {
            return Err(Error::InvalidRequest("deleting a collection takes a namespace".to_owned()));
        }
        if self.drafted(resource, &ObjectKey::new(namespace, "*"), || Step::Delete).is_some() {
            return Ok(());
        }
        let options = json!({"propagationPolicy": Propagation::Background});
        let request = Request::delete_with(resource.collection(namespace), &options).accept(Accept::Metadata);
        // The reply lists all that was deleted, so it is opened as a list and not read.
        let client = self.client.clone();
        let outcome = self.client.wait_for(async move { client.list(&request).await.map(drop) });
        self.expectations.note_outcome(&outcome);
        outcome
    }

    /// Whether an earlier sync tried to delete `object` and it may be gone, although the cache still has it.
    /// Whoever picks victims must pick these first, or one too many could go.
    pub fn may_have_deleted(&self, object: &Meta) -> bool {
        self.expectations.may_have_deleted(object)
    }
}
