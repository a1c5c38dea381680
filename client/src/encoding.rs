//! The two wire formats.

use bytes::Bytes;
use prost::Message;
use serde::Deserialize;

use crate::DecodeError;

/// Starts every Kubernetes protobuf envelope.
pub(crate) const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

/// How the server encoded a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `application/json`
    Json,
    /// `application/vnd.kubernetes.protobuf`
    Protobuf,
}

/// One object as the server sent it, without any envelope.
///
/// The bytes may share a large receive buffer: copy what you keep.
#[derive(Clone, PartialEq, Eq)]
pub struct Encoded {
    /// The format of `bytes`.
    pub format: Format,
    /// A JSON object or a protobuf message.
    pub bytes: Bytes,
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

impl Encoded {
    /// Takes an object out of a reply body or a watch event.
    pub(crate) fn unwrap(format: Format, body: Bytes) -> Result<Self, DecodeError> {
        let bytes = match format {
            Format::Json => body,
            Format::Protobuf if body.starts_with(PROTOBUF_MAGIC) => {
                Envelope::decode(body.slice(PROTOBUF_MAGIC.len()..))?.raw
            }
            Format::Protobuf => return Err(DecodeError::new("not a Kubernetes protobuf envelope")),
        };
        Ok(Self { format, bytes })
    }

    /// Parses a JSON object.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, DecodeError> {
        match self.format {
            Format::Json => Ok(serde_json::from_slice(&self.bytes)?),
            Format::Protobuf => Err(DecodeError::new("expected JSON, got protobuf")),
        }
    }

    /// Parses a protobuf object.
    pub fn protobuf<T: Message + Default>(&self) -> Result<T, DecodeError> {
        match self.format {
            Format::Protobuf => Ok(T::decode(self.bytes.clone())?),
            Format::Json => Err(DecodeError::new("expected protobuf, got JSON")),
        }
    }

    /// Parses an object into a type that declares both formats.
    pub fn decode<'a, T: Deserialize<'a> + Message + Default>(&'a self) -> Result<T, DecodeError> {
        match self.format {
            Format::Json => self.json(),
            Format::Protobuf => self.protobuf(),
        }
    }
}

impl From<&serde_json::Value> for Encoded {
    fn from(value: &serde_json::Value) -> Self {
        Self { format: Format::Json, bytes: value.to_string().into() }
    }
}

/// The bytes that Go writes for `value`: compact, with sorted keys, and with what HTML and JavaScript trip over escaped.
///
/// The server stores some fields as they were sent, and upstream compares those byte by byte.
pub fn go_json(value: &serde_json::Value) -> String {
    const ESCAPES: [(char, &str); 5] = [
        ('<', r"\u003c"),
        ('>', r"\u003e"),
        ('&', r"\u0026"),
        ('\u{2028}', r"\u2028"),
        ('\u{2029}', r"\u2029"),
    ];
    // `Value` always serializes; `to_string` is several times faster than `Display`.
    let text = serde_json::to_string(value).unwrap_or_default();
    ESCAPES
        .into_iter()
        .fold(text, |text, (raw, escaped)| if text.contains(raw) { text.replace(raw, escaped) } else { text })
}

/// Shows no content, which could be a Secret's.
impl std::fmt::Debug for Encoded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes of {:?}", self.bytes.len(), self.format)
    }
}
