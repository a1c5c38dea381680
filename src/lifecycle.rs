//! Start and stop, in order.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use kcm_client::events::{ApiRecorder, EventRecorder, Severity};
use kcm_client::{Client, Config, Error, Fence, Path, Request, Stop};
use kcm_informer::Factory;
use kcm_runtime::Ending;
use tokio::signal::unix::{SignalKind, signal};

use crate::controllers::running::{build, run_controllers};
use crate::controllers::{self, Parts};
use crate::flags::Flags;
use crate::leadership::Leadership;
use crate::serving::{self, Status};
use crate::upstream;

const CONNECT_RETRY: Duration = Duration::from_secs(2);
/// Time to take a free Lease. Snapshots that are asked for after that need no proof that they are current.
const ELECTION_HEAD_START: Duration = Duration::from_millis(300);

pub fn run(flags: &Flags) -> Result<()> {
    let connected = Arc::new(OnceLock::<Client>::new());
    let moderated = connected.clone();
    // One thread does all I/O: decoding and syncs have their own, and every further one costs wake-ups.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .on_thread_park(move || moderated.get().into_iter().for_each(Client::moderate_wakeups))
        .build()?;
    let outcome = runtime.block_on(serve(flags, &connected));
    // A name look-up that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

async fn serve(flags: &Flags, connected: &OnceLock<Client>) -> Result<()> {
    let (selection, election) = (controllers::select(&flags.controllers)?, flags.election.settings()?);
    let (config, stop, fence) = (flags.config()?, stop_on_signal()?, Fence::default());
    let runtime = tokio::runtime::Handle::current();
    let client = upstream::client(&config, flags.pacing(), &runtime)?;
    let for_writing = |client: &Client| {
        if election.is_some() { client.behind(fence.clone()) } else { client.clone() }.until(stop.clone())
    };
    let (writer, clusters) =
        (for_writing(&client), Arc::new(flags.clusters(&config, &runtime, for_writing)?));
    let factory = Arc::new(
        Factory::new(client.for_component("shared-informers")?)?.with_min_resync(flags.min_resync_period),
    );
    let parts = Parts { flags, config: &config, factory: &factory, client: &writer, clusters: &clusters };
    let mut controllers = Vec::new();
    for entry in selection.runnable(flags) {
        controllers.extend(build(entry, &parts)?);
    }

    // The port comes first, so that probes are answered while we wait for the API server.
    let monitors = controllers.iter().map(|built| built.controller.monitor()).collect();
    let status = Arc::new(Status::new(
        flags,
        factory.clone(),
        clusters.clone(),
        monitors,
        election.as_ref().zip(Some(&fence)),
    ));
    serving::start(&flags.serving, status.clone())?;
    let Some(contact) = stop.run_until_cancelled(first_contact(&client, &config, &status)).await else {
        return Ok(());
    };
    contact?;
    connected.get_or_init(|| client);
    selection.log_obstacles(flags);
    // Informers run until the exit: a standby keeps them warm, and a stopping leader reads its last writes.
    let start_informers = || factory.start(&Stop::new());
    clusters.start(&Stop::new());

    let Some(settings) = election else {
        start_informers();
        return run_controllers(controllers, &stop).await.map(drop);
    };
    let identity = settings.identity.clone();
    tracing::info!(
        identity,
        lease = format!("{}/{}", settings.namespace, settings.name),
        "standing for election"
    );
    let mut leadership = Leadership::campaign(&config, settings, fence)?;
    let campaign = async {
        if let Ok(won) = tokio::time::timeout(ELECTION_HEAD_START, &mut leadership.won).await {
            return won;
        }
        start_informers();
        (&mut leadership.won).await
    };
    let Some(victory) = stop.run_until_cancelled(campaign).await.transpose()? else {
        leadership.resign(None).await;
        return Ok(());
    };
    tracing::info!(identity, "became leader");
    let message = format!("{identity} became leader");
    ApiRecorder::new(&writer, upstream::NAME).record(
        &victory.lease,
        Severity::Normal,
        "LeaderElection",
        &message,
    );
    factory.take_over(&victory.handover);
    clusters.take_over();
    start_informers();

    let ending = tokio::select! {
        lost = leadership.lost() => return Err(lost),
        ending = run_controllers(controllers, &stop) => ending?,
    };
    match ending {
        Ending::Seen => leadership.resign(Some(factory.handover())).await,
        Ending::Answered => leadership.resign(None).await,
        Ending::InDoubt => tracing::warn!("leaving the Lease to expire, since a write may still land"),
    }
    Ok(())
}

fn stop_on_signal() -> Result<Stop> {
    let stop = Stop::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}

/// Waits until the server answers at all. A certificate that we do not trust will not mend itself.
async fn first_contact(client: &Client, config: &Config, status: &Status) -> Result<()> {
    let server = config.server().as_str();
    loop {
        match client.send(&Request::get(Path::root("version"))).await {
            Ok(_) | Err(Error::Api(_) | Error::Decode(_)) => break,
            Err(error @ Error::Untrusted(_)) => bail!("{server}: {error}"),
            Err(error) => {
                tracing::warn!(server, error = error.to_string(), "waiting for the API server");
                *status.unreachable.lock() = Some(error.to_string());
            }
        }
        tokio::time::sleep(CONNECT_RETRY).await;
    }
    *status.unreachable.lock() = None;
    tracing::info!(server, version = env!("CARGO_PKG_VERSION"), "connected");
    Ok(())
}
