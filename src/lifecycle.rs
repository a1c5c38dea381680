//! Start and stop, in order.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kcm_client::{Client, Config, Error, Path, Request, Stop};
use kcm_informer::Factory;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::controllers::{self, Runnable};
use crate::flags::Flags;

const CONNECT_RETRY: Duration = Duration::from_secs(2);
/// How long requests already sent get to finish. Well inside a pod's default grace period of 30 s.
const STOP_GRACE: Duration = Duration::from_secs(10);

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
    let chosen = controllers::select(&flags.controllers)?;
    let config = Config::from_kubeconfig(&flags.kubeconfig)?;
    let stop = stop_on_signal()?;
    let client = Client::new(&config, flags.pacing(), tokio::runtime::Handle::current())
        .with_context(|| format!("kubeconfig {:?}: unusable certificate or key", flags.kubeconfig))?
        .until(stop.clone());
    let Some(contact) = stop.run_until_cancelled(first_contact(&client, &config)).await else {
        return Ok(());
    };
    contact?;
    let client = connected.get_or_init(|| client);
    if flags.leader_elect.is_none() {
        tracing::warn!(
            "there is no leader election: run one instance, and pass --leader-elect=false to confirm"
        );
    }

    let factory = Factory::new(client.for_component("shared-informers")?)?;
    let (ended, mut endings) = mpsc::unbounded_channel();
    for entry in chosen {
        let controller = (entry.build)(flags, &factory, &client.for_component(entry.component)?)?;
        spawn(entry.component, controller, stop.clone(), ended.clone())?;
    }
    factory.start(&stop);

    tokio::select! {
        biased;
        () = stop.cancelled() => {}
        Some(name) = endings.recv() => bail!("{name} has stopped unexpectedly"),
    }
    tracing::info!("stopping");
    drop(ended);
    if tokio::time::timeout(STOP_GRACE, async { while endings.recv().await.is_some() {} }).await.is_err() {
        tracing::warn!("exiting with requests still unanswered");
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

/// Runs a controller on a thread of its own, and reports its name to `ended` however that ends.
fn spawn(
    name: &'static str,
    controller: Runnable,
    stop: Stop,
    ended: mpsc::UnboundedSender<&'static str>,
) -> Result<()> {
    thread::Builder::new().name(name.to_owned()).spawn(move || {
        drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| controller(&stop))));
        let _ = ended.send(name);
    })?;
    Ok(())
}
