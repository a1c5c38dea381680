//! Sends requests: pacing, time limits and retries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER, USER_AGENT};
use reqwest::{Method, Response};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use crate::connections::{Connections, Stream};
use crate::framing::check_size;
use crate::moderation::Moderation;
use crate::pacing::{Pacer, Permit};
use crate::streams::Body;
use crate::{Config, Encoded, Error, Format, ListStream, Pacing, Request, Status, Stop, WatchStream};

const MAX_RETRIES: u32 = 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const READ_RETRY_DELAY: Duration = Duration::from_secs(1);
/// Longer than the server's own limit of 60 s, which slow admission webhooks can use up.
const REPLY_TIMEOUT: Duration = Duration::from_secs(70);
const PRODUCT: &str = concat!("kcm/", env!("CARGO_PKG_VERSION"));

/// A handle on one API server. Clones share connections, user agent and request budget.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    user_agent: HeaderValue,
    pacer: Arc<Pacer>,
    stop: Stop,
}

struct Shared {
    config: Config,
    runtime: Handle,
    /// Apart from `bulk`, so that a write does not queue behind a snapshot's bytes.
    calls: Connections,
    bulk: Connections,
    moderation: Moderation,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Object,
    List,
    Watch,
}

/// A successful reply whose body is still to be read.
struct Opened {
    response: Response,
    stream: Stream,
    _permit: Option<Permit>,
}

impl Client {
    /// A client whose I/O runs on `runtime`. It connects on first use.
    pub fn new(config: &Config, pacing: Pacing, runtime: Handle) -> Result<Self, Error> {
        let (calls, bulk) = (Connections::new(config)?, Connections::new(config)?);
        Ok(Self {
            shared: Arc::new(Shared {
                config: config.clone(),
                runtime,
                calls,
                bulk,
                moderation: Moderation::default(),
            }),
            user_agent: HeaderValue::from_static(PRODUCT),
            pacer: Arc::new(Pacer::new(pacing)),
            stop: Stop::new(),
        })
    }

    /// A client for one controller, with its name in the user agent and its own share of the request budget.
    pub fn for_component(&self, name: &str) -> Result<Self, Error> {
        let user_agent = HeaderValue::try_from(format!("{PRODUCT}/{name}"))
            .map_err(|_| Error::InvalidRequest(format!("{name:?} cannot be part of a user agent")))?;
        Ok(Self { user_agent, pacer: Arc::new(self.pacer.sibling()), ..self.clone() })
    }

    /// A client that starts no request once `stop` is cancelled. Those already sent run to their end.
    #[must_use]
    pub fn until(&self, stop: Stop) -> Self {
        Self { stop, ..self.clone() }
    }

    /// The runtime that does this client's I/O.
    pub fn runtime(&self) -> &Handle {
        &self.shared.runtime
    }

    /// Sleeps briefly if the server is slow, so that replies and events gather. Calling this from the runtime's
    /// `on_thread_park` hook saves CPU under load.
    pub fn moderate_wakeups(&self) {
        if let Some(nap) = self.shared.moderation.nap(Instant::now()) {
            std::thread::sleep(nap);
        }
    }

    /// Sends a request and reads the whole reply.
    ///
    /// A 429 or 5xx with `Retry-After` is tried up to ten times more, as is a read that was interrupted.
    pub async fn send(&self, request: &Request) -> Result<Encoded, Error> {
        let mut opened = self.open(request, Shape::Object).await?;
        let body = read_body(&mut opened.response).await?;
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
        let outcomes = self.runtime().block_on(self.runtime().spawn(batch));
        outcomes.unwrap_or_else(|error| vec![Err(Error::Interrupted(error.to_string())); count])
    }

    async fn open(&self, request: &Request, shape: Shape) -> Result<Opened, Error> {
        let is_read = request.method == Method::GET;
        let mut retries = 0;
        // A later refusal must not hide that an earlier try of a write may have been applied.
        let mut doubt = None;
        loop {
            let (error, retry_after) = match self.try_once(request, shape).await {
                Ok(opened) => return Ok(opened),
                Err(failure) => failure,
            };
            let interrupted_read = is_read && shape != Shape::Watch && matches!(error, Error::Interrupted(_));
            let delay = retry_after.or(interrupted_read.then_some(READ_RETRY_DELAY));
            let Some(delay) = delay.filter(|_| retries < MAX_RETRIES) else {
                return Err(doubt.unwrap_or(error));
            };
            tracing::debug!(?delay, error = error.to_string(), "retrying a request");
            if !is_read && error.outcome_is_unknown() {
                doubt = Some(error);
            }
            retries += 1;
            self.stop.run_until_cancelled(sleep(delay)).await;
        }
    }

    /// A failure comes with the delay after which the server invites another try.
    async fn try_once(&self, request: &Request, shape: Shape) -> Result<Opened, (Error, Option<Duration>)> {
        let permit = match shape {
            Shape::Watch => None,
            Shape::Object | Shape::List => self.stop.run_until_cancelled(self.pacer.admit()).await,
        };
        let sent = Instant::now();
        let (mut response, stream) = self.exchange(request, shape).await.map_err(|error| (error, None))?;
        let code = response.status();
        if shape == Shape::Object {
            self.shared.moderation.observe(sent.elapsed(), Instant::now());
        }
        if let Some(permit) = &permit {
            permit.answered(code.as_u16() == 429);
        }
        if code.is_success() {
            return Ok(Opened { response, stream, _permit: permit });
        }
        let retry_after = retry_after(&response).filter(|_| code.as_u16() == 429 || code.is_server_error());
        let body = read_body(&mut response).await.unwrap_or_default();
        Err((Error::Api(Status::from_reply(code, format_of(&response), body)), retry_after))
    }

    async fn exchange(&self, request: &Request, shape: Shape) -> Result<(Response, Stream), Error> {
        let Shared { config, calls, bulk, .. } = &*self.shared;
        let mut url = request.path.under(&config.server)?;
        if !request.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&request.query);
        }
        let stream = if shape == Shape::Object { calls } else { bulk }.stream().await?;
        if self.stop.is_cancelled() {
            return Err(Error::Stopped);
        }
        let mut builder = stream
            .http
            .request(request.method.clone(), url)
            .header(USER_AGENT, self.user_agent.clone())
            .header(ACCEPT, HeaderValue::from_static(request.accept.header(shape == Shape::List)));
        if let Some(authorization) = &config.authorization {
            builder = builder.header(AUTHORIZATION, authorization.clone());
        }
        if let Some((content_type, body)) = &request.body {
            builder = builder.header(CONTENT_TYPE, HeaderValue::from_static(content_type)).body(body.clone());
        }
        Ok((in_time(builder.send()).await??, stream))
    }
}

pub(crate) async fn in_time<T>(step: impl Future<Output = T>) -> Result<T, Error> {
    timeout(REPLY_TIMEOUT, step)
        .await
        .map_err(|_| Error::Interrupted(format!("no reply in {REPLY_TIMEOUT:?}")))
}

async fn read_body(response: &mut Response) -> Result<Bytes, Error> {
    in_time(async {
        let mut body = BytesMut::new();
        while let Some(chunk) = response.chunk().await? {
            check_size(body.len() + chunk.len())?;
            body.extend_from_slice(&chunk);
        }
        Ok(body.freeze())
    })
    .await?
}

fn format_of(response: &Response) -> Format {
    match response.headers().get(CONTENT_TYPE) {
        Some(value) if value.as_bytes().starts_with(b"application/vnd.kubernetes.protobuf") => {
            Format::Protobuf
        }
        _ => Format::Json,
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}
