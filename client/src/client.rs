//! The handle through which requests are made.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use reqwest::header::{HeaderMap, HeaderValue};
use tokio::runtime::Handle;

use crate::connections::{self, Connections};
use crate::credentials::{Authenticator, ServiceAccount, Source};
use crate::exchange::{Opened, Shape, format_of, read_body};
use crate::moderation::Moderation;
use crate::pacing::Pacer;
use crate::streams::Body;
use crate::{Config, Encoded, Error, Fence, ListStream, Pacing, Request, Stop, WatchStream, request_metrics};

/// A handle on one API server. Clones share connections, credentials, user agent and request budget.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    pub(crate) identity: Arc<Identity>,
    pub(crate) user_agent: HeaderValue,
    pub(crate) pacer: Arc<Pacer>,
    pub(crate) stop: Stop,
    pub(crate) fence: Option<Fence>,
    pub(crate) reply_limit: Option<Duration>,
}

struct Shared {
    host: String,
    runtime: Handle,
    moderation: Moderation,
    /// For all service accounts. Our own client certificate would outrank their tokens.
    without_certificate: Arc<Pools>,
}

pub(crate) struct Identity {
    pub authenticator: Authenticator,
    pub impersonation: HeaderMap,
    pub pools: Arc<Pools>,
}

pub(crate) struct Pools {
    /// Apart from `bulk`, so that a write does not queue behind a snapshot's bytes.
    pub calls: Connections,
    pub bulk: Connections,
}

impl Client {
    /// A client whose I/O runs on `runtime`. It connects on first use.
    pub fn new(config: &Config, pacing: Pacing, runtime: Handle) -> Result<Self, Error> {
        let Config { endpoint, source, impersonation } = config.clone();
        // So that unusable settings fail here.
        connections::build(&endpoint, None)?;
        let pools =
            || Arc::new(Pools { calls: Connections::new(&endpoint), bulk: Connections::new(&endpoint) });
        Ok(Self {
            shared: Arc::new(Shared {
                host: endpoint.server.authority().to_owned(),
                runtime,
                moderation: Moderation::default(),
                without_certificate: pools(),
            }),
            identity: Arc::new(Identity {
                authenticator: Authenticator::new(source),
                impersonation,
                pools: pools(),
            }),
            user_agent: HeaderValue::from_static(concat!("kcm/", env!("CARGO_PKG_VERSION"))),
            pacer: Arc::new(Pacer::new(pacing)),
            stop: Stop::new(),
            fence: None,
            reply_limit: None,
        })
    }

    /// Replaces the user agent. What precedes its first `/` is the manager named in `managedFields`.
    pub fn with_user_agent(self, user_agent: &str) -> Result<Self, Error> {
        let user_agent = HeaderValue::try_from(user_agent)
            .map_err(|_| Error::InvalidRequest(format!("{user_agent:?} cannot be a user agent")))?;
        Ok(Self { user_agent, ..self })
    }

    /// A client for one controller, with its name in the user agent and its own share of the request budget.
    pub fn for_component(&self, name: &str) -> Result<Self, Error> {
        let user_agent = format!("{}/{name}", String::from_utf8_lossy(self.user_agent.as_bytes()));
        Self { pacer: Arc::new(self.pacer.sibling()), ..self.clone() }.with_user_agent(&user_agent)
    }

    /// Like [`Client::for_component`], but acting as a service account. This client requests its tokens, from
    /// the first request on, and creates the account if need be.
    pub fn for_service_account(&self, namespace: &str, name: &str) -> Result<Self, Error> {
        let account =
            ServiceAccount { issuer: self.clone(), namespace: namespace.to_owned(), name: name.to_owned() };
        let identity = Arc::new(Identity {
            authenticator: Authenticator::new(Source::ServiceAccount(account.into())),
            impersonation: HeaderMap::new(),
            pools: self.shared.without_certificate.clone(),
        });
        Ok(Self { identity, ..self.for_component(&format!("system:serviceaccount:{namespace}:{name}"))? })
    }

    /// A client with a multiple of the rate and of the burst, if it is paced by a rate.
    #[must_use]
    pub fn with_rate_times(self, rate: u32, burst: u32) -> Self {
        match self.pacer.multiplied(rate, burst) {
            Some(pacer) => Self { pacer: Arc::new(pacer), ..self },
            None => self,
        }
    }

