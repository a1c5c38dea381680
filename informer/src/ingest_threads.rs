//! The few threads that decode for all informers, so that tokio is left with I/O.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::{io, thread};

use tokio::sync::Semaphore;

const MOST_THREADS: usize = 4;
/// Batches of one informer that may wait. Beyond that it stops reading, and flow control holds the server back.
const BACKLOG: u32 = 4;

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct IngestThreads {
    threads: Vec<Sender<Job>>,
    assigned: AtomicUsize,
}

/// Runs one informer's jobs in order. The semaphore is the channel's bound, in a form that a task can wait for.
#[derive(Clone)]
pub(crate) struct Lane {
    jobs: Sender<Job>,
    room: Arc<Semaphore>,
}

impl IngestThreads {
    /// The threads end when this and every lane has been dropped.
    pub fn start() -> io::Result<Self> {
        let count = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let start = |_| {
            let (jobs, queued) = mpsc::channel::<Job>();
            thread::Builder::new().name("ingest".to_owned()).spawn(move || {
                if catch_unwind(AssertUnwindSafe(|| queued.iter().for_each(|job| job()))).is_err() {
                    tracing::error!("exiting: a panic has left a cache in an unknown state");
                    std::process::exit(1);
                }
            })?;
            Ok(jobs)
        };
        Ok(Self { threads: (0..count).map(start).collect::<io::Result<_>>()?, assigned: AtomicUsize::new(0) })
    }

    pub fn lane(&self) -> Lane {
        let thread = self.assigned.fetch_add(1, Ordering::Relaxed) % self.threads.len();
        Lane { jobs: self.threads[thread].clone(), room: Arc::new(Semaphore::new(BACKLOG as usize)) }
    }
}

impl Lane {
    pub async fn submit(&self, job: impl FnOnce() + Send + 'static) {
        let permit = self.room.clone().acquire_owned().await;
        // The thread outlives every sender, so this cannot fail.
        let _ = self.jobs.send(Box::new(move || {
            job();
            drop(permit);
        }));
    }

    /// Waits until every submitted job has run.
    pub async fn flush(&self) {
        drop(self.room.acquire_many(BACKLOG).await);
    }
}
