//! Cuts response bodies into objects, wherever the network happened to split them.
//!
//! Each framer takes whole objects off the front of a buffer and leaves the rest for the next call.

#[cfg(test)]
mod fuzz;
mod json_list;
mod protobuf_list;
mod watch;

use bytes::BytesMut;
use serde::Deserialize;
pub(crate) use watch::WatchFramer;
pub use watch::{EventType, WatchEvent};

use crate::{DecodeError, Encoded, Format};

/// The largest object accepted. etcd stores at most 1.5 MiB by default, which JSON escapes can grow sixfold.
pub const MAX_OBJECT_BYTES: usize = 32 << 20;

pub(crate) fn check_size(bytes: usize) -> Result<(), DecodeError> {
    if bytes > MAX_OBJECT_BYTES {
        return Err(DecodeError::new(format!("an object is larger than {} MiB", MAX_OBJECT_BYTES >> 20)));
    }
    Ok(())
}

/// The metadata of a list.
#[derive(Clone, PartialEq, Deserialize, prost::Message)]
#[serde(default, rename_all = "camelCase")]
pub struct ListMeta {
    /// The version from which to watch.
    #[prost(string, tag = "2")]
    pub resource_version: String,
    /// Asks for the next page; empty on the last.
    #[prost(string, tag = "3")]
    #[serde(rename = "continue")]
    pub continue_token: String,
}

pub(crate) enum ListFramer {
    Json(json_list::Framer),
    Protobuf(protobuf_list::Framer),
}

impl ListFramer {
    pub fn new(format: Format) -> Self {
        match format {
            Format::Json => Self::Json(json_list::Framer::default()),
            Format::Protobuf => Self::Protobuf(protobuf_list::Framer::default()),
        }
    }

    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<Encoded>, DecodeError> {
        let (format, item) = match self {
            Self::Json(framer) => (Format::Json, framer.next(buffer)?),
            Self::Protobuf(framer) => (Format::Protobuf, framer.next(buffer)?),
        };
        Ok(item.map(|bytes| Encoded { format, bytes }))
    }

    /// Checks that the body, which ended with `rest` unread, was a whole list.
    pub fn finish(self, rest: &[u8]) -> Result<ListMeta, DecodeError> {
        let meta = match self {
            Self::Json(framer) => framer.finish()?,
            Self::Protobuf(framer) => framer.finish(),
        };
        meta.filter(|_| rest.is_empty()).ok_or_else(|| DecodeError::new("the reply is not a whole list"))
    }
}
