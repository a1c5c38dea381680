//! What a rule sees of a request, and what it can do with it.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use hyper::Version;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

/// One request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Seen {
    /// For example `POST`.
    pub method: String,
    /// The URL's path, as the manager sent it.
    pub path: String,
    /// The URL's query.
    pub query: String,
    /// The request's body.
    pub body: Bytes,
    /// The `User-Agent` header.
    pub user_agent: String,
    /// The HTTP version.
    pub version: Version,
    /// When it arrived.
    pub started: Instant,
    /// When its reply was ready, and that reply's status code.
    pub answered: Option<(Instant, u16)>,
}

impl Seen {
    /// Whether this is a `method` request for the resource `plural`, one of its objects or a subresource.
    pub fn is(&self, method: &str, plural: &str) -> bool {
        self.method == method && self.path.split('/').any(|segment| segment == plural)
    }

    /// Whether this opens a watch.
    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }

    /// Whether this asks for a snapshot, by list or by stream.
    pub fn is_snapshot(&self, plural: &str) -> bool {
        let whole = !self.is_watch() || self.query.contains("sendInitialEvents=true");
        self.method == "GET" && self.path.ends_with(plural) && whole && !self.query.contains("fieldSelector")
    }

    /// The reply's status code, once there is one.
    pub fn code(&self) -> Option<u16> {
        self.answered.map(|(_, code)| code)
    }

    /// The body of a JSON request.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).expect("the body is not JSON")
    }
}

/// What to do with a request.
#[derive(Clone)]
pub enum Action {
    /// Pass it on.
    Forward,
    /// Pass it on when the gate lets it.
    ForwardAfter(Gate),
    /// Answer with this body in the server's place, with the status in its `code`. A 429 comes with `Retry-After: 1`.
    Answer(Value),
    /// Pass it on, then break off in place of replying.
    LoseReply,
    /// Break off at once, and pass it on when the gate lets it, as behind a slow webhook.
    LandLate(Gate),
}

impl Action {
    /// Answers with a failure.
    pub fn refuse(code: u16, reason: &str, message: &str) -> Self {
        Self::Answer(json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message,
        }))
    }
}

/// Lets requests pass when the test says so.
#[derive(Clone)]
pub struct Gate(Arc<Semaphore>);

impl Gate {
    /// A gate that lets nothing pass yet.
    pub fn shut() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }

    /// Lets `count` more requests pass.
    pub fn admit(&self, count: usize) {
        self.0.add_permits(count);
    }

    /// Lets all requests pass.
    pub fn open(&self) {
        self.0.close();
    }

    pub(super) async fn pass(&self) {
        if let Ok(permit) = self.0.acquire().await {
            permit.forget();
        }
    }
}
