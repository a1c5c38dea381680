//! Brings a standby's warm cache up to date with the previous leader's writes.
//!
//! A list returns etcd's global version, which a quiet but current store may not reach for a minute. So the
//! cheapest proof is tried first: the predecessor's own record, then a bookmark on demand, and only then a relist.

use std::time::Duration;

use kcm_client::{Accept, Error};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::{Cached, Freshness, Informer, ObjectKey, Version, Write};

/// How long the events of a predecessor's last writes get to arrive.
const EVENT_PATIENCE: Duration = Duration::from_millis(500);
const BOOKMARK_PATIENCE: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// What the reflector is asked to do.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    Bookmark,
    Relist,
}

pub(crate) struct Takeover {
    in_progress: watch::Sender<bool>,
    order: watch::Sender<Option<Order>>,
}

impl Takeover {
    pub fn new() -> Self {
        Self { in_progress: watch::Sender::new(false), order: watch::Sender::new(None) }
    }

    pub async fn wait_until_done(&self) {
        drop(self.in_progress.subscribe().wait_for(|&in_progress| !in_progress).await);
    }

    pub async fn next_order(&self) -> Order {
        loop {
            drop(self.order.subscribe().wait_for(Option::is_some).await);
            if let Some(order) = self.order.send_replace(None) {
                return order;
            }
        }
    }
}

/// An informer's part in a change of leader.
pub(crate) trait Succession {
    fn catch_up(&self, recorded: Option<Version>);

    /// `None` while the store is not known to be current.
    fn last_change(&self) -> Option<Version>;
}

impl<T: Cached> Succession for Informer<T> {
    fn catch_up(&self, recorded: Option<Version>) {
        // A first snapshot that is still to come is no proof: it may have been asked for before the takeover.
        self.0.takeover.in_progress.send_replace(true);
        let informer = self.clone();
        self.0.client.runtime().spawn(async move {
            informer.prove_current(recorded).await;
            informer.0.takeover.order.send_replace(None);
            informer.0.takeover.in_progress.send_replace(false);
        });
    }

    fn last_change(&self) -> Option<Version> {
        (self.has_synced() && !*self.0.takeover.in_progress.borrow())
            .then(|| self.0.store.read().last_change.clone())
    }
}

impl<T: Cached> Informer<T> {
    async fn prove_current(&self, recorded: Option<Version>) {
        if let Some(recorded) = recorded.filter(|version| version.number().is_some())
            && timeout(EVENT_PATIENCE, self.reach(&recorded)).await.is_ok()
        {
            return;
        }
        // Asked for before waiting for a first snapshot, which then usually reaches it.
        let now = loop {
            match self.server_version().await {
                Ok(version) => break version,
                Err(error) => {
                    tracing::warn!(resource = %self.0.resource, error = error.to_string(), "cannot catch up")
                }
            }
            sleep(RETRY_DELAY).await;
        };
        self.0.wait_for_snapshot().await;
        if self.has_seen(&Write::Stored(ObjectKey::default(), now.clone())) {
            return;
        }
        self.0.takeover.order.send_replace(Some(Order::Bookmark));
        if timeout(BOOKMARK_PATIENCE, self.reach(&now)).await.is_err() {
            self.0.takeover.order.send_replace(Some(Order::Relist));
            self.reach(&now).await;
        }
    }

    async fn server_version(&self) -> Result<Version, Error> {
        let request = self.0.scope.request(&self.0.resource).query("limit", 1).accept(Accept::Metadata);
        let mut list = self.0.client.list(&request).await?;
        while list.next_batch().await?.is_some() {}
        Ok(list.finish()?.resource_version.as_str().into())
    }

    async fn reach(&self, version: &Version) {
        let (wake, woken) = oneshot::channel();
        let write = Write::Stored(ObjectKey::default(), version.clone());
        self.when_seen(write, Box::new(move || wake.send(()).unwrap_or_default()));
        woken.await.unwrap_or_default();
    }
}
