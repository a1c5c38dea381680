//! Objects kept as their own JSON, so that writing them back loses no field.

use std::collections::BTreeMap;
use std::ops::Deref;

use compact_str::CompactString;
use kcm_client::{Accept, DecodeError, Encoded, Resource};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use crate::{Cached, Meta, Typed};

/// The fields of a [`Document`] that are parsed on arrival, because handlers, indexes or every sync read them.
pub trait View: DeserializeOwned + Send + Sync + 'static {
    /// The resource that this is a view of.
    const RESOURCE: Resource;
}

/// An object's JSON less `managedFields`, beside its metadata and a parsed view, to which it dereferences.
pub struct Document<V> {
    meta: Meta,
    json: Box<[u8]>,
    view: V,
}

type Fields<'a> = BTreeMap<CompactString, &'a RawValue>;

impl<V> Document<V> {
    /// Parses more of the object. Ask for a `serde_json::Value` to edit or copy it.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, DecodeError> {
        Ok(serde_json::from_slice(&self.json)?)
    }
}

impl<V: View> Cached for Document<V> {
    const ACCEPT: Accept = Accept::Json;

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        let mut fields: Fields = object.json()?;
        let metadata =
            fields.get("metadata").ok_or_else(|| DecodeError::new("the object has no metadata"))?;
        let mut metadata: Fields = serde_json::from_str(metadata.get())?;
        metadata.remove("managedFields");
        let metadata = to_raw_value(&metadata)?;
        fields.insert("metadata".into(), &metadata);

        let trimmed = Encoded { format: object.format, bytes: serde_json::to_vec(&fields)?.into() };
        Ok(Self { meta: Meta::decode(&trimmed)?, view: trimmed.json()?, json: trimmed.bytes.as_ref().into() })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl<V: View> Typed for Document<V> {
    const RESOURCE: Resource = V::RESOURCE;
}

impl<V> Deref for Document<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.view
    }
}
