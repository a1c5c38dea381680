//! Requests as plain data.

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::HeaderValue;
use serde_json::{Value, json};

use crate::{Path, go_json};

/// The form in which a reply is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accept {
    /// Whole objects as JSON.
    Json,
    /// Whole objects as protobuf, which only built-in kinds offer.
    Protobuf,
    /// Metadata only. Tokens, reviews and `/scale` lose their payload this way.
    Metadata,
    /// An aggregated discovery document.
    Discovery,
}

impl Accept {
    pub(crate) fn header(self, of_list: bool) -> &'static str {
        match (self, of_list) {
            (Self::Json, _) => "application/json",
            (Self::Discovery, _) => "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
            (Self::Protobuf, _) => "application/vnd.kubernetes.protobuf",
            (Self::Metadata, false) => {
                "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,\
                 application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
            }
            (Self::Metadata, true) => {
                "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,\
                 application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
            }
        }
    }
}

/// A change to part of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Patch {
    /// RFC 7386. It replaces lists whole, so one that holds a list should carry a resource version.
    Merge(Value),
    /// Kubernetes' own kind, which merges lists by key. Built-in kinds only.
    Strategic(Value),
    /// RFC 6902: a list of operations.
    Json(Value),
    /// Server-side apply by this field manager, which takes its fields from any other.
    Apply(&'static str, Value),
}

impl Patch {
    /// What is sent.
    pub fn body(&self) -> &Value {
        let (Self::Merge(body) | Self::Strategic(body) | Self::Json(body) | Self::Apply(_, body)) = self;
        body
    }
}

/// One call to the API server.
#[derive(Clone)]
#[must_use]
pub struct Request {
    pub(crate) method: Method,
    pub(crate) path: Path,
    pub(crate) query: Vec<(&'static str, String)>,
    pub(crate) accept: Accept,
    pub(crate) body: Option<(&'static str, Bytes)>,
    /// `If-None-Match`
    pub(crate) unless_tagged: Option<HeaderValue>,
}

impl Request {
    /// Reads an object or a collection.
    pub fn get(path: Path) -> Self {
        Self {
            method: Method::GET,
            path,
            query: Vec::new(),
            accept: Accept::Json,
            body: None,
            unless_tagged: None,
        }
    }

    /// Adds `object` to a collection.
    pub fn create(collection: Path, object: &Value) -> Self {
        Self::write(Method::POST, collection, "application/json", object)
    }

    /// Replaces an object or its status. Either way `object` must be whole: what it lacks is erased.
    pub fn replace(path: Path, object: &Value) -> Self {
        Self::write(Method::PUT, path, "application/json", object)
    }

    /// Changes part of an object.
    pub fn patch(path: Path, patch: &Patch) -> Self {
        let write = |content_type| Self::write(Method::PATCH, path, content_type, patch.body());
        match patch {
            Patch::Merge(_) => write("application/merge-patch+json"),
            Patch::Strategic(_) => write("application/strategic-merge-patch+json"),
            Patch::Json(_) => write("application/json-patch+json"),
            Patch::Apply(manager, _) => {
                write("application/apply-patch+yaml").query("fieldManager", manager).query("force", true)
            }
        }
    }

    /// Deletes an object, unless its name has passed to another one: that is a conflict.
    pub fn delete(path: Path, uid: &str) -> Self {
        Self::delete_with(path, &json!({"preconditions": {"uid": uid}}))
    }

    /// Deletes with these `DeleteOptions`.
    pub fn delete_with(path: Path, options: &Value) -> Self {
        Self::write(Method::DELETE, path, "application/json", options)
    }

    /// Adds a query parameter.
    pub fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    /// Narrows a list or watch to the object of this name.
    pub fn named(self, name: &str) -> Self {
        self.with_field("metadata.name", name)
    }

    /// Narrows a list or watch to the objects that have this value in a field.
    pub fn with_field(self, field: &str, value: &str) -> Self {
        let escaped = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.query("fieldSelector", format_args!("{field}={escaped}"))
    }

    /// Chooses the form of the reply. The default is JSON.
    pub fn accept(mut self, accept: Accept) -> Self {
        self.accept = accept;
        self
    }

    fn write(method: Method, path: Path, content_type: &'static str, body: &Value) -> Self {
        Self { method, body: Some((content_type, go_json(body).into())), ..Self::get(path) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_extend_a_field_selector() {
        let request = Request::get(Path::root("x")).named(r"a,b=c\");
        assert_eq!(request.query, [("fieldSelector", r"metadata.name=a\,b\=c\\".to_owned())]);
    }
}
