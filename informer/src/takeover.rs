//! Brings a standby's warm cache up to date with the previous leader's writes.
//!
//! A list returns etcd's global version, which a quiet but current store may not reach for a minute. So the
//! cheapest proof is tried first: the predecessor's own record, then a bookmark on demand, and only then a relist.

use std::sync::Arc;
use std::time::Duration;

use kcm_client::{Accept, Error};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::backoff::Backoff;
use crate::link::Link;
use crate::registry::AnyInformer;
use crate::{Freshness, ObjectKey, Version, Write};

/// How long the events of a predecessor's last writes get to arrive.
const EVENT_PATIENCE: Duration = Duration::from_millis(500);
const BOOKMARK_PATIENCE: Duration = Duration::from_secs(3);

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

    pub fn is_in_progress(&self) -> bool {
        *self.in_progress.borrow()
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

/// Has the informer's controllers wait until its store is proved current. `recorded` is the predecessor's word.
pub(crate) fn catch_up(informer: Arc<dyn AnyInformer>, recorded: Option<Version>) {
    let link = informer.sink();
    // A first snapshot that is still to come is no proof: it may have been asked for before the takeover.
    link.takeover.in_progress.send_replace(true);
    link.client.runtime().spawn(link.retired.clone().run_until_cancelled_owned(async move {
        let link = informer.sink();
        prove_current(&link, &*informer, recorded).await;
        link.takeover.order.send_replace(None);
        link.takeover.in_progress.send_replace(false);
    }));
}

async fn prove_current(link: &Link, store: &dyn Freshness, recorded: Option<Version>) {
    if let Some(recorded) = recorded.filter(|version| version.number().is_some())
        && timeout(EVENT_PATIENCE, reach(store, &recorded)).await.is_ok()
    {
        return;
    }
    // Asked for before waiting for a first snapshot, which then usually reaches it.
    let mut backoff = Backoff::default();
    let now = loop {
        match server_version(link).await {
            Ok(version) => break version,
            Err(error) => {
                tracing::warn!(resource = %link.resource, error = error.to_string(), "cannot catch up")
            }
        }
        sleep(backoff.next(Instant::now(), 0.0)).await;
    };
    link.wait_for_snapshot().await;
    if store.has_seen(&Write::Stored(ObjectKey::default(), now.clone())) {
        return;
    }
    link.takeover.order.send_replace(Some(Order::Bookmark));
    if timeout(BOOKMARK_PATIENCE, reach(store, &now)).await.is_err() {
        link.takeover.order.send_replace(Some(Order::Relist));
        reach(store, &now).await;
    }
}

async fn server_version(link: &Link) -> Result<Version, Error> {
    let request = link.scope.request(&link.resource).query("limit", 1).accept(Accept::Metadata);
    let mut list = link.client.list(&request).await?;
    while list.next_batch().await?.is_some() {}
    Ok(list.finish()?.resource_version.as_str().into())
}

async fn reach(store: &dyn Freshness, version: &Version) {
    let (wake, woken) = oneshot::channel();
    let write = Write::Stored(ObjectKey::default(), version.clone());
    store.when_seen(write, Box::new(move || wake.send(()).unwrap_or_default()));
    woken.await.unwrap_or_default();
}
