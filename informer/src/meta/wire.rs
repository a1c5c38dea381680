//! Metadata as it arrives. Compact views embed the protobuf messages in their own.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use compact_str::CompactString;
use jiff::Timestamp;
use kcm_client::{DecodeError, Encoded, Format};
use prost::Message;
use serde::Deserialize;

use super::{Deletion, Labels, Meta, ObjectKey, OwnerReference, Version};
use crate::Pool;

static OWNERS: LazyLock<Pool<OwnerReference>> = LazyLock::new(Pool::default);
static FINALIZERS: LazyLock<Pool<CompactString>> = LazyLock::new(Pool::default);

/// The annotation on the bookmark that completes a streamed snapshot.
const SNAPSHOT_END: &str = "k8s.io/initial-events-end";

/// Reads a protobuf string. Go does not check that they are UTF-8, so declare them as bytes.
pub fn text(bytes: &[u8]) -> CompactString {
    CompactString::from_utf8_lossy(bytes)
}

/// `metav1.Time`
#[derive(Clone, Copy, Message)]
pub struct Time {
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
}

impl Time {
    /// Go sends an unset time as an empty message.
    pub fn timestamp(self) -> Option<Timestamp> {
        let nearest = |seconds| if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX };
        self.seconds.map(|seconds| Timestamp::from_second(seconds).unwrap_or(nearest(seconds)))
    }
}

#[derive(Message)]
struct MapEntry {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

/// `metav1.ObjectMeta`
#[derive(Message)]
pub struct ObjectMeta {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    namespace: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    uid: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    resource_version: Bytes,
    #[prost(int64, tag = "7")]
    generation: i64,
    #[prost(message, required, tag = "8")]
    creation_timestamp: Time,
    #[prost(message, required, tag = "9")]
    deletion_timestamp: Time,
    #[prost(int64, tag = "10")]
    deletion_grace_period_seconds: i64,
    #[prost(message, repeated, tag = "11")]
    labels: Vec<MapEntry>,
    #[prost(message, repeated, tag = "12")]
    annotations: Vec<MapEntry>,
    #[prost(message, repeated, tag = "13")]
    owner_references: Vec<OwnerReference>,
    #[prost(bytes = "bytes", repeated, tag = "14")]
    finalizers: Vec<Bytes>,
}

impl ObjectMeta {
    /// One annotation, for a view to read before the rest are dropped.
    pub fn annotation(&self, key: &str) -> Option<CompactString> {
        self.annotations.iter().find(|entry| entry.key == key).map(|entry| text(&entry.value))
    }

    /// Takes out what is cached. The annotations stay.
    pub fn take_meta(&mut self) -> Meta {
        let grace_seconds = self.deletion_grace_period_seconds;
        Meta {
            key: ObjectKey { namespace: text(&self.namespace), name: text(&self.name) },
            uid: Arc::from(text(&self.uid).as_str()),
            version: text(&self.resource_version).as_str().into(),
            generation: self.generation,
            created: self.creation_timestamp.timestamp(),
            deletion: self.deletion_timestamp.timestamp().map(|at| Deletion { at, grace_seconds }),
            labels: self.labels.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect(),
            owners: OWNERS.share(std::mem::take(&mut self.owner_references)),
            finalizers: FINALIZERS.share(self.finalizers.iter().map(|name| text(name)).collect()),
        }
    }
}

impl From<ObjectMeta> for Meta {
    fn from(mut wire: ObjectMeta) -> Self {
        wire.take_meta()
    }
}

#[derive(Message)]
struct ProtobufObject {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
}

#[derive(Deserialize)]
struct JsonObject<M> {
    metadata: M,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct JsonMeta {
    name: CompactString,
    namespace: CompactString,
    uid: Arc<str>,
    resource_version: CompactString,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Labels,
    owner_references: Option<Vec<OwnerReference>>,
    finalizers: Option<Vec<CompactString>>,
}

impl From<JsonMeta> for Meta {
    fn from(wire: JsonMeta) -> Self {
        let grace_seconds = wire.deletion_grace_period_seconds.unwrap_or_default();
        Self {
            key: ObjectKey { namespace: wire.namespace, name: wire.name },
            uid: wire.uid,
            version: wire.resource_version.as_str().into(),
            generation: wire.generation,
            created: wire.creation_timestamp,
            deletion: wire.deletion_timestamp.map(|at| Deletion { at, grace_seconds }),
            labels: wire.labels,
            owners: OWNERS.share(wire.owner_references.unwrap_or_default()),
            finalizers: FINALIZERS.share(wire.finalizers.unwrap_or_default()),
        }
    }
}

pub(crate) fn decode_meta(object: &Encoded) -> Result<Meta, DecodeError> {
    Ok(match object.format {
        Format::Json => object.json::<JsonObject<JsonMeta>>()?.metadata.into(),
        Format::Protobuf => object.protobuf::<ProtobufObject>()?.metadata.into(),
    })
}

/// Which state of which object some bytes hold. Cheap to read, and readable when most else is not.
#[derive(Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Identity {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    pub uid: String,
    #[prost(string, tag = "6")]
    resource_version: String,
}

#[derive(Deserialize, Message)]
struct Identified {
    #[prost(message, required, tag = "1")]
    metadata: Identity,
}

impl Identity {
    pub fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        Ok(object.decode::<Identified>()?.metadata)
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.namespace, &self.name)
    }

    pub fn version(&self) -> Version {
        self.resource_version.as_str().into()
    }

    pub fn describes(&self, meta: &Meta) -> bool {
        *self.uid == *meta.uid && self.resource_version == meta.version.as_str()
    }
}

/// The version of the snapshot that this bookmark completes, if it does.
pub(crate) fn snapshot_end(bookmark: &Encoded) -> Result<Option<Version>, DecodeError> {
    let is_end = match bookmark.format {
        Format::Json => {
            bookmark.json::<JsonObject<serde_json::Value>>()?.metadata["annotations"][SNAPSHOT_END] == "true"
        }
        Format::Protobuf => bookmark
            .protobuf::<ProtobufObject>()?
            .metadata
            .annotation(SNAPSHOT_END)
            .is_some_and(|end| end == "true"),
    };
    Ok(if is_end { Some(Identity::decode(bookmark)?.version()) } else { None })
}
