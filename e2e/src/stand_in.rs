//! Plays a part of a cluster that only reacts to objects, one at a time.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use kcm_client::{Accept, Client, Error, EventType, Path, Request};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::{Api, runtime};

const RECONNECT_DELAY: Duration = Duration::from_millis(200);
const AT_ONCE: usize = 16;

/// Reacts until dropped.
pub(crate) struct StandIn(JoinHandle<()>);

impl StandIn {
    /// Sends, in order, the requests with which `react` answers each state of an object.
    pub fn start(
        api: &Api,
        collection: Path,
        react: impl Fn(&Value) -> Vec<Request> + Send + Sync + 'static,
    ) -> Self {
        let client = api.client().clone();
        Self(runtime().spawn(async move {
            // A new watch starts with every object, so whatever failed is tried again.
            loop {
                let _ = serve(&client, collection.clone(), &react).await;
                tokio::time::sleep(RECONNECT_DELAY).await;
            }
        }))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn serve(
    client: &Client,
    collection: Path,
    react: &impl Fn(&Value) -> Vec<Request>,
) -> Result<(), Error> {
    let mut watch = client.watch(Request::get(collection)).await?;
    while let Some(events) = watch.next_batch().await? {
        let mut reactions = Vec::new();
        for event in events.iter().filter(|event| event.event_type == EventType::Present) {
            reactions.push(send_in_order(client, react(&event.object.json()?)));
        }
        stream::iter(reactions).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
    }
    Ok(())
}

async fn send_in_order(client: &Client, requests: Vec<Request>) -> Result<(), Error> {
    for request in requests {
        match client.send(&request.accept(Accept::Metadata)).await {
            Err(error) if !matches!(error.code(), Some(404 | 409)) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
