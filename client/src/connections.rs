//! Spreads streams over HTTP/2 connections.
//!
//! The API server allows 100 streams on a connection. reqwest never opens a second one, and would queue every
//! later request behind the watches. So each connection gets a `reqwest::Client` of its own.

use std::sync::Arc;
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use reqwest::Url;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::AUTHORIZATION;
use rustls::sign::CertifiedKey;
use tokio::sync::OnceCell;

use crate::config::Endpoint;
use crate::credentials::{Credential, same_certificate};
use crate::{Error, Path, tls};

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
    /// The URL that paths go under.
    pub base: Url,
    certificate: Option<Arc<CertifiedKey>>,
    dialled: OnceCell<()>,
}

pub(crate) struct Connections {
    endpoint: Endpoint,
    open: Mutex<Vec<Stream>>,
}

impl Connections {
    pub fn new(endpoint: &Endpoint) -> Self {
        Self { endpoint: endpoint.clone(), open: Mutex::default() }
    }

    pub async fn stream(&self, credential: &Credential) -> Result<Stream, Error> {
        let stream = self.with_room(&credential.certificate)?;
        // A further connection is only needed in a burst. Until the server is known to speak HTTP/2, each request
        // of that burst would do a TLS handshake of its own, so one harmless request goes ahead. It must not be
        // anonymous, or the server closes the connection after it.
        let dial = async || {
            if let Ok(url) = Path::root("version").under(&stream.base) {
                let headers = credential.authorization.clone().map(|value| (AUTHORIZATION, value));
                drop(
                    stream
                        .http
                        .get(url)
                        .headers(headers.into_iter().collect())
                        .timeout(CONNECT_TIMEOUT)
                        .send()
                        .await,
                );
            }
        };
        stream.dialled.get_or_init(dial).await;
        Ok(stream)
    }

    fn with_room(&self, certificate: &Option<Arc<CertifiedKey>>) -> Result<Stream, Error> {
        let mut open = self.open.lock();
        // Connections of a replaced certificate close when their last stream ends.
        open.retain(|open| same_certificate(&open.certificate, certificate));
        // The list's own reference counts as one.
        if let Some(connection) = open.iter().find(|open| Arc::strong_count(open) <= STREAMS_PER_CONNECTION) {
            return Ok(connection.clone());
        }
        let (http, base) = build(&self.endpoint, certificate.clone())?;
        let dialled = OnceCell::new_with(open.is_empty().then_some(()));
        let connection = Arc::new(Connection { http, base, certificate: certificate.clone(), dialled });
        open.push(connection.clone());
        Ok(connection)
    }
}

pub(crate) fn build(
    endpoint: &Endpoint,
    certificate: Option<Arc<CertifiedKey>>,
) -> Result<(reqwest::Client, Url), Error> {
    let mut builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls::client_config(endpoint, certificate).map_err(Error::InvalidRequest)?)
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(None)
        .tcp_keepalive(PING_AFTER_SILENCE)
        .http2_keep_alive_interval(PING_AFTER_SILENCE)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that one stalled reader holds up no other.
        .http2_initial_connection_window_size(STREAM_WINDOW * STREAMS_PER_CONNECTION as u32);

    let mut base = endpoint.server.clone();
    let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    if let Some(proxy) =
        endpoint.proxy.as_ref().map(Url::to_string).or_else(|| proxy_from_environment(&base, &host))
    {
        builder = builder.proxy(reqwest::Proxy::all(proxy)?);
    } else {
        builder = builder.no_proxy();
        // reqwest asks for the URL's host in the handshake, so the name goes there and resolves to the real host.
        if let Some(name) =
            endpoint.server_name.as_deref().filter(|name| name.parse::<std::net::IpAddr>().is_err())
        {
            base.set_host(Some(name))
                .map_err(|error| Error::InvalidRequest(format!("tls-server-name: {error}")))?;
            builder = builder.dns_resolver(Alias(host));
        }
    }
    Ok((builder.build()?, base))
}

/// As in Go, ALL_PROXY means nothing, and this machine is never reached through a proxy.
fn proxy_from_environment(server: &Url, host: &str) -> Option<String> {
    let variable = |name: &str| {
        [name.to_uppercase(), name.to_lowercase()]
            .iter()
            .flat_map(std::env::var)
            .find(|value| !value.is_empty())
    };
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    let proxy = variable(&format!("{}_proxy", server.scheme())).filter(|_| !is_local)?;
    let matcher = Matcher::builder().all(&proxy).no(variable("no_proxy").unwrap_or_default()).build_lossy();
    matcher.intercept(&server.as_str().parse().ok()?).map(|_| proxy)
}

/// Resolves every name to the addresses of one host.
struct Alias(String);

impl Resolve for Alias {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}
