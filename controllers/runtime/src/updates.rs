//! Replacing an object or its status with an edited copy of its own JSON.

use anyhow::Context;
use kcm_client::{Accept, DecodeError, Error, Path, Request};
use kcm_informer::{Cached, Document, Meta, View};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::Writer;
use crate::plan::Step;
use crate::writer::path;

/// What to do if an object has changed since its new status was worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfChanged {
    /// Write it all the same, because it only reports.
    Overwrite,
    /// Fail, because it builds on the old status.
    Fail,
}

impl Writer<'_> {
    /// Writes a status that differs from `old`, and returns whether it did. An object that is gone is no failure.
    pub fn change_status<V: View, S: PartialEq + Serialize>(
        &mut self,
        object: &Document<V>,
        old: &S,
        new: &S,
        if_changed: IfChanged,
    ) -> anyhow::Result<bool> {
        if old == new {
            return Ok(false);
        }
        let fields = serde_json::to_value(new)?;
        let outcome = match if_changed {
            IfChanged::Overwrite => self.update_status(object, &fields),
            IfChanged::Fail => self.replace_status(object, &fields),
        };
        match outcome {
            Err(error) if error.proves_absent(&object.meta().key.name) => Ok(false),
            outcome => outcome.map(|_| true).context("cannot update the status"),
        }
    }

    /// Sets some top-level fields of an object and keeps the others. It is a conflict if the cache is behind.
    pub fn update<V: View>(&mut self, object: &Document<V>, fields: &Value) -> Result<Meta, Error> {
        self.update_sections(object, None, &[(&[], fields)])
    }

    /// Like [`Writer::update`], for the fields within `section` that a subresource writes.
    pub fn update_through<V: View>(
        &mut self,
        object: &Document<V>,
        subresource: &str,
        section: &str,
        fields: &Value,
    ) -> Result<Meta, Error> {
        self.update_sections(object, Some(subresource), &[(&[section], fields)])
    }

    /// Like [`Writer::update`], for fields of the status.
    pub fn replace_status<V: View>(&mut self, object: &Document<V>, fields: &Value) -> Result<Meta, Error> {
        self.update_through(object, "status", "status", fields)
    }

    /// Sets some fields of an object's status and keeps the others. After a failure it reads the object afresh
    /// and tries once more. Callers leave out a write that would change nothing.
    pub fn update_status<V: View>(&mut self, object: &Document<V>, fields: &Value) -> Result<Meta, Error> {
        self.replace_status(object, fields).or_else(|failure| {
            let fresh = self.get::<Document<V>>(&V::RESOURCE, &object.meta().key)?;
            if fresh.meta().uid == object.meta().uid {
                self.replace_status(&fresh, fields)
            } else {
                Err(failure)
            }
        })
    }

    /// Like [`Writer::update`], for several sections, each named by the keys that lead to it.
    ///
    /// The whole document is sent, since a PUT to `/status` also replaces metadata.
    pub fn update_sections<V: View>(
        &mut self,
        object: &Document<V>,
        subresource: Option<&str>,
        sections: &[(&[&str], &Value)],
    ) -> Result<Meta, Error> {
        let (meta, mut document) = (object.meta(), self.json_of(object)?);
        let before = self.is_planning().then(|| document.clone());
        for (keys, fields) in sections {
            let (section, fields) = section(&mut document, keys)
                .zip(fields.as_object())
                .ok_or_else(|| DecodeError::new("expected a JSON object"))?;
            section.extend(fields.clone());
        }
        if let Some(before) = before {
            self.drafted(&V::RESOURCE, &meta.key, || Step::Update { before, after: document });
            return Ok(meta.clone());
        }
        let path = subresource.into_iter().fold(path(&V::RESOURCE, &meta.key), Path::join);
        let reply = self.client.call(Request::replace(path, &document).accept(Accept::Metadata));
        self.confirm(&V::RESOURCE, reply, Some(&meta.version))
    }

    /// A document's JSON. That of a dormant one is read from the server, and given the cached UID and version,
    /// so that writing it back fails if the object has changed.
    pub fn json_of<V: View>(&self, object: &Document<V>) -> Result<Value, Error> {
        if !object.is_dormant() {
            return Ok(object.parse()?);
        }
        let meta = object.meta();
        let mut whole: Value = self.read(path(&V::RESOURCE, &meta.key), &[])?.json()?;
        let metadata =
            section(&mut whole, &["metadata"]).ok_or_else(|| DecodeError::new("expected a JSON object"))?;
        metadata.remove("managedFields");
        metadata.insert("uid".to_owned(), (*meta.uid).into());
        metadata.insert("resourceVersion".to_owned(), meta.version.as_str().into());
        Ok(whole)
    }
}

/// The object that `keys` lead to, which is made if it is missing.
fn section<'a>(document: &'a mut Value, keys: &[&str]) -> Option<&'a mut Map<String, Value>> {
    keys.iter().try_fold(document.as_object_mut()?, |parent, &key| {
        parent.entry(key).or_insert_with(|| Map::new().into()).as_object_mut()
    })
}
