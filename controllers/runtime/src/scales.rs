//! The scale subresource of any kind.

use kcm_client::{Error, Path, Request, Resource};
use kcm_informer::ObjectKey;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Writer;
use crate::plan::Step;
use crate::writer::path;

/// How large an object is, as its scale subresource says.
#[derive(Clone, Debug)]
pub struct Scale {
    /// The object's UID.
    pub uid: String,
    /// `spec.replicas`
    pub wanted: u32,
    /// `status.replicas`
    pub actual: u32,
    /// The selector of its pods, as text; empty if it names none.
    pub selector: String,
    resource: Resource,
    key: ObjectKey,
    json: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Size,
    status: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    replicas: u32,
    selector: String,
}

impl Scale {
    fn path(resource: &Resource, key: &ObjectKey) -> Path {
        path(resource, key).join("scale")
    }
}

impl Writer<'_> {
    /// Reads an object's scale from the server.
    pub fn scale_of(&self, resource: &Resource, key: &ObjectKey) -> Result<Scale, Error> {
        let reply = self.read(Scale::path(resource, key), &[])?;
        let (Wire { metadata, spec, status }, json) =
            (reply.json()?, reply.json::<serde_json::Map<_, _>>()?.into());
        let (resource, key) = (resource.clone(), key.clone());
        let (wanted, actual, selector) = (spec.replicas, status.replicas, status.selector);
        Ok(Scale { uid: metadata.uid, wanted, actual, selector, resource, key, json })
    }

    /// Resizes an object. It is a conflict if that has changed since `scale` was read. No cache is waited for.
    pub fn rescale(&mut self, scale: &Scale, replicas: u32) -> Result<(), Error> {
        let mut after = scale.json.clone();
        after["spec"] = json!({"replicas": replicas});
        let step = || Step::Update { before: scale.json.clone(), after: after.clone() };
        if self.drafted(&scale.resource, &scale.key, step).is_some() {
            return Ok(());
        }
        let reply = self.client.call(Request::replace(Scale::path(&scale.resource, &scale.key), &after));
        self.expectations.note_outcome(&reply);
        reply.map(drop)
    }
}
