//! Decides when a request may be sent.

mod bucket;
mod gate;
mod limit;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use bucket::TokenBucket;
use gate::{Gate, Slot};
use parking_lot::Mutex;

/// How a client limits its load on the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pacing {
    /// At most 64 requests in flight, fewer on 429s or rising latency, shared fairly between components.
    #[default]
    Adaptive,
    /// A token bucket for each component.
    Rate {
        /// The time it takes to gain one token. Zero means no limit.
        interval: Duration,
        /// The number of tokens that can be saved up.
        burst: u32,
    },
}

/// One component's share of the budget.
pub(crate) enum Pacer {
    Adaptive { gate: Arc<Gate>, component: usize },
    Rate(Mutex<TokenBucket>),
}

/// Leave to send one request; held until its reply has been read.
pub(crate) struct Permit(Option<Slot>);

impl Pacer {
    pub fn new(pacing: Pacing) -> Self {
        match pacing {
            Pacing::Adaptive => Self::sharing(Arc::default()),
            Pacing::Rate { interval, burst } => Self::Rate(Mutex::new(TokenBucket::new(interval, burst))),
        }
    }

    /// A pacer for another component.
    pub fn sibling(&self) -> Self {
        match self {
            Self::Adaptive { gate, .. } => Self::sharing(gate.clone()),
            Self::Rate(bucket) => Self::Rate(Mutex::new(bucket.lock().multiplied(1, 1))),
        }
    }

    pub fn multiplied(&self, rate: u32, burst: u32) -> Option<Self> {
        let Self::Rate(bucket) = self else { return None };
        Some(Self::Rate(Mutex::new(bucket.lock().multiplied(rate, burst))))
    }

    pub async fn admit(&self) -> Permit {
        match self {
            Self::Adaptive { gate, component } => Permit(gate.enter(*component).await),
            Self::Rate(bucket) => {
                let delay = bucket.lock().reserve(Instant::now());
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                Permit(None)
            }
        }
    }

    fn sharing(gate: Arc<Gate>) -> Self {
        Self::Adaptive { component: gate.register(), gate }
    }
}

impl Permit {
    /// Reports that the server has answered, and whether with a 429.
    pub fn answered(&self, throttled: bool) {
        if let Some(slot) = &self.0 {
            slot.answered(throttled);
        }
    }
}
