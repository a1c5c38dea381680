//! An informer's connection to the server. It knows nothing of the cached type, so that the large async code
//! which works on it is compiled once and not for every type.

use std::ops::Deref;

use kcm_client::{Accept, Client, Encoded, Error, Request, Resource, Stop, WatchEvent};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::takeover::Takeover;
use crate::{ObjectKey, Scope, Version};

pub(crate) struct Link {
    pub resource: Resource,
    pub scope: Scope,
    pub accept: Accept,
    pub gathering: std::time::Duration,
    pub client: Client,
    pub synced: watch::Sender<bool>,
    /// A fresh read has shown that the server is ahead of the store.
    pub found_stale: Notify,
    /// Ingest has met an event that it could not place.
    pub lost_track: Notify,
    pub takeover: Takeover,
    /// Why the reflector is not following the server.
    pub failure: Mutex<Option<String>>,
    /// The resource is no longer served, so no further request is made for it.
    pub retired: Stop,
}

/// The store at the near end of a link. What changes it runs on an ingest thread.
pub(crate) trait Sink: Deref<Target = Link> + Send + Sync {
    fn discard_snapshot(&self);
    fn extend_snapshot(&self, objects: &[Encoded]);
    fn install_snapshot(&self, version: Version);
    fn apply_events(&self, events: &[WatchEvent]);
    fn confirm_deleted(&self, key: &ObjectKey);
    fn resync(&self);

    /// Stored objects missing from a snapshot with a gap, which the reflector must ask about one by one.
    fn take_unaccounted(&self) -> Vec<ObjectKey>;

    /// Every change up to this has been applied. Empty before the first snapshot.
    fn version(&self) -> Version;
}

impl Link {
    pub fn new<T: crate::Cached>(resource: Resource, scope: Scope, client: Client) -> Self {
        Self {
            resource,
            scope,
            accept: T::ACCEPT,
            gathering: T::GATHERING,
            client,
            synced: watch::Sender::new(false),
            found_stale: Notify::new(),
            lost_track: Notify::new(),
            takeover: Takeover::new(),
            failure: Mutex::default(),
            retired: Stop::new(),
        }
    }

    pub async fn wait_for_snapshot(&self) {
        drop(self.synced.subscribe().wait_for(|&synced| synced).await);
    }

    pub fn wait_until_usable(&self, stop: &Stop) -> bool {
        let usable = async {
            self.wait_for_snapshot().await;
            self.takeover.wait_until_done().await;
        };
        self.client.runtime().block_on(stop.run_until_cancelled(usable)).is_some()
    }

    /// A consistent list of one object.
    pub fn list_named(
        &self,
        key: &ObjectKey,
        accept: Accept,
    ) -> impl Future<Output = Result<Vec<Encoded>, Error>> + use<> {
        let request = Request::get(self.resource.collection(&key.namespace)).named(&key.name).accept(accept);
        let client = self.client.clone();
        async move { client.list(&request).await?.collect().await }
    }

    /// [`Link::list_named`] for threads outside the runtime.
    pub fn read_named(&self, key: &ObjectKey, accept: Accept) -> Result<Option<Encoded>, Error> {
        Ok(self.client.wait_for(self.list_named(key, accept))?.pop())
    }
}
