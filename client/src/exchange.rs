//! Sends one request: credentials, pacing, time limits and retries.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, IF_NONE_MATCH, RETRY_AFTER, USER_AGENT,
};
use reqwest::{Method, Response};
use tokio::time::{sleep, timeout};

use crate::connections::Stream;
use crate::credentials::Credential;
use crate::framing::check_size;
use crate::pacing::Permit;
use crate::{Client, Error, Format, Request, Status, request_metrics};

const MAX_RETRIES: u32 = 10;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const READ_RETRY_DELAY: Duration = Duration::from_secs(1);
/// Longer than the server's own limit of 60 s, which slow admission webhooks can use up.
const REPLY_TIMEOUT: Duration = Duration::from_secs(70);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Object,
    List,
    Watch,
}

/// A successful reply whose body is still to be read.
pub(crate) struct Opened {
    pub response: Response,
    pub stream: Stream,
    pub latency: Duration,
    _permit: Option<Permit>,
}

/// A failure, with the delay after which another try is invited.
type Failure = (Error, Option<Duration>);

impl Client {
    pub(crate) async fn open(&self, request: &Request, shape: Shape) -> Result<Opened, Error> {
        let is_read = request.method == Method::GET;
        let mut retries = 0;
        // A later refusal must not hide that an earlier try of a write may have been applied.
        let mut doubt = None;
        loop {
            let outcome = self.try_once(request, shape).await;
            if retries > 0 {
                let code = outcome.as_ref().map_or_else(
                    |(error, _)| error.code(),
                    |opened| Some(opened.response.status().as_u16().into()),
                );
                request_metrics::record_retry(self.host(), request.method.as_str(), code);
            }
            let (error, retry_after) = match outcome {
                Ok(opened) => return Ok(opened),
                Err(failure) => failure,
            };
            let may_repeat = is_read && shape != Shape::Watch && self.reply_limit.is_none();
            let interrupted_read = may_repeat && matches!(error, Error::Interrupted(_));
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

    async fn try_once(&self, request: &Request, shape: Shape) -> Result<Opened, Failure> {
        // Before pacing: obtaining a token takes a request of its own, which must not wait for our permit.
        let authenticator = &self.identity.authenticator;
        let credential = authenticator.credential(None).await.map_err(|error| (error, None))?;
        match self.try_as(&credential, request, shape).await {
            Err((error, _)) if error.code() == Some(401) => {
                let renewed = authenticator.credential(Some(&credential)).await;
                Err((
                    error,
                    renewed.is_ok_and(|renewed| !renewed.is_same_as(&credential)).then_some(Duration::ZERO),
                ))
            }
            outcome => outcome,
        }
    }

    async fn try_as(
        &self,
        credential: &Credential,
        request: &Request,
        shape: Shape,
    ) -> Result<Opened, Failure> {
        let asked = Instant::now();
        let permit = match shape {
            Shape::Watch => None,
            Shape::Object | Shape::List => self.stop.run_until_cancelled(self.pacer.admit()).await,
        };
        let sent = Instant::now();
        let _in_flight = (shape == Shape::Object).then(|| self.moderation().await_reply());
        let exchanged = self.exchange(credential, request, shape).await;
        if !matches!(exchanged, Err(Error::Stopped)) {
            let code = exchanged.as_ref().ok().map(|(response, _)| response.status());
            let waits = (shape != Shape::Watch).then(|| [sent - asked, asked.elapsed()]);
            request_metrics::record_request(self.host(), request.method.as_str(), code, waits);
        }
        let (mut response, stream) = exchanged.map_err(|error| (error, None))?;
        let code = response.status();
        if let Some(permit) = &permit {
            permit.answered(code.as_u16() == 429);
        }
        if code.is_success() {
            return Ok(Opened { response, stream, latency: sent.elapsed(), _permit: permit });
        }
        let retry_after = retry_after(&response).filter(|_| code.as_u16() == 429 || code.is_server_error());
        let body = read_body(&mut response).await.unwrap_or_default();
        Err((Error::Api(Status::from_reply(code, format_of(&response), body)), retry_after))
    }

    async fn exchange(
        &self,
        credential: &Credential,
        request: &Request,
        shape: Shape,
    ) -> Result<(Response, Stream), Error> {
        let pools = &self.identity.pools;
        let stream =
            if shape == Shape::Object { &pools.calls } else { &pools.bulk }.stream(credential).await?;
        let fence = self.fence.as_ref().filter(|_| request.method != Method::GET);
        if self.stop.is_cancelled() || fence.is_some_and(|fence| !fence.is_open()) {
            return Err(Error::Stopped);
        }
        let mut url = request.path.under(&stream.base)?;
        if !request.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&request.query);
        }
        let mut builder = stream
            .http
            .request(request.method.clone(), url)
            .headers(self.identity.impersonation.clone())
            .header(USER_AGENT, self.user_agent.clone())
            .header(ACCEPT, HeaderValue::from_static(request.accept.header(shape == Shape::List)));
        if let Some(authorization) = &credential.authorization {
            builder = builder.header(AUTHORIZATION, authorization.clone());
        }
        if let Some(tag) = &request.unless_tagged {
            builder = builder.header(IF_NONE_MATCH, tag.clone());
        }
        if let Some((content_type, body)) = &request.body {
            let body = fence.map_or_else(|| body.clone().into(), |fence| fence.guard(body.clone()));
            builder = builder.header(CONTENT_TYPE, HeaderValue::from_static(content_type)).body(body);
        }
        Ok((within(self.reply_limit.unwrap_or(REPLY_TIMEOUT), builder.send()).await??, stream))
    }
}

pub(crate) async fn in_time<T>(step: impl Future<Output = T>) -> Result<T, Error> {
    within(REPLY_TIMEOUT, step).await
}

async fn within<T>(limit: Duration, step: impl Future<Output = T>) -> Result<T, Error> {
    timeout(limit, step).await.map_err(|_| Error::Interrupted(format!("no reply in {limit:?}")))
}

pub(crate) async fn read_body(response: &mut Response) -> Result<Bytes, Error> {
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

pub(crate) fn format_of(response: &Response) -> Format {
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
