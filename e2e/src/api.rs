//! Blocking JSON access to the API server.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kcm_client::{
    Accept, Client, Config, Encoded, Error, EventType, Pacing, Patch, Request, Resource, WatchStream,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::objects::{DEFINITIONS, definition, text};
use crate::{runtime, wait_until};

const BULK_CONCURRENCY: usize = 32;
const WATCH_PATIENCE: Duration = Duration::from_secs(300);

/// A client without a rate limit.
#[derive(Clone)]
pub struct Api(Client);

impl Api {
    /// Connects as the user of `kubeconfig`.
    pub fn new(kubeconfig: &Path) -> Self {
        let config = Config::from_kubeconfig(kubeconfig).expect("unusable kubeconfig");
        let unlimited = Pacing::Rate { interval: Duration::ZERO, burst: 1 };
        Self(Client::new(&config, unlimited, runtime().clone()).expect("cannot build a client"))
    }

    /// The underlying client.
    pub fn client(&self) -> &Client {
        &self.0
    }

    /// Sends a request that may fail.
    pub fn try_send(&self, request: Request) -> Result<Encoded, Error> {
        self.0.call(request)
    }

    /// Sends a request that must succeed.
    #[track_caller]
    pub fn send(&self, request: Request) -> Value {
        self.try_send(request).expect("a request failed").json().expect("the reply is not JSON")
    }

    /// Sends many requests that must succeed, a few at a time, and calls `progress` after each.
    pub fn send_all(&self, requests: impl Iterator<Item = Request>, mut progress: impl FnMut()) {
        let send = async |request: Request| self.0.send(&request.accept(Accept::Metadata)).await;
        let mut replies = stream::iter(requests).map(send).buffer_unordered(BULK_CONCURRENCY);
        runtime().block_on(async {
            while let Some(reply) = replies.next().await {
                reply.expect("a request failed");
                progress();
            }
        });
    }

    /// Creates an object.
    #[track_caller]
    pub fn create(&self, resource: &Resource, namespace: &str, object: &Value) -> Value {
        self.send(Request::create(resource.collection(namespace), object))
    }

    /// Reads an object.
    #[track_caller]
    pub fn get(&self, resource: &Resource, namespace: &str, name: &str) -> Value {
        self.send(Request::get(resource.object(namespace, name)))
    }

    /// Reads an object that may not exist.
    #[track_caller]
    pub fn find(&self, resource: &Resource, namespace: &str, name: &str) -> Option<Value> {
        match self.try_send(Request::get(resource.object(namespace, name))) {
            Err(error) if error.is_not_found() => None,
            reply => Some(reply.expect("a request failed").json().expect("the reply is not JSON")),
        }
    }

    /// Defines a custom resource, and waits until it is served.
    pub fn define(&self, resource: &Resource) {
        self.create(&DEFINITIONS, "", &definition(resource));
        self.await_served(resource);
    }

    /// Waits until a resource can be listed.
    pub fn await_served(&self, resource: &Resource) {
        let probe = Request::get(resource.collection("")).query("limit", 1);
        wait_until("the resource to be served", || self.try_send(probe.clone()).is_ok());
    }

    /// Reads a collection.
    #[track_caller]
    pub fn list(&self, resource: &Resource, namespace: &str) -> Vec<Value> {
        serde_json::from_value(self.send(Request::get(resource.collection(namespace)))["items"].take())
            .expect("not a list")
    }

    /// Applies a merge patch.
    #[track_caller]
    pub fn patch(&self, resource: &Resource, namespace: &str, name: &str, patch: Value) -> Value {
        self.send(Request::patch(resource.object(namespace, name), &Patch::Merge(patch)))
    }

    /// Deletes an object with no grace period, and leaves its dependents alone.
    #[track_caller]
    pub fn delete(&self, resource: &Resource, namespace: &str, name: &str) {
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        self.send(Request::delete_with(resource.object(namespace, name), &options));
    }

    /// Watches a collection. The objects already there come first.
    pub fn watch(&self, resource: &Resource, namespace: &str) -> Watch {
        // A list, since a watch that is closed among its first objects could not be resumed.
        let mut list = self.send(Request::get(resource.collection(namespace)));
        let version = text(&list["metadata"]["resourceVersion"]).parse().expect("no version");
        let items: Vec<Value> = serde_json::from_value(list["items"].take()).expect("not a list");
        let ready = items.into_iter().map(|item| (EventType::Present, item)).collect();
        Watch { ready, ..self.watch_after(resource, namespace, version) }
    }

    /// Watches the changes of a collection that follow a resource version.
    pub fn watch_after(&self, resource: &Resource, namespace: &str, version: u64) -> Watch {
        let request = Request::get(resource.collection(namespace));
        let opening = self.0.watch(request.clone().query("resourceVersion", version));
        let stream = runtime().block_on(opening).expect("cannot open a watch");
        Watch { client: self.0.clone(), request, stream, ready: VecDeque::new(), newest: version }
    }
}

/// An endless iterator over a watch's events.
pub struct Watch {
    client: Client,
    request: Request,
    stream: WatchStream,
    ready: VecDeque<(EventType, Value)>,
    /// The highest resource version seen.
    newest: u64,
}

impl Iterator for Watch {
    type Item = (EventType, Value);

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() {
            runtime()
                .block_on(async { timeout(WATCH_PATIENCE, self.receive()).await })
                .expect("no event came");
        }
        self.ready.pop_front()
    }
}

impl Watch {
    async fn receive(&mut self) {
        let Some(events) = self.stream.next_batch().await.expect("the watch failed") else {
            // An overloaded server closes the watches that it falls behind on.
            let request = self.request.clone().query("resourceVersion", self.newest);
            self.stream = self.client.watch(request).await.expect("cannot resume a watch");
            return;
        };
        for event in events {
            let object: Value = event.object.json().expect("not JSON");
            let version =
                object["metadata"]["resourceVersion"].as_str().and_then(|version| version.parse().ok());
            self.newest = self.newest.max(version.unwrap_or_default());
            self.ready.push_back((event.event_type, object));
        }
    }
}
