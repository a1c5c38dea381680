//! The path that every write of a sync takes.

use std::time::Instant;

use kcm_client::events::{EventRecorder, ObjectReference, Severity};
use kcm_client::{Accept, Client, DecodeError, Encoded, Error, Patch, Path, Request, Resource};
use kcm_informer::{Cached, Document, Meta, ObjectKey, View, Write};
use serde_json::{Map, Value};

use crate::expectations::{Cache, Expectations};
use crate::plan::{Draft, Step};

/// Writes on behalf of one sync, and notes each write so that the next sync waits until it is cached.
///
/// Calls block. Writes return the metadata of the stored object.
pub struct Writer<'a> {
    pub(crate) client: &'a Client,
    pub(crate) caches: &'a [Cache],
    pub(crate) recorder: &'a dyn EventRecorder,
    /// The object being synced.
    pub(crate) subject: Option<(&'a Resource, &'a Meta)>,
    pub(crate) expectations: &'a mut Expectations,
    /// Set while planning: writes go here and not to the server.
    pub(crate) draft: Option<&'a mut Draft>,
}

/// How a delete ended well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deleted {
    /// The server accepted it.
    Now,
    /// The object was gone, or its name had passed to another.
    Already,
}

impl<'a> Writer<'a> {
    /// Reads an object from the server, past the cache.
    pub fn get<T: Cached>(&self, resource: &Resource, key: &ObjectKey) -> Result<T, Error> {
        Ok(T::decode(&self.client.call(Request::get(path(resource, key)).accept(T::ACCEPT))?)?)
    }

    /// Creates an object of a fixed name.
    pub fn create(&mut self, resource: &Resource, namespace: &str, manifest: &Value) -> Result<Meta, Error> {
        if let Some(draft) = &mut self.draft {
            let key = ObjectKey::new(namespace, manifest["metadata"]["name"].as_str().unwrap_or_default());
            draft.add(resource, &key, Step::Create { count: 1, manifest: manifest.clone() });
            // What follows would build on the new object's UID.
            return Err(draft.stop());
        }
        self.store(resource, Request::create(resource.collection(namespace), manifest))
    }

    /// Changes part of an object.
    pub fn patch(&mut self, resource: &Resource, key: &ObjectKey, patch: &Patch) -> Result<Meta, Error> {
        if let Some(draft) = &mut self.draft {
            let (Patch::Merge(body) | Patch::Strategic(body)) = patch;
            return Ok(draft.add(resource, key, Step::Patch { patch: body.clone() }));
        }
        self.store(resource, Request::patch(path(resource, key), patch))
    }

    /// Sets some top-level fields of an object and keeps the others. It is a conflict if the cache is behind.
    pub fn update<V: View>(&mut self, object: &Document<V>, fields: &Value) -> Result<Meta, Error> {
        self.put(object, None, fields)
    }

    /// Says that the creates which follow have failed before, so that a plan lists them apart from changes.
    pub fn retrying_creates(&mut self) {
        self.draft.iter_mut().for_each(|draft| draft.creates_are_retries = true);
    }

    /// Sets some fields of an object's status and keeps the others. After a failure it reads the object afresh
    /// and tries once more. Callers leave out a write that would change nothing.
    pub fn update_status<V: View>(&mut self, object: &Document<V>, fields: &Value) -> Result<Meta, Error> {
        self.put(object, Some("status"), fields).or_else(|failure| {
            let fresh = self.get::<Document<V>>(&V::RESOURCE, &object.meta().key)?;
            if fresh.meta().uid == object.meta().uid {
                self.put(&fresh, Some("status"), fields)
            } else {
                Err(failure)
            }
        })
    }

    /// Deletes all `objects` at once, each only if it still has its UID.
    pub fn delete_all(&mut self, resource: &Resource, objects: &[&Meta]) -> Vec<Result<Deleted, Error>> {
        if let Some(draft) = &mut self.draft {
            objects.iter().for_each(|object| drop(draft.add(resource, &object.key, Step::Delete)));
            return vec![Ok(Deleted::Now); objects.len()];
        }
        let request = |object: &&Meta| {
            Request::delete(path(resource, &object.key), &object.uid).accept(Accept::Metadata)
        };
        let replies = self.client.call_all(objects.iter().map(request).collect());
        let cache = self.cache(resource);
        let mut conclude = |object: &Meta, reply: Result<Encoded, Error>| {
            self.expectations.note_outcome(&reply);
            let outcome = match reply {
                Err(error) if error.is_not_found() || error.is_other_uid() => Ok(Deleted::Already),
                reply => reply.map(|_| Deleted::Now),
            };
            match (cache, &outcome) {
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

    /// Whether an earlier sync tried to delete `object` and it may be gone, although the cache still has it.
    /// Whoever picks victims must pick these first, or one too many could go.
    pub fn may_have_deleted(&self, object: &Meta) -> bool {
        self.expectations.may_have_deleted(object)
    }

    /// Records an Event on the object being synced.
    pub fn event(&self, severity: Severity, reason: &str, message: &str) {
        let Some((resource, meta)) = self.subject.filter(|_| self.draft.is_none()) else { return };
        let object = ObjectReference {
            api_version: Some(resource.api_version.to_string()),
            kind: Some(resource.kind.to_string()),
            namespace: Some(meta.key.namespace.to_string()),
            name: Some(meta.key.name.to_string()),
            uid: Some(meta.uid.to_string()),
            resource_version: Some(meta.version.as_str().to_owned()),
            field_path: None,
        };
        self.recorder.record(&object, severity, reason, message);
    }

    /// Sends the whole document: a PUT to `/status` also replaces metadata.
    fn put<V: View>(
        &mut self,
        object: &Document<V>,
        subresource: Option<&str>,
        fields: &Value,
    ) -> Result<Meta, Error> {
        let mut document: Map<String, Value> = object.parse()?;
        let part = match subresource {
            Some(name) => document.entry(name).or_insert_with(|| Map::new().into()).as_object_mut(),
            None => Some(&mut document),
        };
        let (part, fields) =
            part.zip(fields.as_object()).ok_or_else(|| DecodeError::new("expected a JSON object"))?;
        part.extend(fields.clone());
        if let Some(draft) = &mut self.draft {
            draft.add(
                &V::RESOURCE,
                &object.meta().key,
                Step::Update { before: object.parse()?, after: document.into() },
            );
            return Ok(object.meta().clone());
        }
        let path = subresource.into_iter().fold(path(&V::RESOURCE, &object.meta().key), Path::join);
        self.store(&V::RESOURCE, Request::replace(path, &document.into()))
    }

    fn store(&mut self, resource: &Resource, request: Request) -> Result<Meta, Error> {
        self.confirm(resource, self.client.call(request.accept(Accept::Metadata)))
    }

    /// Reads the reply to a create, update or patch, and expects to see that write.
    pub(crate) fn confirm(
        &mut self,
        resource: &Resource,
        reply: Result<Encoded, Error>,
    ) -> Result<Meta, Error> {
        self.expectations.note_outcome(&reply);
        let stored = Meta::decode(&reply?)?;
        if stored.key.name.is_empty() {
            return Err(DecodeError::new("a Status came in place of the object").into());
        }
        if let Some(cache) = self.cache(resource) {
            self.expectations.expect(cache, Write::from_reply(&stored));
        }
        Ok(stored)
    }

    pub(crate) fn cache(&self, resource: &Resource) -> Option<&'a Cache> {
        self.caches.iter().find(|cache| cache.resource() == resource)
    }
}

fn path(resource: &Resource, key: &ObjectKey) -> Path {
    resource.object(&key.namespace, &key.name)
}
