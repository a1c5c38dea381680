//! The server's account of a failure.

use serde::Deserialize;

use crate::{Encoded, Format};

/// A `metav1.Status`, from either wire format.
#[derive(Clone, PartialEq, Deserialize, prost::Message)]
#[serde(default)]
pub struct Status {
    /// Text for people; it ends up in Events and conditions.
    #[prost(string, tag = "3")]
    pub message: String,
    /// A word for programs, such as `NotFound`.
    #[prost(string, tag = "4")]
    pub reason: String,
    /// Further causes.
    #[prost(message, optional, tag = "5")]
    pub details: Option<StatusDetails>,
    /// The HTTP status code.
    #[prost(int32, tag = "6")]
    pub code: i32,
}

/// The details of a [`Status`].
#[derive(Clone, PartialEq, Deserialize, prost::Message)]
#[serde(default)]
pub struct StatusDetails {
    /// The object that the failure is about.
    #[prost(string, tag = "1")]
    pub name: String,
    /// What went wrong, item by item.
    #[prost(message, repeated, tag = "4")]
    pub causes: Vec<StatusCause>,
}

/// One cause of a [`Status`].
#[derive(Clone, PartialEq, Deserialize, prost::Message)]
#[serde(default)]
pub struct StatusCause {
    /// For example `NamespaceTerminating`.
    #[prost(string, tag = "1")]
    pub reason: String,
}

impl Status {
    /// Reads a failed reply. A proxy's page is not quoted, since it may echo the request's credentials.
    pub(crate) fn from_reply(code: reqwest::StatusCode, format: Format, body: bytes::Bytes) -> Self {
        let parsed = Encoded::unwrap(format, body).and_then(|body| body.decode::<Self>());
        let mut status = parsed.unwrap_or_default();
        status.code = code.as_u16().into();
        if status.message.is_empty() {
            status.message = format!("the server answered {code}");
        }
        status
    }

    /// Whether one of the causes has this reason.
    pub fn has_cause(&self, reason: &str) -> bool {
        self.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == reason)
    }
}
