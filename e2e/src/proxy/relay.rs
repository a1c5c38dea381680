//! Carries one request to the API server and its reply back.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, bail};
use bytes::{Bytes, BytesMut};
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_TYPE, HOST, RETRY_AFTER, USER_AGENT};
use hyper::{Request, Response};

use super::{Action, Seen, State, Watches};

/// The cluster-wide collections that are narrowed to the proxy's namespace.
const NARROWED: [&str; 2] = ["pods", "replicationcontrollers"];

type Reply = Response<UnsyncBoxBody<Bytes, anyhow::Error>>;

pub(super) async fn handle(state: Arc<State>, request: Request<Incoming>, started: Instant) -> Result<Reply> {
    let (mut head, body) = request.into_parts();
    let seen = Seen {
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        body: body.collect().await?.to_bytes(),
        user_agent: head.headers.get(USER_AGENT).map_or(Ok(""), |agent| agent.to_str())?.to_owned(),
        version: head.version,
        started,
        answered: None,
    };
    let action = (state.rule.lock())(&seen);
    let position = {
        let mut all = state.seen.lock();
        all.push(seen.clone());
        all.len() - 1
    };
    head.headers.remove(HOST);
    head.headers.remove(ACCEPT_ENCODING);
    let onward =
        state.http.request(head.method, state.url_for(&seen)).headers(head.headers).body(seen.body.clone());

    let breaks_off = action.clone();
    // A task of its own: a request that was sent lands even if its sender is killed.
    let exchange = tokio::spawn(async move {
        if let Action::ForwardAfter(gate) | Action::LandLate(gate) = &action {
            gate.pass().await;
        }
        let reply = match action {
            Action::Answer(status) => canned(&status)?,
            _ => relay(&state, &seen, onward.send().await?).await?,
        };
        state.seen.lock()[position].answered = Some((Instant::now(), reply.status().as_u16()));
        Ok(reply)
    });
    match breaks_off {
        Action::LandLate(_) => bail!("broken off"),
        Action::LoseReply => exchange.await?.and(Err(anyhow!("reply lost"))),
        _ => exchange.await?,
    }
}

impl State {
    fn url_for(&self, seen: &Seen) -> String {
        let Self { server, namespace, .. } = self;
        match seen
            .path
            .strip_prefix("/api/v1/")
            .filter(|plural| NARROWED.contains(plural) && !namespace.is_empty())
        {
            Some(plural) => format!("{server}/api/v1/namespaces/{namespace}/{plural}?{}", seen.query),
            None => format!("{server}{}?{}", seen.path, seen.query),
        }
    }

    fn edited(&self, bytes: Bytes) -> Bytes {
        let Some(edit) = self.edit.lock().clone() else { return bytes };
        let mut bytes = bytes.into();
        edit(&mut bytes);
        bytes.into()
    }
}

fn whole(body: Bytes) -> UnsyncBoxBody<Bytes, anyhow::Error> {
    Full::new(body).map_err(anyhow::Error::from).boxed_unsync()
}

fn canned(status: &serde_json::Value) -> Result<Reply> {
    let code = status["code"].to_string();
    let head = Response::builder().status(code.as_str()).header(CONTENT_TYPE, "application/json");
    let head = if code == "429" { head.header(RETRY_AFTER, "1") } else { head };
    Ok(head.body(whole(status.to_string().into()))?)
}

async fn relay(state: &Arc<State>, seen: &Seen, response: reqwest::Response) -> Result<Reply> {
    let mut head = Response::builder().status(response.status());
    for name in [CONTENT_TYPE, RETRY_AFTER] {
        if let Some(value) = response.headers().get(&name) {
            head = head.header(name, value);
        }
    }
    if !seen.is_watch() || !response.status().is_success() {
        return Ok(head.body(whole(state.edited(response.bytes().await?)))?);
    }
    let events = Events {
        is_json: response
            .headers()
            .get(CONTENT_TYPE)
            .is_some_and(|value| value.as_bytes().starts_with(b"application/json")),
        response,
        buffer: BytesMut::new(),
        control: state.watches.of(seen.path.rsplit('/').next().unwrap_or_default()),
        opened: seen.started,
        state: state.clone(),
    };
    Ok(head.body(StreamBody::new(stream::try_unfold(events, Events::deliver)).boxed_unsync())?)
}

/// One watch, passed on an event at a time.
struct Events {
    response: reqwest::Response,
    is_json: bool,
    buffer: BytesMut,
    control: Watches,
    opened: Instant,
    state: Arc<State>,
}

impl Events {
    async fn deliver(mut self) -> Result<Option<(Frame<Bytes>, Self)>> {
        let (control, opened) = (self.control.clone(), self.opened);
        let next = async {
            let event = self.read().await;
            control.flowing(opened).await;
            event
        };
        let event = tokio::select! {
            biased;
            () = control.broken(opened) => bail!("watch cut"),
            event = next => event?,
        };
        Ok(event.map(|event| (Frame::data(self.state.edited(event)), self)))
    }

    async fn read(&mut self) -> Result<Option<Bytes>> {
        loop {
            let length = if self.is_json {
                self.buffer.iter().position(|&byte| byte == b'\n').map(|end| end + 1)
            } else {
                self.buffer.first_chunk().map(|prefix| 4 + u32::from_be_bytes(*prefix) as usize)
            };
            if let Some(length) = length.filter(|&length| length <= self.buffer.len()) {
                return Ok(Some(self.buffer.split_to(length).freeze()));
            }
            let Some(chunk) = self.response.chunk().await? else { return Ok(None) };
            self.buffer.extend_from_slice(&chunk);
        }
    }
}
