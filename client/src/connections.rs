//! Spreads streams over HTTP/2 connections.
//!
//! The API server allows 100 streams on a connection. reqwest never opens a second one, and would queue every
//! later request behind the watches. So each connection gets a `reqwest::Client` of its own.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::{Config, Error};

const STREAMS_PER_CONNECTION: usize = 80;
/// What the server may send ahead on one stream, and so what a slow reader costs in memory.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const PING_AFTER_SILENCE: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// A right to one stream, until dropped.
pub(crate) type Stream = Arc<reqwest::Client>;

pub(crate) struct Connections {
    config: Config,
    open: Mutex<Vec<Stream>>,
}

impl Connections {
    /// Builds the first client at once, so that unusable credentials fail here.
    pub fn new(config: &Config) -> Result<Self, Error> {
        Ok(Self { open: Mutex::new(vec![Arc::new(build(config)?)]), config: config.clone() })
    }

    pub fn stream(&self) -> Result<Stream, Error> {
        let mut open = self.open.lock();
        // The list's own reference counts as one.
        if let Some(client) = open.iter().find(|client| Arc::strong_count(client) <= STREAMS_PER_CONNECTION) {
            return Ok(client.clone());
        }
        let client = Arc::new(build(&self.config)?);
        open.push(client.clone());
        Ok(client)
    }
}

fn build(config: &Config) -> Result<reqwest::Client, Error> {
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_keepalive(PING_AFTER_SILENCE)
        .http2_keep_alive_interval(PING_AFTER_SILENCE)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that one stalled reader holds up no other.
        .http2_initial_connection_window_size(STREAM_WINDOW * STREAMS_PER_CONNECTION as u32)
        .tls_danger_accept_invalid_certs(config.skip_verification);
    if let Some(roots) = &config.roots {
        builder = builder.tls_certs_only(roots.clone());
    }
    if let Some(identity) = &config.identity {
        builder = builder.identity(identity.clone());
    }
    // As in Go, HTTPS_PROXY does not apply to this host.
    if matches!(config.server.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        builder = builder.no_proxy();
    }
    Ok(builder.build()?)
}
