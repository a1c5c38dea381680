//! Leader election on a Lease, compatible with client-go's.
//!
//! A Lease is timed on the local clock from when it was last seen to change. Its timestamps are never compared
//! with ours, so clock skew does not matter.

mod lease;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1;
use lease::Lease;
use serde_json::Value;
use tokio::time::{sleep, sleep_until, timeout, timeout_at};

use crate::events::ObjectReference;
use crate::{Client, Error, Fence, Request, Resource, WatchStream};

const LEASES: Resource = Resource::of::<v1::Lease>();
/// A candidate's polls are up to this many retry periods later than due.
const JITTER: f64 = 1.2;

/// For each resource, a version that reflects every write of the leader that recorded it.
pub type Handover = BTreeMap<String, String>;

/// Which Lease, and how it is timed.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The Lease's namespace.
    pub namespace: String,
    /// The Lease's name.
    pub name: String,
    /// Unique to this process.
    pub identity: String,
    /// How long others wait after the last renewal that they saw.
    pub lease_duration: Duration,
    /// How long a leader goes on after its last renewal.
    pub renew_deadline: Duration,
    /// The time between renewals, and between a candidate's polls.
    pub retry_period: Duration,
}

/// Leadership has ended without a release.
#[derive(Debug, thiserror::Error)]
#[error("lost the leader election: {0}")]
pub struct Lost(String);

/// One process's part in an election.
pub struct Elector {
    client: Client,
    settings: Settings,
    fence: Fence,
    /// The Lease as last read or written, and when its spec was first seen like this.
    observed: Option<(Lease, Instant)>,
}

impl Settings {
    /// Checks that a leader stops before anyone else can start, and has time to renew.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.lease_duration <= self.renew_deadline {
            return Err("the lease duration must be longer than the renew deadline");
        }
        if self.retry_period.is_zero()
            || self.renew_deadline.as_secs_f64() <= JITTER * self.retry_period.as_secs_f64()
        {
            return Err("the retry period must be positive, and the renew deadline over 1.2 times as long");
        }
        Ok(())
    }
}

impl Elector {
    /// A candidate that keeps `fence` open while it leads. Give it a client that nothing else can hold up.
    pub fn new(client: Client, settings: Settings, fence: Fence) -> Self {
        Self { client, settings, fence, observed: None }
    }

    /// Waits until this process leads. Returns what its predecessor recorded, if anything.
    pub async fn acquire(&mut self) -> Option<Handover> {
        let mut changes = None;
        loop {
            let mut pause = self.settings.retry_period.mul_f64(1.0 + JITTER * fastrand::f64());
            match self.try_to_acquire().await {
                Ok(Ok(handover)) => return handover,
                Ok(Err(expires_in)) => pause = pause.min(expires_in),
                Err(error) if error.code() == Some(409) => {}
                Err(error) => {
                    tracing::warn!(error = error.to_string(), "cannot take part in the leader election")
                }
            }
            drop(timeout(pause, self.next_change(&mut changes)).await);
        }
    }

    /// Renews until that fails for too long or someone else holds the Lease. The fence is shut by then.
    pub async fn hold(&mut self) -> Lost {
        let mut cause = "it was not renewed in time".to_owned();
        while let Some(deadline) = self.fence.deadline().filter(|_| self.fence.is_open()) {
            sleep_until(deadline.min(Instant::now() + self.settings.retry_period).into()).await;
            if !self.fence.is_open() {
                break;
            }
            match timeout_at(deadline.into(), self.renew()).await {
                Ok(Ok(true)) | Err(_) => {}
                Ok(Ok(false)) => {
                    self.fence.move_to(Instant::now());
                    cause = "someone else has the Lease".to_owned();
                }
                Ok(Err(error)) => {
                    tracing::warn!(error = error.to_string(), "cannot renew the Lease");
                    cause = error.to_string();
                }
            }
        }
        Lost(cause)
    }

    /// Shuts the fence and frees the Lease, so that a successor need not wait for it to expire.
    pub async fn release(&mut self, handover: Option<&Handover>) -> Result<(), Error> {
        self.fence.move_to(Instant::now());
        let identity = self.settings.identity.clone();
        let release =
            |lease: &Lease| (lease.holder() == identity).then(|| lease.released(handover, Timestamp::now()));
        self.update(release).await.map(drop)
    }

