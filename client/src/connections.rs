//! Spreads streams over HTTP/2 connections.
//!
//! The API server allows 100 streams on a connection. reqwest never opens a second one, and would queue every
//! later request behind the watches. So each connection gets a `reqwest::Client` of its own.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::{Config, Error, Path};

const STREAMS_PER_CONNECTION: usize = 80;
/// What the server may send ahead on one stream, and so what a slow reader costs in memory.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const PING_AFTER_SILENCE: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// A right to one stream, until dropped.
pub(crate) type Stream = Arc<Connection>;

pub(crate) struct Connection {
    pub http: reqwest::Client,
    dialled: OnceCell<()>,
}

pub(crate) struct Connections {
    config: Config,
    open: Mutex<Vec<Stream>>,
}

impl Connections {
    /// Builds the first client at once, so that unusable credentials fail here.
    pub fn new(config: &Config) -> Result<Self, Error> {
        let first = Connection { http: build(config)?, dialled: ().into() };
        Ok(Self { open: Mutex::new(vec![Arc::new(first)]), config: config.clone() })
    }

    pub async fn stream(&self) -> Result<Stream, Error> {
        let stream = self.with_room()?;
        // A further connection is only needed in a burst. Until the server is known to speak HTTP/2, each request
        // of that burst would do a TLS handshake of its own, so one harmless request goes ahead.
        let dial = async || {
            if let Ok(url) = Path::root("version").under(&self.config.server) {
                drop(stream.http.get(url).timeout(CONNECT_TIMEOUT).send().await);
            }
        };
        stream.dialled.get_or_init(dial).await;
        Ok(stream)
    }

    fn with_room(&self) -> Result<Stream, Error> {
        let mut open = self.open.lock();
        // The list's own reference counts as one.
        if let Some(connection) = open.iter().find(|open| Arc::strong_count(open) <= STREAMS_PER_CONNECTION) {
            return Ok(connection.clone());
        }
        let connection = Arc::new(Connection { http: build(&self.config)?, dialled: OnceCell::new() });
        open.push(connection.clone());
        Ok(connection)
    }
}

fn build(config: &Config) -> Result<reqwest::Client, Error> {
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(None)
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
