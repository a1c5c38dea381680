//! Watch events: one line each in JSON, length-prefixed in protobuf.

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::check_size;
use crate::{DecodeError, Encoded, Error, Format};

/// What a watch event says about its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventType {
    /// `ADDED` or `MODIFIED`, which a cache must treat alike.
    Present,
    /// `DELETED`; the object is its last state.
    Deleted,
    /// `BOOKMARK`; the object holds only metadata.
    Bookmark,
}

/// One event of a watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchEvent {
    /// What happened.
    pub event_type: EventType,
    /// To what.
    pub object: Encoded,
}

#[derive(Deserialize)]
struct JsonEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Message)]
struct ProtobufEvent {
    #[prost(bytes = "bytes", tag = "1")]
    r#type: Bytes,
    #[prost(message, required, tag = "2")]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "bytes", tag = "1")]
    raw: Bytes,
}

pub(crate) struct WatchFramer {
    format: Format,
    /// How much of the buffer is known to hold no newline.
    searched: usize,
}

impl WatchFramer {
    pub fn new(format: Format) -> Self {
        Self { format, searched: 0 }
    }

    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<WatchEvent>, Error> {
        match self.format {
            Format::Json => {
                let Some(line) = self.next_line(buffer)? else { return Ok(None) };
                let event: JsonEvent = serde_json::from_slice(&line).map_err(DecodeError::from)?;
                self.classify(event.r#type.as_bytes(), line.slice_ref(event.object.get().as_bytes()))
            }
            Format::Protobuf => {
                let Some(frame) = next_prefixed(buffer)? else { return Ok(None) };
                let event = ProtobufEvent::decode(frame).map_err(DecodeError::from)?;
                self.classify(&event.r#type, event.object.raw)
            }
        }
        .map(Some)
    }

    fn next_line(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, DecodeError> {
        while let Some(offset) = memchr::memchr(b'\n', &buffer[self.searched..]) {
            let line = buffer.split_to(std::mem::take(&mut self.searched) + offset + 1);
            check_size(line.len())?;
            if !line.trim_ascii().is_empty() {
                return Ok(Some(line.freeze()));
            }
        }
        self.searched = buffer.len();
        check_size(buffer.len()).map(|()| None)
    }

    fn classify(&self, event_type: &[u8], object: Bytes) -> Result<WatchEvent, Error> {
        let object = Encoded::unwrap(self.format, object)?;
        let event_type = match event_type {
            b"ADDED" | b"MODIFIED" => EventType::Present,
            b"DELETED" => EventType::Deleted,
            b"BOOKMARK" => EventType::Bookmark,
            b"ERROR" => return Err(Error::Api(object.decode()?)),
            _ => return Err(DecodeError::new("unknown type of watch event").into()),
        };
        Ok(WatchEvent { event_type, object })
    }
}

fn next_prefixed(buffer: &mut BytesMut) -> Result<Option<Bytes>, DecodeError> {
    let Some((prefix, rest)) = buffer.split_first_chunk::<4>() else { return Ok(None) };
    let length = u32::from_be_bytes(*prefix) as usize;
    check_size(length)?;
    if rest.len() < length {
        return Ok(None);
    }
    buffer.advance(4);
    Ok(Some(buffer.split_to(length).freeze()))
}
