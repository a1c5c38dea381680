//! The controller of Jobs.
//!
//! Goal: pods run until enough have succeeded or too many have failed, and each is counted exactly once. A finalizer
//! keeps an ended pod until the Job's status names it, and the name becomes a count when the finalizer is gone. So
//! a sync acts on pods, then writes the status, and only then removes finalizers.

mod backoff;
mod finalizers;
mod indexes;
mod ledger;
mod manifest;
mod metrics;
mod orphans;
mod policies;
mod staffing;
mod tally;
mod verdict;

use std::sync::Arc;
use std::time::{Duration, Instant};

use backoff::Backoff;
use jiff::Timestamp;
use kcm_client::Client;
use kcm_client::events::Severity::{Normal, Warning};
use kcm_common::claiming::{Children, Claims, adopters};
use kcm_common::pods;
use kcm_informer::{Cached, Change, Factory, Typed};
use kcm_model::job::{COMPLETE, FAILED, Status, TRACKING_FINALIZER};
use kcm_model::{Job, Pod};
use kcm_runtime::{AnyController, Builder, IfChanged, Next, Reconciler, Result, Writer, predicates};
use ledger::{Moves, SUSPENDED};
pub use orphans::controller as orphans_controller;
use staffing::Staffing;
use tally::Tally;

use crate::time::{remaining, whole_second};

/// The name of this controller's service account, and its name in Events.
pub const COMPONENT: &str = "job-controller";

/// How long changes to a Job's pods gather before one sync counts them all.
const BATCH: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

struct Runner {
    pods: Children<Pod>,
}

#[derive(Default)]
struct State {
    backoff: Backoff,
    is_reported_as_external: bool,
}

/// The controller. Run [`orphans_controller`] beside it.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let (own, pods) = (factory.informer::<Job>()?, factory.informer::<Pod>()?);
    let running =
        |change: &Change<Job>| change.object().ending().is_none().then(|| change.object().meta().key.clone());
    let builder = Builder::with_queue_name(COMPONENT, "job", client, &own)
        .only_on(move |change| running(change).is_some() && predicates::generation_changed(change))
        .watches_after(BATCH, &own, move |change| change.previous().and(running(change)))
        .owns_after(BATCH, &pods, |change| {
            pods::changed(change, |pod| {
                (pod.has_finished(), pod.meta.is_terminating(), &pod.meta.finalizers, &pod.details().job)
            })
        })
        .watches(&pods, adopters(&own))
        .retries_within(LONGEST_RETRY);
    Ok(Box::new(builder.build(Runner { pods: Children::new(&pods) })))
}

impl Reconciler for Runner {
    type Object = Job;
    type State = State;

    fn sync(&self, job: &Job, state: &mut State, writer: &mut Writer<'_>) -> Result<Next> {
        if let Some(manager) = job.spec.external_manager() {
            if !std::mem::replace(&mut state.is_reported_as_external, true) {
                metrics::left_to(manager);
            }
            return Ok(Next::Idle);
        }
        if job.ending().is_some() {
            return Ok(Next::Idle);
        }
        let (started, mut moves) = (Instant::now(), Moves::default());
        let outcome = match self.claim(job, writer) {
            Ok(Some(pods)) => advance(job, &pods, &mut state.backoff, &mut moves, writer),
            other => other.map(|_| Next::After(BATCH)),
        };
        metrics::synced(&job.spec, outcome.is_ok(), &moves, started.elapsed());
        outcome
    }
}

impl Runner {
    /// Returns `None` after adopting a pod, since the cached one still lacks the finalizer.
    fn claim(&self, job: &Job, writer: &mut Writer<'_>) -> Result<Option<Vec<Arc<Pod>>>> {
        let (meta, selector) = (job.meta(), &job.spec.selector);
        let claims = Claims {
            finalizer: Some(TRACKING_FINALIZER),
            ..Claims::plan(meta, selector, self.pods.candidates(meta, selector))
        };
        let adopts = !claims.adopt.is_empty();
        Ok(Some(claims.apply(&Job::RESOURCE, meta, &Pod::RESOURCE, writer)?).filter(|_| !adopts))
    }
}

