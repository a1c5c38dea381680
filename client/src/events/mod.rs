//! Records core/v1 Events without ever blocking or failing the caller.

mod correlator;
mod sender;

use std::time::Instant;

use correlator::Correlator;
pub use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::Client;

/// Events that wait to be sent; more are dropped.
const QUEUE_LENGTH: usize = 1000;

/// An Event's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Severity {
    /// Things are going as they should.
    Normal,
    /// Something needs attention.
    Warning,
}

/// Takes note of what a controller did to an object.
pub trait EventRecorder: Send + Sync {
    /// Records one occurrence. Must not block.
    fn record(&self, object: &ObjectReference, severity: Severity, reason: &str, message: &str);
}

/// Writes Events to the API server, merging repeats and dropping floods as client-go does.
pub struct ApiRecorder {
    correlator: Mutex<Correlator>,
    queue: mpsc::Sender<correlator::Report>,
}

impl ApiRecorder {
    /// A recorder whose Events name `component` as their source.
    pub fn new(client: &Client, component: &str) -> Self {
        let (queue, reports) = mpsc::channel(QUEUE_LENGTH);
        client.runtime().spawn(sender::run(client.clone(), component.to_owned(), reports));
        Self { correlator: Mutex::new(Correlator::new()), queue }
    }
}

impl EventRecorder for ApiRecorder {
    fn record(&self, object: &ObjectReference, severity: Severity, reason: &str, message: &str) {
        // Filtering before the queue keeps one object's flood from crowding out other objects' Events.
        let occurrence = correlator::Occurrence { object, severity, reason, message };
        let mut correlator = self.correlator.lock();
        if let Some(report) = correlator.observe(occurrence, Instant::now(), jiff::Timestamp::now())
            && self.queue.try_send(report).is_err()
        {
            tracing::debug!(reason, "dropped an Event: too many are waiting");
        }
    }
}