    /// The Lease, for Events about it.
    pub fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(LEASES.api_version.into()),
            kind: Some(LEASES.kind.into()),
            namespace: Some(self.settings.namespace.clone()),
            name: Some(self.settings.name.clone()),
            uid: self.observed.as_ref().and_then(|(lease, _)| lease.uid()).map(str::to_owned),
            ..ObjectReference::default()
        }
    }

    /// The inner error is the time until the present holder's claim expires.
    async fn try_to_acquire(&mut self) -> Result<Result<Option<Handover>, Duration>, Error> {
        let (lease, since) = self.read().await?;
        let expires_in = lease.duration().saturating_sub(since.elapsed());
        if !lease.holder().is_empty() && lease.holder() != self.settings.identity && !expires_in.is_zero() {
            return Ok(Err(expires_in));
        }
        let sent = Instant::now();
        self.write(
            &lease,
            &lease.held_by(&self.settings.identity, self.settings.lease_duration, Timestamp::now()),
        )
        .await?;
        self.fence.move_to(sent + self.settings.renew_deadline);
        Ok(Ok(lease.handover()))
    }

    /// Returns whether the Lease is still ours.
    async fn renew(&mut self) -> Result<bool, Error> {
        // Timed from before the request: others may start their clocks as soon as it lands.
        let (sent, Settings { identity, lease_duration, renew_deadline, .. }) =
            (Instant::now(), self.settings.clone());
        let renewal = |lease: &Lease| {
            (lease.holder() == identity).then(|| lease.held_by(&identity, lease_duration, Timestamp::now()))
        };
        let renewed = self.update(renewal).await?;
        if renewed {
            self.fence.move_to(sent + renew_deadline);
        }
        Ok(renewed)
    }

    /// Writes an edit of the Lease as last seen or, if that fails, as it is now. Returns whether there was one.
    async fn update(&mut self, edit: impl Fn(&Lease) -> Option<Value>) -> Result<bool, Error> {
        if let Some((lease, _)) = self.observed.clone()
            && let Some(edited) = edit(&lease)
            && self.write(&lease, &edited).await.is_ok()
        {
            return Ok(true);
        }
        let (lease, _) = self.read().await?;
        let Some(edited) = edit(&lease) else { return Ok(false) };
        self.write(&lease, &edited).await.map(|()| true)
    }

    async fn read(&mut self) -> Result<(Lease, Instant), Error> {
        let lease = match self
            .send(Request::get(LEASES.object(&self.settings.namespace, &self.settings.name)))
            .await
        {
            // Deleting the Lease does not stop its holder, whose claim therefore still has to expire.
            Err(error) if error.is_not_found() => {
                let mut lease = Lease::new(&self.settings.name);
                lease.spec = self.observed.as_ref().map(|(last, _)| last.spec.clone()).unwrap_or_default();
                lease
            }
            outcome => outcome?,
        };
        let unchanged = self.observed.take().filter(|(before, _)| before.spec == lease.spec);
        Ok(self.observed.insert((lease, unchanged.map_or_else(Instant::now, |(_, since)| since))).clone())
    }

    /// `edited` carries the resource version of `lease`, so at most one candidate's write succeeds.
    async fn write(&mut self, lease: &Lease, edited: &Value) -> Result<(), Error> {
        let leases = LEASES.collection(&self.settings.namespace);
        let request = match lease.uid() {
            Some(_) => Request::replace(leases.join(&self.settings.name), edited),
            None => Request::create(leases, edited),
        };
        self.observed = Some((self.send(request).await?, Instant::now()));
        Ok(())
    }

    async fn send(&self, request: Request) -> Result<Lease, Error> {
        let limit = (self.settings.renew_deadline / 2).max(Duration::from_secs(1));
        let reply = timeout(limit, self.client.send(&request)).await;
        Ok(Lease::decode(&reply.map_err(|_| Error::Interrupted(format!("no reply in {limit:?}")))??)?)
    }

    /// Ends when the Lease may have changed. Without a working watch it never does, and polling takes over.
    async fn next_change(&self, changes: &mut Option<WatchStream>) {
        if changes.is_none() {
            let request =
                Request::get(LEASES.collection(&self.settings.namespace)).named(&self.settings.name);
            *changes = self.client.watch(request).await.ok();
        }
        if let Some(stream) = changes
            && let Ok(Some(_)) = stream.next_batch().await
        {
            return;
        }
        *changes = None;
        sleep(Duration::MAX).await;
    }
}
