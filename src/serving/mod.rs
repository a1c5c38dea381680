//! The HTTPS port: health, metrics and debugging, for callers that the cluster allows.

mod authentication;
mod authorization;
mod configuration;
mod endpoints;
mod identity;
mod metrics;
mod reviews;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use authentication::Authenticator;
use authorization::Authorizer;
pub use endpoints::Status;
use endpoints::{Reply, text};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::Ipv6V6Only;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::flags::ServingFlags;

/// Beyond this the oldest is closed, so that idle callers cannot lock out the kubelet's probe.
const MOST_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: u32 = 32 << 10;
const DEFAULT_STREAMS: u32 = 100;
/// For a handshake, and for answering a request.
const STEP_LIMIT: Duration = Duration::from_secs(10);
const CONNECTION_LIFETIME: Duration = Duration::from_secs(300);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

struct Server {
    tls: TlsAcceptor,
    http: auto::Builder<TokioExecutor>,
    authenticator: Authenticator,
    authorizer: Authorizer,
    status: Arc<Status>,
}

/// Starts serving on the current runtime, unless the port is 0.
pub fn start(flags: &ServingFlags, status: Arc<Status>) -> Result<()> {
    if flags.secure_port == 0 {
        return Ok(());
    }
    let mut http = auto::Builder::new(TokioExecutor::new());
    let streams = Some(flags.http2_max_streams_per_connection)
        .filter(|&streams| streams > 0)
        .unwrap_or(DEFAULT_STREAMS);
    http.http1().max_buf_size(MAX_HEADER_BYTES as usize);
    http.http2().max_header_list_size(MAX_HEADER_BYTES).max_concurrent_streams(streams);
    let http = if flags.disable_http2_serving { http.http1_only() } else { http };
    let (authenticator, authorizer) = (Authenticator::new(flags)?, Authorizer::new(flags)?);
    let server = Server { tls: identity::acceptor(flags)?, http, authenticator, authorizer, status };

    let address = SocketAddr::new(flags.bind_address, flags.secure_port);
    let listener =
        listen(address, flags.permit_port_sharing).with_context(|| format!("cannot listen on {address}"))?;
    tokio::spawn(Arc::new(server).accept(listener));
    Ok(())
}

fn listen(address: SocketAddr, shared: bool) -> std::io::Result<TcpListener> {
    // As in Go, an unspecified address of either family means both, if the host has both.
    let (socket, address) = match (TcpSocket::new_v6(), address.ip()) {
        (Ok(socket), ip) if ip.is_unspecified() => {
            setsockopt(&socket, Ipv6V6Only, &false)?;
            (socket, SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), address.port()))
        }
        (socket, IpAddr::V6(_)) => (socket?, address),
        (_, IpAddr::V4(_)) => (TcpSocket::new_v4()?, address),
    };
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(shared)?;
    socket.bind(address)?;
    socket.listen(MOST_CONNECTIONS as u32)
}

impl Server {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            connections.retain(|connection| !connection.is_finished());
            if connections.len() >= MOST_CONNECTIONS {
                connections.pop_front().iter().for_each(JoinHandle::abort);
            }
            connections.push_back(tokio::spawn(self.clone().converse(socket)));
        }
    }

    async fn converse(self: Arc<Self>, socket: TcpStream) {
        let Ok(Ok(stream)) = timeout(STEP_LIMIT, self.tls.accept(socket)).await else { return };
        let chain: Arc<[_]> = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
        let service =
            service_fn(|request| {
                let (server, chain) = (self.clone(), chain.clone());
                async move {
                    let reply = timeout(STEP_LIMIT, server.answer(request, &chain)).await;
                    Ok::<_, Infallible>(reply.unwrap_or_else(|_| {
                        text(StatusCode::GATEWAY_TIMEOUT, "the API server did not answer")
                    }))
                }
            });
        let mut connection = std::pin::pin!(self.http.serve_connection(TokioIo::new(stream), service));
        if timeout(CONNECTION_LIFETIME, connection.as_mut()).await.is_err() {
            connection.as_mut().graceful_shutdown();
            drop(timeout(STEP_LIMIT, connection).await);
        }
    }

    /// No endpoint reads a body.
    async fn answer(&self, request: Request<Incoming>, chain: &[CertificateDer<'static>]) -> Reply {
        let (head, _) = request.into_parts();
        let Some(user) = self.authenticator.identify(chain, &head.headers).await else {
            return text(StatusCode::UNAUTHORIZED, "Unauthorized");
        };
        match self.authorizer.allows(&user, head.method.as_str(), head.uri.path()).await {
            Ok(true) => self.status.answer(&head.uri),
            Ok(false) => text(
                StatusCode::FORBIDDEN,
                format!("forbidden: user {:?} cannot call this path", user.username),
            ),
            Err(error) => {
                tracing::warn!(error = error.to_string(), "cannot authorize a caller");
                text(StatusCode::INTERNAL_SERVER_ERROR, "cannot authorize the request")
            }
        }
    }
}
