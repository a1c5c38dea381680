//! A Kubernetes API client: kubeconfig, REST calls, streamed lists and watches, pacing and Events.
//!
//! The client moves bytes and leaves objects undecoded ([`Encoded`]), so that each caller keeps only what it
//! needs. I/O runs on a tokio runtime; threads outside it use [`Client::call`] and [`Client::call_all`].

mod client;
mod connections;
mod encoding;
mod error;
pub mod events;
mod framing;
mod kubeconfig;
mod moderation;
mod pacing;
mod request;
mod resource;
mod status;
mod streams;

pub use client::Client;
pub use encoding::{Encoded, Format};
pub use error::{DecodeError, Error};
pub use framing::{EventType, ListMeta, MAX_OBJECT_BYTES, WatchEvent};
pub use kubeconfig::{Config, ConfigError};
pub use pacing::Pacing;
pub use request::{Accept, Patch, Request};
pub use resource::{Path, Resource};
pub use status::{Status, StatusCause, StatusDetails};
pub use streams::{ListStream, WatchStream};
/// Tells tasks and threads to stop.
pub use tokio_util::sync::CancellationToken as Stop;
