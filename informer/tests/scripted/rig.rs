//! An informer of widgets, the server's side of it, and a record of what its handler heard.

use std::sync::Arc;
use std::time::Duration;

use kcm_client::{Resource, Stop};
use kcm_e2e::{Call, Peer, wait_eq};
use kcm_informer::{Cached, Change, Document, Factory, Informer, ObjectKey, View};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

pub const STREAM: &str = "sendInitialEvents=true";

#[derive(Deserialize)]
pub struct Widget {
    pub size: u32,
}

impl View for Widget {
    const RESOURCE: Resource = Resource::new("example.com/v1", "Widget", "widgets");
}

pub struct Rig {
    pub peer: Peer,
    pub factory: Factory,
    pub informer: Informer<Document<Widget>>,
    pub heard: Heard,
    stop: Stop,
}

/// Changes, as `add a@1` and the like.
#[derive(Clone, Default)]
pub struct Heard(Arc<Mutex<Vec<String>>>);

impl Heard {
    pub fn listen(informer: &Informer<Document<Widget>>) -> Self {
        let heard = Self::default();
        let log = heard.clone();
        informer.add_handler(move |change| {
            let verb = match change {
                Change::Added { initial: true, .. } => "initial",
                Change::Added { .. } => "add",
                Change::Updated { old, new } if old.meta().uid != new.meta().uid => "update-uid",
                Change::Updated { .. } => "update",
                Change::Deleted { tombstone: true, .. } => "tombstone",
                Change::Deleted { .. } => "delete",
                Change::Resynced(_) => "resync",
            };
            let meta = change.object().meta();
            log.0.lock().push(format!("{verb} {}@{}", meta.key, meta.version.as_str()));
        });
        heard
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    /// Waits for exactly these changes since the last call.
    #[track_caller]
    pub fn next(&self, expected: &[&str]) {
        wait_eq(|| self.all(), expected);
        self.0.lock().drain(..expected.len());
    }
}

impl Rig {
    pub fn start() -> Self {
        Self::resyncing(Duration::from_secs(3600))
    }

    pub fn resyncing(period: Duration) -> Self {
        let (peer, stop) = (Peer::start(), Stop::new());
        let factory = Factory::new(peer.client()).expect("no threads").with_min_resync(period);
        let informer = factory.informer().expect("a fresh factory has no conflict");
        let heard = Heard::listen(&informer);
        factory.start(&stop);
        Self { peer, factory, informer, heard, stop }
    }

    /// A synced informer that holds `a@1`, and its open watch at version 5.
    pub fn synced() -> (Self, Call) {
        let rig = Self::start();
        let watch = rig.stream(&[widget("a", 1)], 5);
        rig.heard.next(&["initial a@1"]);
        (rig, watch)
    }

    /// Answers the next request with a streamed snapshot.
    #[track_caller]
    pub fn stream(&self, objects: &[Value], version: u32) -> Call {
        let mut watch = self.peer.expect(&[STREAM]).begin(200, "");
        objects.iter().for_each(|object| watch.send(&event("ADDED", object)));
        let annotations = json!({"k8s.io/initial-events-end": "true"});
        watch.send(&event(
            "BOOKMARK",
            &json!({"metadata": {"resourceVersion": version.to_string(), "annotations": annotations}}),
        ));
        watch
    }

    pub fn size(&self, name: &str) -> Option<u32> {
        self.informer.get(&key(name)).map(|widget| widget.size)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new("", name)
}

/// A widget whose size is its version.
pub fn widget(name: &str, version: u32) -> Value {
    json!({"metadata": {"name": name, "uid": name, "resourceVersion": version.to_string()}, "size": version})
}

pub fn event(event_type: &str, object: &Value) -> Value {
    json!({"type": event_type, "object": object})
}

pub fn failure(code: u16) -> Value {
    json!({"kind": "Status", "code": code, "message": "scripted"})
}

pub fn page(objects: &[Value], version: u32, next: &str) -> Value {
    json!({"items": objects, "metadata": {"resourceVersion": version.to_string(), "continue": next}})
}
