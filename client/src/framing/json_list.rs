//! Takes the elements of `items` out of a JSON list by counting brackets.
//!
//! All other bytes are kept and parsed at the end, with a `0` in place of the items. That checks the list's
//! syntax and finds its metadata, which custom resources put after the items.

use bytes::{Buf, Bytes, BytesMut};
use serde::Deserialize;

use super::{ListMeta, check_size};
use crate::DecodeError;

/// The depth inside the top-level object and its array.
const ITEMS_DEPTH: usize = 2;

#[derive(Default)]
pub(crate) struct Framer {
    outline: Vec<u8>,
    /// How much of the buffer belongs to the item being read.
    item_length: usize,
    depth: usize,
    in_items: bool,
    in_string: bool,
    escaped: bool,
}

#[derive(Deserialize)]
struct Outline {
    metadata: ListMeta,
    /// Required, though it may be null: a Status has metadata too, and must not pass for an empty list.
    #[serde(rename = "items", deserialize_with = "Option::deserialize")]
    _items: Option<Vec<u8>>,
}

impl Framer {
    pub fn next(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, DecodeError> {
        while let Some(&byte) = buffer.get(self.item_length) {
            let was_in_item = self.in_item();
            let is_blank = !self.in_string && byte.is_ascii_whitespace();
            self.step(byte)?;
            if !was_in_item && !self.in_item() {
                if !is_blank {
                    self.outline.push(byte);
                }
                buffer.advance(1);
                continue;
            }
            self.item_length += 1;
            if !self.in_item() {
                check_size(self.item_length)?;
                self.note_item();
                return Ok(Some(buffer.split_to(std::mem::take(&mut self.item_length)).freeze()));
            }
        }
        check_size(self.item_length.max(self.outline.len())).map(|()| None)
    }

    pub fn finish(self) -> Result<Option<ListMeta>, DecodeError> {
        if self.depth > 0 {
            return Ok(None);
        }
        Ok(Some(serde_json::from_slice::<Outline>(&self.outline)?.metadata))
    }

    fn in_item(&self) -> bool {
        self.in_items && self.depth > ITEMS_DEPTH
    }

    /// Keeps the outline short however many items there are.
    fn note_item(&mut self) {
        if self.outline.ends_with(b"0,") {
            self.outline.pop();
        } else {
            self.outline.push(b'0');
        }
    }

    fn step(&mut self, byte: u8) -> Result<(), DecodeError> {
        if self.in_string {
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
            return Ok(());
        }
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => {
                self.depth += 1;
                if self.depth == ITEMS_DEPTH {
                    self.in_items = byte == b'[' && self.outline.ends_with(br#""items":"#);
                }
            }
            b'}' | b']' => {
                self.depth = self.depth.checked_sub(1).ok_or_else(|| DecodeError::new("unbalanced JSON"))?;
            }
            _ => {}
        }
        Ok(())
    }
}