    /// A client that starts no request once `stop` is cancelled. Those already sent run to their end.
    #[must_use]
    pub fn until(&self, stop: Stop) -> Self {
        Self { stop, ..self.clone() }
    }

    /// A client that starts a write only while `fence` is open.
    #[must_use]
    pub fn behind(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    /// A client that gives up on a request whose reply has not begun `limit` after it was sent, and repeats none
    /// that broke off.
    #[must_use]
    pub fn impatient(&self, limit: Duration) -> Self {
        Self { reply_limit: Some(limit), ..self.clone() }
    }

    /// Whether a write would be started now.
    pub fn may_write(&self) -> bool {
        !self.stop.is_cancelled() && self.fence.as_ref().is_none_or(Fence::is_open)
    }

    /// The runtime that does this client's I/O.
    pub fn runtime(&self) -> &Handle {
        &self.shared.runtime
    }

    pub(crate) fn moderation(&self) -> &Moderation {
        &self.shared.moderation
    }

    pub(crate) fn host(&self) -> &str {
        &self.shared.host
    }

    /// Sleeps briefly if the server is slow or busy, so that replies and events gather. Calling this from the runtime's
    /// `on_thread_park` hook saves CPU under load.
    pub fn moderate_wakeups(&self) {
        if let Some(nap) = self.shared.moderation.nap(Instant::now()) {
            std::thread::sleep(nap);
        }
    }

    /// Counts watch events towards those naps.
    pub fn count_changes(&self, count: usize) {
        self.shared.moderation.count_changes(count, Instant::now());
    }

    /// Suspends those naps until the result is dropped. They would hold a large download to one window for each.
    pub fn hurry(&self) -> impl Send + Sync + use<> {
        self.shared.moderation.hurry()
    }

    /// Sends a request and reads the whole reply.
    ///
    /// A 429 or 5xx with `Retry-After` is tried up to ten times more, as is a read that was interrupted. A 401 is
    /// tried again if other credentials can be had.
    pub async fn send(&self, request: &Request) -> Result<Encoded, Error> {
        let mut opened = self.open(request, Shape::Object).await?;
        self.shared.moderation.observe(opened.latency, Instant::now());
        let body = read_body(&mut opened.response).await?;
        let sent = request.body.as_ref().map_or(0, |(_, body)| body.len());
        request_metrics::record_sizes(self.host(), request.method.as_str(), [sent, body.len()]);
        Ok(Encoded::unwrap(format_of(&opened.response), body)?)
    }

    /// Reads a collection, or one page of it, as it arrives.
    pub async fn list(&self, request: &Request) -> Result<ListStream, Error> {
        let Opened { response, stream, .. } = self.open(request, Shape::List).await?;
        Ok(ListStream::new(format_of(&response), Body::new(response, stream)))
    }

    /// Opens a watch on a collection. Doing so takes nothing from the request budget.
    pub async fn watch(&self, request: Request) -> Result<WatchStream, Error> {
        let Opened { response, stream, .. } = self.open(&request.query("watch", true), Shape::Watch).await?;
        Ok(WatchStream::new(format_of(&response), Body::new(response, stream)))
    }

    /// [`Client::send`] for threads outside the runtime.
    pub fn call(&self, request: Request) -> Result<Encoded, Error> {
        self.call_all(vec![request]).pop().unwrap_or(Err(Error::Stopped))
    }

    /// Sends all requests at once from a thread outside the runtime, and returns their outcomes in order.
    pub fn call_all(&self, requests: Vec<Request>) -> Vec<Result<Encoded, Error>> {
        let (client, count) = (self.clone(), requests.len());
        // As one task, so that the calling thread is woken once and not for every reply.
        let batch = async move { join_all(requests.iter().map(|request| client.send(request))).await };
        self.wait_for(async { Ok(batch.await) }).unwrap_or_else(|error| vec![Err(error); count])
    }

    /// Runs `task` on the runtime, from a thread outside it.
    pub fn wait_for<T: Send + 'static>(
        &self,
        task: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        self.runtime()
            .block_on(self.runtime().spawn(task))
            .map_err(|error| Error::Interrupted(error.to_string()))?
    }
}
