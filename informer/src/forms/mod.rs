//! The forms in which an object can be cached.
//!
//! 1. A *compact view* decodes the few fields that are read, from protobuf: implement [`Cached`].
//! 2. A [`Document`] keeps the object's own JSON, for what is edited or copied from.
//! 3. [`Meta`] keeps metadata only.

mod document;

pub use document::{Document, View};
use kcm_client::{Accept, DecodeError, Encoded, Resource};

use crate::{Labels, Meta, wire};

/// A type that an informer can hold.
pub trait Cached: Sized + Send + Sync + 'static {
    /// What to ask the server for.
    const ACCEPT: Accept;

    /// How long a change may wait for others. Waking a thread for each costs more than storing it.
    const GATHERING: std::time::Duration = std::time::Duration::ZERO;

    /// Reads one object.
    fn decode(object: &Encoded) -> Result<Self, DecodeError>;

    /// The object's metadata.
    fn meta(&self) -> &Meta;

    /// What to store when only an object's metadata could be read. With `None`, the `previous` state stays.
    fn stand_in(_meta: Meta, _previous: Option<&Self>) -> Option<Self> {
        None
    }
}

/// A cached type that belongs to one resource.
pub trait Typed: Cached {
    /// That resource.
    const RESOURCE: Resource;
}

impl Cached for Meta {
    const ACCEPT: Accept = Accept::Metadata;

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        wire::decode_meta(object)
    }

    fn meta(&self) -> &Meta {
        self
    }
}

/// Any object as it was just read. It is not meant for a cache, and not `Debug`, since it may be a Secret.
pub struct Whole {
    /// Its metadata.
    pub meta: Meta,
    /// All of it.
    pub json: serde_json::Value,
}

impl Cached for Whole {
    const ACCEPT: Accept = Accept::Json;

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        Ok(Self { meta: Meta::decode(object)?, json: object.json()? })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// The form of the kinds that are only followed for their owners and their number.
pub(crate) struct Unlabelled(Meta);

impl Cached for Unlabelled {
    const ACCEPT: Accept = Accept::Metadata;

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        Ok(Self(Meta { labels: Labels::default(), ..Meta::decode(object)? }))
    }

    fn meta(&self) -> &Meta {
        &self.0
    }
}
