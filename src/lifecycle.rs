//! Start and stop, in order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use kcm_client::events::{ApiRecorder, EventRecorder, Severity};
use kcm_client::{Client, Config, Error, Fence, Path, Request, Stop};
use kcm_informer::Factory;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::controllers::{self, Entry, Runnable};
use crate::flags::Flags;
use crate::leadership::Leadership;

/// The name under which the cluster knows us, in Events, audit logs and `managedFields`.
const UPSTREAM_NAME: &str = "kube-controller-manager";
const UPSTREAM_VERSION: &str = "v1.34.3";
const ACCOUNT_NAMESPACE: &str = "kube-system";

const CONNECT_RETRY: Duration = Duration::from_secs(2);
/// How long requests already sent get to finish. Well inside a pod's default grace period of 30 s.
const STOP_GRACE: Duration = Duration::from_secs(10);
/// How long the last writes get to show in the caches. Longer would cost the successor more than it saves.
const DRAIN_LIMIT: Duration = Duration::from_millis(500);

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
    let (chosen, election) = (controllers::select(&flags.controllers)?, flags.election()?);
    let kubeconfig = flags.kubeconfig.as_deref().filter(|path| !path.as_os_str().is_empty());
    let config = Config::load(kubeconfig, flags.master.as_deref().filter(|master| !master.is_empty()))?;
    let stop = stop_on_signal()?;
    let client = Client::new(&config, flags.pacing(), tokio::runtime::Handle::current())?
        .with_user_agent(&user_agent())?;
    let Some(contact) = stop.run_until_cancelled(first_contact(&client, &config)).await else {
        return Ok(());
    };
    contact?;
    let client = connected.get_or_init(|| client);

    // Informers run until the exit: a standby keeps them warm, and a stopping leader reads its last writes.
    let factory = Factory::new(client.for_component("shared-informers")?)?;
    let fence = Fence::default();
    let writer =
        if election.is_some() { client.behind(fence.clone()) } else { client.clone() }.until(stop.clone());
    let controllers =
        chosen.into_iter().map(|entry| build(entry, flags, &factory, &writer)).collect::<Result<_>>()?;
    factory.start(&Stop::new());

    let Some(settings) = election else { return run_controllers(controllers, &stop).await.map(drop) };
    let identity = settings.identity.clone();
    tracing::info!(
        identity,
        lease = format!("{}/{}", settings.namespace, settings.name),
        "standing for election"
    );
    let mut leadership = Leadership::campaign(&config, &user_agent(), settings, fence)?;
    let Some(victory) = stop.run_until_cancelled(&mut leadership.won).await.transpose()? else {
        return leadership.resign(None).await;
    };
    tracing::info!(identity, "became leader");
    let message = format!("{identity} became leader");
    ApiRecorder::new(&writer, UPSTREAM_NAME).record(
        &victory.lease,
        Severity::Normal,
        "LeaderElection",
        &message,
    );
    factory.take_over(&victory.handover);

    let ending = tokio::select! {
        lost = leadership.lost() => return Err(lost),
        ending = run_controllers(controllers, &stop) => ending?,
    };
    match ending {
        Ending::Drained => leadership.resign(Some(factory.handover())).await,
        Ending::Answered => leadership.resign(None).await,
        // A write may still land, so the Lease is left to expire.
        Ending::Abandoned => Ok(()),
    }
}

/// Upstream's, with our own version where it has its commit.
fn user_agent() -> String {
    let architecture = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    format!(
        "{UPSTREAM_NAME}/{UPSTREAM_VERSION} ({}/{architecture}) kcm/{}",
        std::env::consts::OS,
        env!("CARGO_PKG_VERSION")
    )
}

fn build(
    entry: &Entry,
    flags: &Flags,
    factory: &Factory,
    manager: &Client,
) -> Result<(&'static str, Runnable)> {
    let client = if flags.use_service_account_credentials {
        manager.for_service_account(ACCOUNT_NAMESPACE, entry.component)?
    } else {
        manager.for_component(entry.component)?
    };
    Ok((entry.component, (entry.build)(flags, factory, &client)?))
}

/// What became of the controllers' last writes.
enum Ending {
    /// The caches show them all.
    Drained,
    /// None is in flight.
    Answered,
    Abandoned,
}

/// Runs each controller on a thread of its own until `stop`, then waits for them to end.
async fn run_controllers(controllers: Vec<(&'static str, Runnable)>, stop: &Stop) -> Result<Ending> {
    let (ended, mut endings) = mpsc::unbounded_channel();
    for (name, controller) in controllers {
        let (ended, stop) = (ended.clone(), stop.clone());
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            let drained = catch_unwind(AssertUnwindSafe(|| controller(&stop).reach_the_caches(DRAIN_LIMIT)));
            ended.send((name, drained.unwrap_or(false))).unwrap_or_default();
        })?;
    }
    drop(ended);
    tokio::select! {
        biased;
        () = stop.cancelled() => tracing::info!("stopping"),
        Some((name, _)) = endings.recv() => bail!("{name} has stopped unexpectedly"),
    }
    let all_ended = async {
        let mut ending = Ending::Drained;
        while let Some((_, drained)) = endings.recv().await {
            ending = if drained { ending } else { Ending::Answered };
        }
        ending
    };
    Ok(tokio::time::timeout(STOP_GRACE, all_ended).await.unwrap_or_else(|_| {
        tracing::warn!("exiting with requests still unanswered");
        Ending::Abandoned
    }))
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
async fn first_contact(client: &Client, config: &Config) -> Result<()> {
    let server = config.server().as_str();
    loop {
        match client.send(&Request::get(Path::root("version"))).await {
            Ok(_) | Err(Error::Api(_) | Error::Decode(_)) => break,
            Err(error @ Error::Untrusted(_)) => bail!("{server}: {error}"),
            Err(error) => tracing::warn!(server, error = error.to_string(), "waiting for the API server"),
        }
        tokio::time::sleep(CONNECT_RETRY).await;
    }
    tracing::info!(server, version = env!("CARGO_PKG_VERSION"), "connected");
    Ok(())
}
