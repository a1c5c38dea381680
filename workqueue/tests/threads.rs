//! The queue on real threads and the real clock.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use kcm_workqueue::{Exponential, NoKey, Queue};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_timer_wakes_a_worker_that_is_already_waiting() {
    let queue = Queue::new();
    queue.add_after("late", HOUR);
    queue.add_after("never", Duration::MAX);
    // Between rounds the worker goes back to waiting for the late timer.
    let (report, taken) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|_| report.send(queue.get().map(|key| *key)).unwrap()));
        for _ in 0..20 {
            let start = Instant::now();
            queue.add_after("soon", Duration::from_millis(2));
            assert_eq!(taken.recv(), Ok(Some("soon")));
            assert!(start.elapsed() >= Duration::from_millis(2));
        }
    });
}

#[test]
fn a_plain_add_bypasses_a_retry_delay() {
    let queue = Queue::with_limiter(Exponential::new(HOUR, HOUR));
    queue.add_rate_limited("key");
    assert_eq!(queue.get_timeout(Duration::ZERO).err(), Some(NoKey::TimedOut));
    queue.add("key");
    assert_eq!(queue.len(), 1);
}

#[test]
fn shutting_down_hands_out_queued_keys_and_drops_the_rest() {
    let queue = Queue::new();
    queue.add("queued");
    queue.add_after("delayed", HOUR);
    queue.shut_down();
    queue.add("too late");
    assert_eq!(queue.get().as_deref(), Some(&"queued"));
    assert_eq!(queue.get_timeout(HOUR).err(), Some(NoKey::ShutDown));
}

#[test]
fn a_panicking_worker_releases_its_key() {
    let queue = Queue::new();
    queue.add("key");
    let outcome = thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let _held = queue.get();
            queue.add("key");
            panic!("the sync failed");
        });
        worker.join()
    });
    assert!(outcome.is_err());
    assert_eq!(queue.len(), 1);
}
