//! The path that every write of a sync takes.

use std::time::{Duration, Instant};

use kcm_client::events::{EventRecorder, ObjectReference, Severity};
use kcm_client::{Accept, Client, DecodeError, Encoded, Error, Patch, Path, Request, Resource};
use kcm_informer::{Cached, Meta, ObjectKey, Version, Write};
use serde_json::Value;

use crate::expectations::Expectations;
use crate::plan::{Draft, Step};
use crate::runner::Caches;

/// Writes on behalf of one sync, and notes each write so that the next sync waits until it is cached.
///
/// Calls block. Writes return the metadata of the stored object.
pub struct Writer<'a> {
    pub(crate) client: &'a Client,
    pub(crate) caches: &'a Caches,
    pub(crate) recorder: &'a dyn EventRecorder,
    /// The object being synced.
    pub(crate) subject: Option<(&'a Resource, &'a Meta)>,
    pub(crate) expectations: &'a mut Expectations,
    /// Set while planning: writes go here and not to the server.
    pub(crate) draft: Option<&'a mut Draft>,
    pub(crate) waits_for: Option<String>,
    pub(crate) retry_within: Option<Duration>,
}

impl Writer<'_> {
    /// Creates an object of a fixed name.
    pub fn create(&mut self, resource: &Resource, namespace: &str, manifest: &Value) -> Result<Meta, Error> {
        let created = self.create_all(resource, namespace, std::slice::from_ref(manifest)).pop();
        match &mut self.draft {
            // What follows would build on the new object's UID.
            Some(draft) => Err(draft.stop()),
            None => created.unwrap_or(Err(Error::Stopped)),
        }
    }

    /// Creates several objects of fixed names at once.
    pub fn create_all(
        &mut self,
        resource: &Resource,
        namespace: &str,
        manifests: &[Value],
    ) -> Vec<Result<Meta, Error>> {
        let draft = |manifest: &Value| {
            let key = ObjectKey::new(namespace, manifest["metadata"]["name"].as_str().unwrap_or_default());
            self.drafted(resource, &key, || Step::Create { count: 1, manifest: manifest.clone() }).map(Ok)
        };
        if let Some(stand_ins) = manifests.iter().map(draft).collect() {
            return stand_ins;
        }
        let request =
            |manifest| Request::create(resource.collection(namespace), manifest).accept(Accept::Metadata);
        let replies = self.client.call_all(manifests.iter().map(request).collect());
        replies.into_iter().map(|reply| self.confirm(resource, reply, None)).collect()
    }

    /// Puts a question such as a SubjectAccessReview. A plan cannot, and gets `None`.
    pub fn review(&self, resource: &Resource, question: &Value) -> Result<Option<Value>, Error> {
        let ask = || Ok(self.client.call(Request::create(resource.collection(""), question))?.json()?);
        (!self.is_planning()).then(ask).transpose()
    }

    /// Asks the server what it would say to creating an object, and stores nothing. A plan does not ask.
    pub fn rehearse_create(
        &self,
        resource: &Resource,
        namespace: &str,
        manifest: &Value,
    ) -> Result<(), Error> {
        let request = Request::create(resource.collection(namespace), manifest).query("dryRun", "All");
        if self.is_planning() { Ok(()) } else { self.client.call(request.accept(Accept::Metadata)).map(drop) }
    }

    /// Runs I/O that changes something outside the API. Like a write, it is not started by a deposed leader.
    pub fn act_outside<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Error> {
        if !self.client.may_write() {
            return Err(Error::Stopped);
        }
        self.client.wait_for(async { Ok(task.await) })
    }

    /// Changes part of an object.
    pub fn patch(&mut self, resource: &Resource, key: &ObjectKey, patch: &Patch) -> Result<Meta, Error> {
        self.patch_all(resource, None, &[(key, patch.clone())]).pop().unwrap_or(Err(Error::Stopped))
    }

    /// Changes part of an object through its `status` subresource.
    pub fn patch_status(
        &mut self,
        resource: &Resource,
        key: &ObjectKey,
        patch: Patch,
    ) -> Result<Meta, Error> {
        self.patch_all(resource, Some("status"), &[(key, patch)]).pop().unwrap_or(Err(Error::Stopped))
    }

    /// Patches several objects, or one subresource of each, at once.
    pub fn patch_all(
        &mut self,
        resource: &Resource,
        subresource: Option<&str>,
        patches: &[(&ObjectKey, Patch)],
    ) -> Vec<Result<Meta, Error>> {
        let draft = |(key, patch): &(&ObjectKey, Patch)| {
            self.drafted(resource, key, || Step::Patch { patch: patch.body().clone() }).map(Ok)
        };
        if let Some(stand_ins) = patches.iter().map(draft).collect() {
            return stand_ins;
        }
        let request = |(key, patch): &(&ObjectKey, Patch)| {
            Request::patch(subresource.into_iter().fold(path(resource, key), Path::join), patch)
                .accept(Accept::Metadata)
        };
        let replies = self.client.call_all(patches.iter().map(request).collect());
        replies.into_iter().map(|reply| self.confirm(resource, reply, None)).collect()
    }

    /// Says that the creates which follow have failed before, so that a plan lists them apart from changes.
    pub fn retrying_creates(&mut self) {
        self.draft.iter_mut().for_each(|draft| draft.creates_are_retries = true);
    }

    /// Keeps every field of this name, at any depth, out of what a plan shows of the writes that follow.
    pub fn conceal(&mut self, field: &'static str) {
        self.draft.iter_mut().for_each(|draft| draft.concealed = Some(field));
    }

    /// What is left of a waiting period. A plan does not wait: it shows what would happen afterwards.
    pub fn time_left(&self, since: Instant, period: Duration) -> Option<Duration> {
        period.checked_sub(since.elapsed()).filter(|_| self.draft.is_none())
    }

    /// Whether this sync is part of a plan, for leaving out what only reports readings that never stand still.
    pub fn is_planning(&self) -> bool {
        self.draft.is_some()
    }

    /// Should this sync fail, the next comes no later than this. For deadlines, which a back-off must not miss.
    pub fn retry_within(&mut self, limit: Option<Duration>) {
        self.retry_within = limit;
    }

    /// Tells `/debug/explain` why this sync could not finish its work.
    pub fn waits_for(&mut self, what: String) {
        self.waits_for = Some(what);
    }

    /// Records an Event on the object being synced.
    pub fn event(&self, severity: Severity, reason: &str, message: &str) {
        if let Some((resource, meta)) = self.subject {
            self.event_on(resource, meta, severity, reason, message);
        }
    }

    /// Records an Event on any object.
    pub fn event_on(
        &self,
        resource: &Resource,
        meta: &Meta,
        severity: Severity,
        reason: &str,
        message: &str,
    ) {
        let object = ObjectReference {
            api_version: Some(resource.api_version.to_string()),
            kind: Some(resource.kind.to_string()),
            namespace: Some(meta.key.namespace.to_string()),
            name: Some(meta.key.name.to_string()),
            uid: Some(meta.uid.to_string()),
            resource_version: Some(meta.version.as_str().to_owned()),
            field_path: None,
        };
        if self.draft.is_none() {
            self.recorder.record(&object, severity, reason, message);
        }
    }

    /// While planning, records the write and returns a stand-in for its reply.
    pub(crate) fn drafted(
        &mut self,
        resource: &Resource,
        key: &ObjectKey,
        step: impl FnOnce() -> Step,
    ) -> Option<Meta> {
        Some(self.draft.as_mut()?.add(resource, key, step()))
    }

    /// Reads the reply to a create, update or patch, and expects to see that write. `base` is the version that it
    /// replaced, if that is known.
    pub(crate) fn confirm(
        &mut self,
        resource: &Resource,
        reply: Result<Encoded, Error>,
        base: Option<&Version>,
    ) -> Result<Meta, Error> {
        let stored = reply.and_then(|reply| match Meta::decode(&reply)? {
            stored if stored.key.name.is_empty() => Err(status_for_object()),
            stored => Ok(stored),
        });
        self.expectations.note_outcome(&stored);
        let stored = stored?;
        if let Some(cache) = self.caches.of(resource) {
            // A new version shows that the object was kept, as a namespace is while its spec has finalizers.
            let write = match base.is_some_and(|base| *base != stored.version) {
                true => Write::Stored(stored.key.clone(), stored.version.clone()),
                false => Write::from_reply(&stored),
            };
            // A write that changed nothing is seen already, and must not bring about a sync that repeats it.
            if !cache.has_seen(&write) {
                self.expectations.expect(&cache, write);
            }
        }
        Ok(stored)
    }
}

pub(crate) fn status_for_object() -> Error {
    DecodeError::new("a Status came in place of the object").into()
}

pub(crate) fn path(resource: &Resource, key: &ObjectKey) -> Path {
    resource.object(&key.namespace, &key.name)
}
