//! A Kubernetes API client: credentials, discovery, REST calls, streamed lists and watches, pacing, Events and election.
//!
//! The client moves bytes and leaves objects undecoded ([`Encoded`]), so that each caller keeps only what it
//! needs. I/O runs on a tokio runtime; threads outside it use [`Client::call`] and [`Client::call_all`].

mod catalog;
mod client;
mod config;
mod connections;
mod credentials;
pub mod election;
mod encoding;
mod error;
pub mod events;
mod exchange;
mod fence;
mod framing;
pub mod metrics;
mod moderation;
mod pacing;
mod pages;
mod request;
mod request_metrics;
mod resource;
mod status;
mod streams;
pub mod tls;

pub use catalog::{ApiResource, Catalog};
pub use client::Client;
pub use config::{Config, ConfigError};
pub use encoding::{Encoded, Format, go_json};
pub use error::{DecodeError, Error};
pub use fence::Fence;
pub use framing::{EventType, ListMeta, MAX_OBJECT_BYTES, WatchEvent};
pub use pacing::Pacing;
pub use pages::{PAGE_SIZE, Pages};
pub use request::{Accept, Patch, Request};
pub use resource::{Path, Resource};
pub use status::{Status, StatusCause, StatusDetails};
pub use streams::{ListStream, WatchStream};
/// Tells tasks and threads to stop.
pub use tokio_util::sync::CancellationToken as Stop;
