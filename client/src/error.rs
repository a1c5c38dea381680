//! Failures, classified by what a caller can do about them.

use std::error::Error as StdError;

use crate::Status;

/// Why a request failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server answered with a failure.
    #[error("{}", .0.message)]
    Api(Status),
    /// No connection could be made, so nothing was sent.
    #[error("cannot connect to the API server: {0}")]
    Unreachable(String),
    /// The server's certificate failed verification, so nothing was sent.
    #[error(
        "the API server's certificate is not trusted (check the kubeconfig's certificate authority): {0}"
    )]
    Untrusted(String),
    /// The exchange broke off or timed out. A write may still have gone through.
    #[error("lost contact with the API server: {0}")]
    Interrupted(String),
    /// The reply made no sense. A write may still have gone through.
    #[error("unreadable reply: {0}")]
    Decode(#[from] DecodeError),
    /// No credentials could be obtained, so nothing was sent.
    #[error("no credentials: {0}")]
    Credentials(String),
    /// The request could not be built.
    #[error("invalid request: {0}")]
    InvalidRequest(String),
    /// The client was told to stop, or its fence shut, before the request was sent.
    #[error("shutting down")]
    Stopped,
}

impl Error {
    /// The server's answer, if it gave one.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Api(status) => Some(status),
            _ => None,
        }
    }

    /// The HTTP status code, if the server answered.
    pub fn code(&self) -> Option<i32> {
        self.status().map(|status| status.code)
    }

    /// The object does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The server has looked for the object `name` and has none. A bare 404 may only mean that it does not
    /// serve the path.
    pub fn proves_absent(&self, name: &str) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        self.is_not_found() && details.is_some_and(|details| details.name == name)
    }

    /// The name is taken.
    pub fn is_already_exists(&self) -> bool {
        self.status().is_some_and(|status| status.reason == "AlreadyExists")
    }

    /// A resource version or UID precondition failed.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409) && !self.is_already_exists()
    }

    /// A UID precondition failed. Only the text tells this from a conflict that a webhook reports.
    pub fn is_other_uid(&self) -> bool {
        self.is_conflict()
            && ["UID in the precondition", "UID in precondition"]
                .iter()
                .any(|text| self.to_string().contains(text))
    }

    /// The object failed validation.
    pub fn is_invalid(&self) -> bool {
        self.code() == Some(422)
    }

    /// The server is shedding load.
    pub fn is_throttled(&self) -> bool {
        self.code() == Some(429)
    }

    /// The server cannot serve from the resource version asked for: it is too old, or too new.
    pub fn is_unusable_version(&self) -> bool {
        self.code() == Some(410) || self.has_cause("ResourceVersionTooLarge")
    }

    /// Whether the server named this cause.
    pub fn has_cause(&self, reason: &str) -> bool {
        self.status().is_some_and(|status| status.has_cause(reason))
    }

    /// Whether a create was refused because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        self.has_cause("NamespaceTerminating")
    }

    /// Whether a write that ended this way may have been applied, or may yet be.
    pub fn outcome_is_unknown(&self) -> bool {
        match self {
            Self::Api(status) => status.code >= 500 || status.code == 408,
            Self::Interrupted(_) | Self::Decode(_) => true,
            Self::Unreachable(_)
            | Self::Untrusted(_)
            | Self::Credentials(_)
            | Self::InvalidRequest(_)
            | Self::Stopped => false,
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let cause = root_cause(&error);
        let text = cause.to_string();
        if let Some(rustls::Error::InvalidCertificate(_)) = cause.downcast_ref() {
            Self::Untrusted(text)
        } else if error.is_connect() {
            Self::Unreachable(text)
        } else if error.is_builder() {
            Self::InvalidRequest(text)
        } else {
            Self::Interrupted(text)
        }
    }
}

fn root_cause<'a>(error: &'a (dyn StdError + 'static)) -> &'a (dyn StdError + 'static) {
    // An I/O error hides what it wraps from `source`.
    match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(wrapped) => root_cause(wrapped),
        None => error.source().map_or(error, root_cause),
    }
}

/// Bytes that do not hold what they should. The text never quotes them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    /// An error with this explanation.
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        // serde's own text for a mismatch quotes the value, which could be secret.
        match error.classify() {
            serde_json::error::Category::Data => {
                Self(format!("a JSON field is missing or has the wrong type at byte {}", error.column()))
            }
            _ => Self(format!("invalid JSON: {error}")),
        }
    }
}

impl From<prost::DecodeError> for DecodeError {
    fn from(error: prost::DecodeError) -> Self {
        Self(error.to_string())
    }
}
