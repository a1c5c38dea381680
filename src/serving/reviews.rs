//! Asks a cluster about callers, and remembers its answers briefly.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::Result;
use kcm_client::{Client, Config, Error, Pacing, Request, Resource};
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::{flags, upstream};

const REMEMBERED: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Callers need no credentials to cause a review, so their rate is limited.
const PACING: Pacing = Pacing::Rate { interval: Duration::from_millis(20), burst: 100 };

pub(super) struct Reviews {
    pub client: Client,
    resource: Resource,
    /// By spec: the status, and when it was asked for.
    answers: Mutex<LruCache<String, (Value, Instant)>>,
}

impl Reviews {
    /// `None` if no kubeconfig is given and this is not a pod.
    pub fn new(kubeconfig: &str, resource: Resource) -> Result<Option<Self>> {
        let config = match flags::path(kubeconfig) {
            Some(path) => Some(Config::from_kubeconfig(&path)?),
            None => Config::load(None, None).ok(),
        };
        let client =
            config.map(|config| upstream::client(&config, PACING, &Handle::current())).transpose()?;
        Ok(client.map(|client| Self { client, resource, answers: Mutex::new(LruCache::sparse(REMEMBERED)) }))
    }

    /// The status of a review with this spec. `lifetime` says how long an earlier one holds.
    pub async fn review(&self, spec: Value, lifetime: impl Fn(&Value) -> Duration) -> Result<Value, Error> {
        let (key, asked) = (spec.to_string(), Instant::now());
        if let Some((status, _)) =
            self.answers.lock().get(&key).filter(|(status, at)| at.elapsed() < lifetime(status))
        {
            return Ok(status.clone());
        }
        let reply =
            self.client.send(&Request::create(self.resource.collection(""), &json!({"spec": spec}))).await?;
        let status = reply.json::<Value>()?.get("status").cloned().unwrap_or_default();
        self.answers.lock().put(key, (status.clone(), asked));
        Ok(status)
    }
}
