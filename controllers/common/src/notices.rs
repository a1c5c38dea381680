//! Events about a lasting state, recorded when it begins and not at every sync that finds it.

use std::collections::HashSet;

use kcm_client::Resource;
use kcm_client::events::Severity;
use kcm_informer::Meta;
use kcm_runtime::Writer;

/// What one object's last sync had to say. Keep it in the reconciler's state.
#[derive(Default)]
pub struct Notices {
    earlier: HashSet<String>,
    current: HashSet<String>,
}

impl Notices {
    /// Call this as a sync begins.
    pub fn turn(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }

    /// Records an Event on the object being synced, unless the last sync said the same.
    pub fn tell(&mut self, writer: &Writer<'_>, severity: Severity, reason: &str, message: &str) {
        if self.is_news(message) {
            writer.event(severity, reason, message);
        }
    }

    /// Like [`Notices::tell`], for a warning on another object.
    pub fn warn_on(
        &mut self,
        writer: &Writer<'_>,
        resource: &Resource,
        object: &Meta,
        reason: &str,
        message: &str,
    ) {
        if self.is_news(&format!("{} {message}", object.uid)) {
            writer.event_on(resource, object, Severity::Warning, reason, message);
        }
    }

    /// Whether this sync has had nothing to say.
    pub fn is_empty(&self) -> bool {
        self.current.is_empty()
    }

    fn is_news(&mut self, message: &str) -> bool {
        self.current.insert(message.to_owned()) && !self.earlier.contains(message)
    }
}
