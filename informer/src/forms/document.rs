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

    /// Whether the object is only history, so that nothing beyond this view is likely to be read. Its JSON is then
    /// not kept.
    fn is_dormant(&self, _meta: &Meta) -> bool {
        false
    }
}

/// An object's JSON less `managedFields`, beside its metadata and a parsed view, to which it dereferences.
pub struct Document<V> {
    meta: Meta,
    /// `None` while the object is dormant.
    json: Option<Box<[u8]>>,
    view: V,
}

type Fields<'a> = BTreeMap<CompactString, &'a RawValue>;

impl<V> Document<V> {
    /// Parses more of the object. Ask for a `serde_json::Value` to edit or copy it. Fails if it is dormant.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, DecodeError> {
        let json =
            self.json.as_ref().ok_or_else(|| DecodeError::new("the JSON of a dormant object is not kept"))?;
        Ok(serde_json::from_slice(json)?)
    }

    /// See [`View::is_dormant`].
    pub fn is_dormant(&self) -> bool {
        self.json.is_none()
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
        let (meta, view) = (Meta::decode(&trimmed)?, trimmed.json::<V>()?);
        Ok(Self { json: (!view.is_dormant(&meta)).then(|| trimmed.bytes.as_ref().into()), meta, view })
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
