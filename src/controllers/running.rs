//! Builds controllers under their accounts, and runs each on a thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use kcm_client::Stop;
use kcm_client::metrics::registered;
use kcm_runtime::{AnyController, Ending};
use prometheus::{IntGaugeVec, Opts};
use tokio::sync::mpsc;

use super::{Entry, Parts};
use crate::upstream;

const ACCOUNT_NAMESPACE: &str = "kube-system";
/// How long requests already sent get to finish. Well inside a pod's default grace period of 30 s.
const STOP_GRACE: Duration = Duration::from_secs(10);
/// How long the last writes get to show in the caches. Longer would cost the successor more than it saves.
const DRAIN_LIMIT: Duration = Duration::from_millis(500);

pub struct Built {
    /// The canonical one, for `--controllers`.
    name: &'static str,
    workers: usize,
    pub controller: Box<dyn AnyController>,
}

/// The client in `parts` is the manager's own.
pub fn build(entry: &Entry, parts: &Parts<'_>) -> Result<Vec<Built>> {
    let (flags, manager) = (parts.flags, parts.client);
    let client = if flags.use_service_account_credentials && !entry.is_privileged {
        manager.for_service_account(ACCOUNT_NAMESPACE, entry.component)?
    } else {
        manager.for_component(entry.component)?
    };
    let client = client.with_rate_times(entry.rate.0, entry.rate.1);
    let built =
        |controller| Built { name: entry.names[0], workers: (entry.workers)(flags).into(), controller };
    Ok(entry.build(&Parts { client: &client, ..*parts })?.into_iter().map(built).collect())
}

/// Runs each controller on a thread of its own until `stop`, then waits for them to end.
pub async fn run_controllers(controllers: Vec<Built>, stop: &Stop) -> Result<Ending> {
    let (ended, mut endings) = mpsc::unbounded_channel();
    let options = Opts::new("running_managed_controllers", "1 for each controller that runs here.");
    let running = registered(IntGaugeVec::new(options, &["manager", "name"]));
    for Built { name, workers, controller } in controllers {
        running.with_label_values(&[upstream::NAME, name]).set(1);
        let (ended, stop) = (ended.clone(), stop.clone());
        thread::Builder::new().name(name.to_owned()).spawn(move || {
            let ending =
                catch_unwind(AssertUnwindSafe(|| controller.run(workers, &stop).settle(DRAIN_LIMIT)));
            ended.send((name, ending.unwrap_or(Ending::InDoubt))).unwrap_or_default();
        })?;
    }
    drop(ended);
    tokio::select! {
        biased;
        () = stop.cancelled() => tracing::info!("stopping"),
        Some((name, _)) = endings.recv() => bail!("{name} has stopped unexpectedly"),
    }
    let all_ended = async {
        let mut worst = Ending::Seen;
        while let Some((_, ending)) = endings.recv().await {
            worst = worst.max(ending);
        }
        worst
    };
    Ok(tokio::time::timeout(STOP_GRACE, all_ended).await.unwrap_or_else(|_| {
        tracing::warn!("exiting with requests still unanswered");
        Ending::InDoubt
    }))
}