fn advance(
    job: &Job,
    pods: &[Arc<Pod>],
    backoff: &mut Backoff,
    moves: &mut Moves,
    writer: &mut Writer<'_>,
) -> Result<Next> {
    let (tally, now) = (Tally::new(job, pods), Timestamp::now());
    let verdict = verdict::reach(&tally, whole_second(now));
    let (mut outcome, mut put_off) = (Ok(()), None);
    if verdict.is_some() {
        outcome = dismiss(&tally.active, moves, writer);
    } else if !job.meta().is_terminating() {
        match staffing::plan(&tally, backoff.after(&tally.news), now) {
            Staffing::Delete(surplus) => {
                // Without its finalizer a pod that we delete is not taken for a failure.
                let (freed, freeing) = finalizers::remove(&surplus, finalizers::Only::Unchanged, writer);
                outcome = dismiss(&freed, moves, writer).and(freeing);
            }
            Staffing::Create { count, indexes, next_in } => {
                (outcome, put_off) = (create(&tally, count, &indexes, moves, writer), next_in);
            }
        }
    }

    let entry = ledger::enter(&tally, verdict, moves, whole_second(now));
    let deadline =
        entry.status.start_time.zip(job.spec.active_deadline_seconds).filter(|_| !job.spec.suspend);
    let deadline = deadline.and_then(|(start, seconds)| remaining(start, seconds, now));
    writer.retry_within(deadline);
    if writer.change_status(job, &job.status, &entry.status, IfChanged::Fail)? {
        report(job, &entry.status, writer);
    }
    metrics::entered(&tally, &entry);
    *backoff = backoff.after(&entry.recorded);
    finalizers::remove(&entry.released, finalizers::Only::SamePod, writer).1.and(outcome)?;
    Ok(Next::earliest([put_off, deadline]))
}

fn dismiss(victims: &[&Pod], moves: &mut Moves, writer: &mut Writer<'_>) -> Result<()> {
    let (deleted, failure) = pods::delete(writer, victims);
    moves.deleted.extend(deleted.iter().map(|pod| pod.meta.uid.clone()));
    failure.map_or(Ok(()), |failure| Err(failure.into()))
}

fn create(
    tally: &Tally<'_>,
    count: usize,
    indexes: &[u32],
    moves: &mut Moves,
    writer: &mut Writer<'_>,
) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    let (manifest, namespace) = (manifest::of(tally.job)?, &tally.job.meta().key.namespace);
    let creation = match tally.job.spec.is_indexed() {
        true => pods::create(writer, namespace, &manifest, indexes, |pod, &index| {
            manifest::assign(pod, tally, index)
        }),
        false => pods::create(writer, namespace, &manifest, &vec![""; count], |_, _| {}),
    };
    moves.created = creation.pods.len();
    metrics::created(tally, &creation);
    creation.failure.map_or(Ok(()), |failure| Err(failure.into()))
}

/// Records the Events for a status that has just been written.
fn report(job: &Job, new: &Status, writer: &Writer<'_>) {
    if let Some(suspension) =
        new.conditions.get(SUSPENDED).filter(|&new| Some(new) != job.status.conditions.get(SUSPENDED))
    {
        writer.event(Normal, if job.spec.suspend { "Suspended" } else { "Resumed" }, &suspension.message);
    }
    if let Some(failure) = new.conditions.holding(FAILED) {
        writer.event(Warning, &failure.reason, &failure.message);
    } else if new.conditions.holding(COMPLETE).is_some() {
        if job.spec.completions.is_some_and(|wanted| new.succeeded > wanted) {
            writer.event(
                Warning,
                "TooManySucceededPods",
                "Too many succeeded pods running after completion count reached",
            );
        }
        writer.event(Normal, "Completed", "Job completed");
    }
}

#[cfg(test)]
mod testing {
    use std::sync::Arc;

    use kcm_model::job::TRACKING_FINALIZER;
    use kcm_model::{Details, Exit, Job, JobRun, Pod};
    use serde_json::{Value, json};

    use crate::testing::{NOW, document, pod};

    pub fn job(spec: Value, status: Value) -> Job {
        let template =
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "main"}]}});
        let base = json!({"metadata": {"name": "job"}, "spec": {"parallelism": 2, "backoffLimit": 6, "selector": {}, "template": template}});
        document(base, json!({"spec": spec, "status": status}))
    }

    /// Pods named `p0`, `p1` and so on. Each word is a state, then perhaps an index, then `+` for each earlier failure,
    /// `!` for each
    /// restart, and `-` if the finalizer is gone. A failed pod has just ended with exit code 42.
    pub fn pods(words: &str) -> Vec<Arc<Pod>> {
        let make = |(position, word): (usize, &str)| {
            let mut pod = pod(&format!("p{position}"), word.chars().next().unwrap(), &[]);
            let run = JobRun {
                index: word[1..].trim_end_matches(['+', '!', '-']).parse().ok(),
                earlier_failures: word.matches('+').count() as u32,
                restarts: word.matches('!').count() as u32,
                exits: word
                    .starts_with('F')
                    .then(|| Exit { container: "main".into(), code: 42 })
                    .into_iter()
                    .collect(),
                ended: Some(NOW),
                ..JobRun::default()
            };
            pod.details = Some(Box::new(Details { job: Some(run.into()), ..Details::default() }));
            pod.meta.finalizers =
                (!word.ends_with('-')).then(|| TRACKING_FINALIZER.into()).into_iter().collect();
            Arc::new(pod)
        };
        words.split_whitespace().enumerate().map(make).collect()
    }

    pub fn names(pods: &[&Pod]) -> String {
        pods.iter().map(|pod| pod.meta.key.name.as_str()).collect::<Vec<_>>().join(" ")
    }
}
