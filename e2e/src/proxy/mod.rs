//! An HTTPS proxy between a manager and the API server, which records requests and injects faults.

mod relay;
mod rules;
mod watches;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
pub use rules::{Action, Gate, Seen};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
pub use watches::Watches;

use crate::{ControlPlane, User, runtime};

/// The HTTP version that the proxy offers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// HTTP/2, with the API server's limit of 100 streams.
    Http2,
    /// HTTP/1.1 only.
    Http1,
}

/// A running proxy, stopped when dropped.
pub struct Proxy {
    state: Arc<State>,
    url: String,
    kubeconfig: PathBuf,
    task: JoinHandle<()>,
}

type Rule = Box<dyn FnMut(&Seen) -> Action + Send>;
type Edit = Arc<dyn Fn(&mut Vec<u8>) + Send + Sync>;

struct State {
    server: String,
    namespace: String,
    http: reqwest::Client,
    seen: Mutex<Vec<Seen>>,
    rule: Mutex<Rule>,
    edit: Mutex<Option<Edit>>,
    watches: watches::Controls,
    /// Changes when the open connections are to fall silent.
    blackout: watch::Sender<()>,
}

impl Proxy {
    /// Starts a proxy that narrows cluster-wide lists and watches to `namespace`, unless that is empty. Managers
    /// behind such proxies can share a control plane.
    pub fn start(plane: &ControlPlane, namespace: &str, protocol: Protocol) -> Self {
        let authority =
            reqwest::Certificate::from_pem(plane.authority.certificate().as_bytes()).expect("invalid CA");
        // A connection for each request, so that a held watch holds up nothing else.
        let http = reqwest::Client::builder().tls_certs_only([authority]).http1_only().no_proxy().build();
        let state = Arc::new(State {
            server: plane.url(),
            namespace: namespace.to_owned(),
            http: http.expect("cannot build a client"),
            seen: Mutex::default(),
            rule: Mutex::new(Box::new(|_| Action::Forward)),
            edit: Mutex::default(),
            watches: watches::Controls::default(),
            blackout: watch::Sender::new(()),
        });
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).expect("cannot listen");
        let url = format!("https://{}", listener.local_addr().expect("no address"));
        let kubeconfig = plane.save_kubeconfig(&plane.kubeconfig_for(User::ManagerToken, &url));
        let task = runtime().spawn(serve(listener, acceptor(plane, protocol), state.clone()));
        Self { state, url, kubeconfig, task }
    }

    /// The proxy's address.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The port in that address.
    pub fn port(&self) -> u16 {
        self.url.rsplit(':').next().and_then(|port| port.parse().ok()).expect("no port")
    }

    /// A kubeconfig that leads the manager through this proxy.
    pub fn kubeconfig(&self) -> &std::path::Path {
        &self.kubeconfig
    }

    /// The requests so far that `filter` passes, in order of arrival.
    pub fn seen(&self, filter: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.state.seen.lock().iter().filter(|seen| filter(seen)).cloned().collect()
    }

    /// Whether `filter` passes any request so far.
    pub fn any(&self, filter: impl Fn(&Seen) -> bool) -> bool {
        self.state.seen.lock().iter().any(filter)
    }

    /// Lets `rule` decide about every request from now on.
    pub fn intercept(&self, rule: impl FnMut(&Seen) -> Action + Send + 'static) {
        *self.state.rule.lock() = Box::new(rule);
    }

    /// Forwards every request from now on.
    pub fn stop_intercepting(&self) {
        self.intercept(|_| Action::Forward);
    }

    /// Replaces `from` with `to` in every reply and watch event. In protobuf they must be of equal length.
    pub fn rewrite(&self, from: &'static [u8], to: &'static [u8]) {
        *self.state.edit.lock() = Some(Arc::new(move |bytes| {
            let found: Vec<_> = (0..bytes.len()).rev().filter(|&at| bytes[at..].starts_with(from)).collect();
            for at in found {
                bytes.splice(at..at + from.len(), to.iter().copied());
            }
        }));
    }

    /// Passes replies on unchanged from now on.
    pub fn stop_rewriting(&self) {
        *self.state.edit.lock() = None;
    }

    /// The watches on one resource, such as `pods`.
    pub fn watches(&self, plural: &str) -> Watches {
        self.state.watches.of(plural)
    }

    /// Cuts the watches on `plural` and answers 410 to resuming them, until the manager asks for a snapshot.
    pub fn expire_watches(&self, plural: &'static str) {
        let mut expired = true;
        self.intercept(move |seen| {
            expired &= !seen.is_snapshot(plural);
            match expired && seen.is_watch() && seen.is("GET", plural) {
                true => Action::refuse(410, "Expired", "too old resource version"),
                false => Action::Forward,
            }
        });
        self.watches(plural).cut();
    }

    /// Stops reading from and writing to the open connections without closing them. New ones work.
    pub fn black_out(&self) {
        self.state.blackout.send_replace(());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn acceptor(plane: &ControlPlane, protocol: Protocol) -> TlsAcceptor {
    let issued = plane.authority.server();
    let certificate =
        CertificateDer::from_pem_slice(issued.certificate.as_bytes()).expect("invalid certificate");
    let key = PrivateKeyDer::from_pem_slice(issued.key.as_bytes()).expect("invalid key");
    let builder =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder =
        builder.with_safe_default_protocol_versions().expect("no TLS version").with_no_client_auth();
    let mut config = builder.with_single_cert(vec![certificate], key).expect("unusable certificate");
    config.alpn_protocols = vec![if protocol == Protocol::Http2 { "h2" } else { "http/1.1" }.into()];
    Arc::new(config).into()
}

async fn serve(listener: TcpListener, acceptor: TlsAcceptor, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let (acceptor, state) = (acceptor.clone(), state.clone());
        connections.spawn(async move {
            let _ = socket.set_nodelay(true);
            let mut blackout = state.blackout.subscribe();
            let Ok(stream) = acceptor.accept(socket).await else { return };
            let mut server = auto::Builder::new(TokioExecutor::new());
            server.http2().max_concurrent_streams(100);
            let service = service_fn(|request| relay::handle(state.clone(), request, Instant::now()));
            let mut connection = std::pin::pin!(server.serve_connection(TokioIo::new(stream), service));
            tokio::select! {
                _ = &mut connection => {}
                _ = blackout.changed() => std::future::pending().await,
            }
        });
    }
}
