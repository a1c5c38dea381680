//! Runs the election on a thread and a connection of its own, where no load on the controllers can delay it.

use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kcm_client::election::{Elector, Handover, Settings};
use kcm_client::events::ObjectReference;
use kcm_client::{Config, Fence, Pacing};
use tokio::sync::oneshot;
use tokio::time::timeout;

const RELEASE_LIMIT: Duration = Duration::from_secs(5);

/// A handle on the election's thread. Dropping it ends the renewals and leaves the Lease to expire.
pub struct Leadership {
    /// Fires on becoming leader.
    pub won: oneshot::Receiver<Victory>,
    ended: oneshot::Receiver<Result<()>>,
    resign: oneshot::Sender<Option<Handover>>,
}

pub struct Victory {
    pub lease: ObjectReference,
    /// Empty unless the predecessor left a record.
    pub handover: Handover,
}

impl Leadership {
    pub fn campaign(config: &Config, settings: Settings, fence: Fence) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = crate::upstream::client(config, Pacing::Adaptive, runtime.handle())?;
        let elector = Elector::new(client.for_component("leader-election")?, settings, fence);
        let ((announce, won), (report, ended)) = (oneshot::channel(), oneshot::channel());
        let (resign, resignation) = oneshot::channel();
        let thread = thread::Builder::new().name("election".to_owned());
        thread
            .spawn(move || drop(report.send(runtime.block_on(take_part(elector, announce, resignation)))))?;
        Ok(Self { won, ended, resign })
    }

    /// Ends with the reason when leadership is lost.
    pub async fn lost(&mut self) -> anyhow::Error {
        (&mut self.ended)
            .await
            .ok()
            .and_then(Result::err)
            .unwrap_or_else(|| anyhow!("the election has stopped"))
    }

    /// Frees the Lease if we hold it. Call this only when no write is under way.
    pub async fn resign(self, handover: Option<Handover>) {
        drop(self.resign.send(handover));
        let released = async { timeout(RELEASE_LIMIT, self.ended).await?? };
        if let Err(error) = released.await {
            tracing::warn!(error = format!("{error:#}"), "cannot release the Lease; it will expire");
        }
    }
}

async fn take_part(
    mut elector: Elector,
    announce: oneshot::Sender<Victory>,
    mut resignation: oneshot::Receiver<Option<Handover>>,
) -> Result<()> {
    let handover = tokio::select! {
        handover = elector.acquire() => handover.unwrap_or_default(),
        _ = &mut resignation => return Ok(()),
    };
    drop(announce.send(Victory { lease: elector.reference(), handover }));
    let handover = tokio::select! {
        lost = elector.hold() => return Err(lost.into()),
        handover = resignation => handover?,
    };
    Ok(elector.release(handover.as_ref()).await?)
}
