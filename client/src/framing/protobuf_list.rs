//! Takes the items out of a protobuf list: the magic bytes, then `Unknown { 2: List { 1: metadata, 2: item* } }`.

use bytes::{Buf, Bytes, BytesMut};
use prost::Message;

use super::{ListMeta, check_size};
use crate::DecodeError;
use crate::encoding::PROTOBUF_MAGIC;

const ENVELOPE_CONTENT: u64 = 2;
const LIST_METADATA: u64 = 1;
const LIST_ITEM: u64 = 2;
const LENGTH_DELIMITED: u64 = 2;
const MAX_VARINT_BYTES: usize = 10;

#[derive(Default)]
pub(crate) struct Framer {
    seen_magic: bool,
    /// Bytes of the list still to come; zero while reading the envelope.
    list_left: u64,
    meta: Option<ListMeta>,
}

/// What precedes a length-delimited field, the only sort that envelopes and lists have.
struct Header {
    field: u64,
    size: usize,
    content_length: u64,
}

impl Framer {
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, DecodeError> {
        if !self.seen_magic {
            match buffer.get(..PROTOBUF_MAGIC.len()) {
                None => return Ok(None),
                Some(PROTOBUF_MAGIC) => buffer.advance(PROTOBUF_MAGIC.len()),
                Some(_) => return Err(malformed()),
            }
            self.seen_magic = true;
        }
        while let Some(header) = Header::peek(buffer)? {
            let in_list = self.list_left > 0;
            if !in_list && header.field == ENVELOPE_CONTENT {
                buffer.advance(header.size);
                self.list_left = header.content_length;
                continue;
            }
            let length = usize::try_from(header.content_length).unwrap_or(usize::MAX);
            check_size(length)?;
            if buffer.len() < header.size + length {
                break;
            }
            buffer.advance(header.size);
            let content = buffer.split_to(length).freeze();
            if in_list {
                self.list_left =
                    self.list_left.checked_sub((header.size + length) as u64).ok_or_else(malformed)?;
                match header.field {
                    LIST_METADATA => self.meta = Some(ListMeta::decode(content)?),
                    LIST_ITEM => return Ok(Some(content)),
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    pub fn finish(self) -> Option<ListMeta> {
        self.meta.filter(|_| self.list_left == 0)
    }
}

impl Header {
    fn peek(buffer: &[u8]) -> Result<Option<Self>, DecodeError> {
        let mut rest = buffer;
        let Some(key) = take_varint(&mut rest)? else { return Ok(None) };
        if key & 7 != LENGTH_DELIMITED {
            return Err(malformed());
        }
        let Some(content_length) = take_varint(&mut rest)? else { return Ok(None) };
        Ok(Some(Self { field: key >> 3, size: buffer.len() - rest.len(), content_length }))
    }
}

fn take_varint(bytes: &mut &[u8]) -> Result<Option<u64>, DecodeError> {
    if bytes.len() < MAX_VARINT_BYTES && bytes.iter().all(|byte| byte & 0x80 != 0) {
        return Ok(None);
    }
    Ok(Some(prost::encoding::decode_varint(bytes)?))
}

fn malformed() -> DecodeError {
    DecodeError::new("not a protobuf list")
}
