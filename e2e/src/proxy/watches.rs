//! Holding, freezing and cutting watches.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Controls(Mutex<HashMap<String, Watches>>);

/// Controls the watches on one resource.
#[derive(Clone, Default)]
pub struct Watches(watch::Sender<Flow>);

#[derive(Clone, Copy, Default)]
struct Flow {
    held: bool,
    /// These apply to the watches opened before them.
    frozen_at: Option<Instant>,
    cut_at: Option<Instant>,
}

impl Controls {
    pub fn of(&self, plural: &str) -> Watches {
        self.0.lock().entry(plural.to_owned()).or_default().clone()
    }
}

impl Watches {
    /// Keeps back the events of all watches, present and future.
    pub fn hold(&self) {
        self.0.send_modify(|flow| flow.held = true);
    }

    /// Delivers what was held, and what follows.
    pub fn release(&self) {
        self.0.send_modify(|flow| flow.held = false);
    }

    /// The open watches stay open and never deliver again.
    pub fn freeze(&self) {
        self.0.send_modify(|flow| flow.frozen_at = Some(Instant::now()));
    }

    /// Breaks the open watches, dropping what they hold.
    pub fn cut(&self) {
        self.0.send_modify(|flow| flow.cut_at = Some(Instant::now()));
    }

    pub(super) async fn flowing(&self, opened: Instant) {
        let _ = self.0.subscribe().wait_for(|flow| !flow.held && flow.frozen_at < Some(opened)).await;
    }

    pub(super) async fn broken(&self, opened: Instant) {
        let _ = self.0.subscribe().wait_for(|flow| flow.cut_at >= Some(opened)).await;
    }
}
