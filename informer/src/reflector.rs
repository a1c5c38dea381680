//! Keeps one store in step with the server: a snapshot, then watches from the last version seen.

use std::sync::Arc;
use std::time::Duration;

use kcm_client::{Accept, DecodeError, Error, EventType, PAGE_SIZE, Request, WatchEvent, WatchStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use crate::backoff::Backoff;
use crate::ingest_threads::Lane;
use crate::link::Sink;
use crate::takeover::Order;
use crate::{Version, wire};

const WATCH_SECONDS: std::ops::Range<u32> = 300..600;
/// The server sends a bookmark 2 s before a watch ends.
const SHORT_WATCH_SECONDS: u32 = 3;
/// A healthy watch has a bookmark every minute. Replacing a quiet one costs one request.
const SILENCE_LIMIT: Duration = Duration::from_secs(90);
/// The limit once a fresh read has shown that events are due. A watch that lags but moves is left alone.
const STALE_SILENCE_LIMIT: Duration = Duration::from_secs(3);
const SNAPSHOT_SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// After this long a snapshot makes way for the next, so that a kind that hangs holds up no other.
const LONGEST_TURN: Duration = Duration::from_millis(200);
/// A watch that closes sooner than this, with no events, counts as failed.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

pub(crate) struct Reflector {
    shared: Arc<dyn Sink>,
    lane: Lane,
    /// Limits the snapshots that arrive at once, each of which fills a receive buffer.
    turns: Option<Arc<Semaphore>>,
    /// Set once the store's version will not do as a lower bound, until a snapshot succeeds.
    needs_consistent_read: bool,
}

enum Step {
    Snapshot,
    Watch,
    /// A watch so short that the server sends a bookmark at once.
    ShortWatch,
    Follow(Box<WatchStream>),
    /// Log the failure, pause, then take a snapshot or only watch again.
    Recover {
        error: Error,
        snapshot: bool,
    },
}

impl Reflector {
    pub fn new(shared: Arc<dyn Sink>, lane: Lane, turns: Option<Arc<Semaphore>>) -> Self {
        Self { shared, lane, turns, needs_consistent_read: false }
    }

    pub async fn run(mut self) {
        let (mut step, mut backoff) = (Step::Snapshot, Backoff::default());
        while !self.shared.retired.is_cancelled() || matches!(step, Step::Follow(_)) {
            step = match step {
                // Boxed, so that each of hundreds of idle reflectors does not keep room for a request.
                Step::Snapshot => {
                    let _haste = self.turns.is_none().then(|| self.shared.client.hurry());
                    let outcome = in_turn(self.turns.clone(), Box::pin(self.snapshot())).await;
                    outcome.unwrap_or_else(|error| Step::Recover { error, snapshot: true })
                }
                Step::Watch => Box::pin(self.watch(fastrand::u32(WATCH_SECONDS))).await,
                Step::ShortWatch => Box::pin(self.watch(SHORT_WATCH_SECONDS)).await,
                Step::Follow(stream) => self.follow(*stream).await,
                Step::Recover { error, snapshot } => {
                    let pause = backoff.next(Instant::now(), fastrand::f64());
                    self.report(&error, pause);
                    // A new leader must not sit out a long pause.
                    match timeout(pause, self.shared.takeover.next_order()).await {
                        Ok(order) => self.obey(if snapshot { Order::Relist } else { order }),
                        Err(_) if snapshot => Step::Snapshot,
                        Err(_) => Step::Watch,
                    }
                }
            };
        }
    }

    async fn snapshot(&mut self) -> Result<Step, Error> {
        // Without a version the read is consistent. With one it is at least as new as the store.
        let mut since =
            if self.needs_consistent_read { Version::default() } else { self.last_version().await };
        let mut outcome = self.stream_or_list(&since).await;
        if outcome.as_ref().is_err_and(Error::is_unusable_version) && since != Version::default() {
            since = Version::default();
            outcome = self.stream_or_list(&since).await;
        }
        self.needs_consistent_read = outcome.is_err() && since == Version::default();
        self.ingest(|shared| shared.discard_snapshot()).await;
        self.lane.flush().await;
        for key in self.shared.take_unaccounted() {
            if self.shared.list_named(&key, Accept::Metadata).await?.is_empty() {
                self.ingest(move |shared| shared.confirm_deleted(&key)).await;
            }
        }
        outcome
    }

    async fn stream_or_list(&self, since: &Version) -> Result<Step, Error> {
        match self.stream_snapshot(since).await {
            Ok(stream) => return Ok(Step::Follow(Box::new(stream))),
            Err(error) if is_transient(&error) || error.is_unusable_version() => return Err(error),
            Err(error) => {
                tracing::debug!(resource = %self.shared.resource, error = error.to_string(), "no streamed snapshot; listing");
            }
        }
        let paged = *since == Version::default();
        match self.list_snapshot(since, paged).await {
            // The token for the next page has expired.
            Err(error) if paged && error.is_unusable_version() => self.list_snapshot(since, false).await,
            outcome => outcome,
        }
        .map(|()| Step::Watch)
    }

    /// Returns the stream, which carries on as the watch.
    async fn stream_snapshot(&self, since: &Version) -> Result<WatchStream, Error> {
        self.ingest(|shared| shared.discard_snapshot()).await;
        let request = self
            .watch_request(since, fastrand::u32(WATCH_SECONDS))
            .query("sendInitialEvents", true)
            .query("resourceVersionMatch", "NotOlderThan");
        let mut stream = self.shared.client.watch(request).await?;
        loop {
            let batch = timeout(SNAPSHOT_SILENCE_LIMIT, stream.next_batch()).await.unwrap_or(Ok(None))?;
            let mut events =
                batch.ok_or_else(|| Error::Interrupted("the snapshot did not end".to_owned()))?.into_iter();
            let (mut objects, mut end) = (Vec::new(), None);
            while end.is_none()
                && let Some(event) = events.next()
            {
                match event.event_type {
                    EventType::Present => objects.push(event.object),
                    EventType::Bookmark => end = wire::snapshot_end(&event.object)?,
                    EventType::Deleted => return Err(DecodeError::new("a deletion inside a snapshot").into()),
                }
            }
            self.ingest(move |shared| shared.extend_snapshot(&objects)).await;
            if let Some(version) = end {
                self.ingest(move |shared| shared.install_snapshot(version)).await;
                self.ingest(move |shared| shared.apply_events(events.as_slice())).await;
                return Ok(stream);
            }
        }
    }

    async fn list_snapshot(&self, since: &Version, paged: bool) -> Result<(), Error> {
        self.ingest(|shared| shared.discard_snapshot()).await;
        let request = if paged { self.request().query("limit", PAGE_SIZE) } else { self.request() };
        let mut pages = self.shared.client.pages(request, since.as_str()).await?;
        while let Some(objects) = pages.next_batch().await? {
            self.ingest(move |shared| shared.extend_snapshot(&objects)).await;
        }
        let version = pages.version().into();
        self.ingest(move |shared| shared.install_snapshot(version)).await;
        Ok(())
    }

    async fn watch(&self, seconds: u32) -> Step {
        match self.shared.client.watch(self.watch_request(&self.last_version().await, seconds)).await {
            Ok(stream) => Step::Follow(Box::new(stream)),
            Err(error) => {
                let snapshot = !is_transient(&error) && !matches!(error, Error::Interrupted(_));
                Step::Recover { error, snapshot }
            }
        }
    }

    async fn follow(&mut self, mut stream: WatchStream) -> Step {
        *self.shared.failure.lock() = None;
        let (opened, mut had_events) = (Instant::now(), false);
        let failed = |error: Error| Step::Recover { snapshot: !error.is_throttled(), error };
        loop {
            // What is dropped on the way out is not in the store's version, so it comes again.
            let (events, outcome) = tokio::select! {
                biased;
                () = self.shared.lost_track.notified() => return failed(DecodeError::new("an event names no object").into()),
                order = self.shared.takeover.next_order() => return self.obey(order),
                gathered = gather(&mut stream, self.shared.gathering) => gathered,
                () = self.silence() => return Step::Watch,
            };
            if !events.is_empty() {
                had_events = true;
                // Heartbeats never let up, and must not slow everything else for good.
                if self.shared.gathering.is_zero() {
                    self.shared.client.count_changes(events.len());
                }
                self.ingest(move |shared| shared.apply_events(&events)).await;
            }
            match outcome {
                Ok(true) => {}
                Ok(false) | Err(Error::Interrupted(_))
                    if had_events || opened.elapsed() >= SHORTEST_WATCH =>
                {
                    return Step::Watch;
                }
                Ok(false) => return failed(Error::Interrupted("the watch closed at once".to_owned())),
                Err(error) => return failed(error),
            }
        }
    }

    fn obey(&mut self, order: Order) -> Step {
        match order {
            Order::Bookmark => Step::ShortWatch,
            Order::Relist => {
                self.needs_consistent_read = true;
                Step::Snapshot
            }
        }
    }

    /// Ends when the watch has been quiet for too long.
    async fn silence(&self) {
        sleep(STALE_SILENCE_LIMIT).await;
        if timeout(SILENCE_LIMIT - STALE_SILENCE_LIMIT, self.shared.found_stale.notified()).await.is_ok() {
            tracing::warn!(resource = %self.shared.resource, "the watch has stalled; opening another");
        }
    }

    async fn last_version(&self) -> Version {
        self.lane.flush().await;
        self.shared.version()
    }

    async fn ingest(&self, job: impl FnOnce(&dyn Sink) + Send + 'static) {
        let shared = self.shared.clone();
        self.lane.submit(move || job(&*shared)).await;
    }

    fn request(&self) -> Request {
        self.shared.scope.request(&self.shared.resource).accept(self.shared.accept)
    }

    fn watch_request(&self, since: &Version, seconds: u32) -> Request {
        self.request()
            .query("resourceVersion", since.as_str())
            .query("allowWatchBookmarks", true)
            .query("timeoutSeconds", seconds)
    }

    fn report(&self, error: &Error, pause: Duration) {
        let (resource, retry_in) = (&self.shared.resource, format!("{pause:.1?}"));
        if error.is_unusable_version() {
            tracing::debug!(%resource, retry_in, "the watch has expired");
        } else {
            *self.shared.failure.lock() = Some(error.to_string());
            tracing::warn!(%resource, error = error.to_string(), retry_in, "cannot follow the server");
        }
    }
}

/// The next events and those that follow within `period`, and whether the watch is still open.
async fn gather(stream: &mut WatchStream, period: Duration) -> (Vec<WatchEvent>, Result<bool, Error>) {
    let mut events = match stream.next_batch().await {
        Ok(Some(events)) if !period.is_zero() => events,
        Ok(Some(events)) => return (events, Ok(true)),
        end => return (Vec::new(), end.map(|_| false)),
    };
    let more = async {
        while let Some(batch) = stream.next_batch().await? {
            events.extend(batch);
        }
        Ok(false)
    };
    let outcome = timeout(period, more).await.unwrap_or(Ok(true));
    (events, outcome)
}

async fn in_turn<F: Future + Unpin>(turns: Option<Arc<Semaphore>>, mut work: F) -> F::Output {
    if let Some(turns) = turns
        && let Ok(_turn) = turns.acquire().await
        && let Ok(output) = timeout(LONGEST_TURN, &mut work).await
    {
        return output;
    }
    work.await
}

/// The same request is likely to work later.
fn is_transient(error: &Error) -> bool {
    matches!(error, Error::Unreachable(_)) || error.is_throttled()
}
