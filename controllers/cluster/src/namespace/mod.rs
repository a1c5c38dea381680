//! Empties namespaces that are being deleted, then removes their `kubernetes` finalizer.
//!
//! It goes by fresh lists and never by a cache, and finalizes only once every kind has been seen to be empty.

mod conditions;
mod content;

use std::time::{Duration, Instant};

use anyhow::bail;
use content::Remains;
use jiff::Timestamp;
use kcm_client::Client;
use kcm_common::outcomes::unless_gone;
use kcm_informer::{Cached, Change, Discovery, Factory};
use kcm_model::Namespace;
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::json;

/// The name of this controller's service account.
pub const COMPONENT: &str = "namespace-controller";

const FINALIZER: &str = "kubernetes";
/// Until every API server has heard of the deletion, one of them may still admit new content.
const ADMISSION_GRACE: Duration = Duration::from_secs(5);
/// Content that is on its way out is looked at again, at intervals that grow between these.
const SOONEST_RECHECK: Duration = Duration::from_secs(1);
const LATEST_RECHECK: Duration = Duration::from_secs(15);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

struct Emptier {
    discovery: Discovery,
    sync_period: Option<Duration>,
}

/// The controller. A namespace that is being deleted is looked at at least every `sync_period`.
pub fn controller(
    factory: &Factory,
    client: &Client,
    sync_period: Option<Duration>,
) -> Result<Box<dyn AnyController>> {
    let discovery = factory.discovery()?;
    let builder = Builder::with_queue_name(COMPONENT, "namespace", client, &factory.informer()?)
        .only_on(needs_work)
        .discovers(&discovery)
        .retries_within(LONGEST_RETRY.min(sync_period.unwrap_or(Duration::MAX)));
    Ok(Box::new(builder.build(Emptier { discovery, sync_period })))
}

/// Our own status writes are no news.
fn needs_work(change: &Change<Namespace>) -> bool {
    let new = change.object();
    let differs =
        |old: &Namespace| old.meta().deletion != new.meta().deletion || old.finalizers() != new.finalizers();
    new.meta().is_terminating() && change.previous().is_none_or(|old| differs(old))
}

impl Reconciler for Emptier {
    type Object = Namespace;
    /// When the deletion was first seen.
    type State = Option<Instant>;

    fn sync(
        &self,
        namespace: &Namespace,
        seen: &mut Option<Instant>,
        writer: &mut Writer<'_>,
    ) -> Result<Next> {
        let meta = namespace.meta();
        if !meta.is_terminating() || namespace.finalizers().is_empty() {
            return Ok(Next::Idle);
        }
        let seen = *seen.get_or_insert_with(Instant::now);
        if let Some(left) = writer.time_left(seen, ADMISSION_GRACE) {
            return Ok(Next::After(left));
        }

        let discovered = self.discovery.fresh_kinds();
        let kinds = self.discovery.kinds();
        let mut remains = Remains::default();
        if !remains.sweep(&kinds.catalog, meta, writer)? {
            return Ok(Next::Idle);
        }
        let blind_spot = discovered
            .map_or_else(|error| Some(error.to_string()), |_| conditions::undiscovered(&kinds.undiscovered));
        let conditions =
            conditions::updated(namespace.conditions(), blind_spot.as_deref(), &remains, Timestamp::now());
        let failure = blind_spot.or_else(|| remains.failures.first().cloned());
        let is_empty = failure.is_none() && remains.objects.is_empty();

        let others: Vec<_> =
            namespace.finalizers().iter().filter(|&finalizer| finalizer != FINALIZER).collect();
        let is_about_to_vanish = is_empty && others.is_empty() && meta.finalizers.is_empty();
        let needs_status = !is_about_to_vanish && conditions != *namespace.conditions();
        if needs_status {
            writer.replace_status(namespace, &json!({"conditions": conditions}))?;
        }
        if let Some(failure) = failure {
            bail!("cannot remove all content: {failure}");
        }
        if !is_empty {
            writer.waits_for(format!(
                "the deletion of {}",
                Vec::from_iter(remains.objects.into_keys()).join(", ")
            ));
            let recheck = (seen.elapsed() / 8).clamp(SOONEST_RECHECK, LATEST_RECHECK);
            return Ok(Next::earliest([Some(recheck), self.sync_period]));
        }
        if needs_status {
            // Finalizing needs the version that the status has just been given.
            return Ok(Next::After(Duration::ZERO));
        }
        if others.len() < namespace.finalizers().len() {
            unless_gone(writer.update_through(
                namespace,
                "finalize",
                "spec",
                &json!({"finalizers": others}),
            ))?;
        }
        Ok(Next::earliest([self.sync_period.filter(|_| !others.is_empty())]))
    }
}
