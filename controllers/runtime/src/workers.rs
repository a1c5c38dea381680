//! Worker threads that start on demand and retire when idle.

use std::thread::{self, Scope};
use std::time::Duration;

use kcm_workqueue::{Key, NoKey, Queue};
use parking_lot::Mutex;

const RETIRE_AFTER: Duration = Duration::from_secs(60);

/// Below the limit, one thread is always free to take the next key.
struct Crew<'a, K> {
    queue: &'a Queue<K>,
    limit: usize,
    work: &'a (dyn Fn(&K) + Sync),
    count: Mutex<Count>,
}

struct Count {
    threads: usize,
    busy: usize,
}

/// Calls `work` for each key on up to `limit` threads, this one among them, until the queue shuts down.
pub(crate) fn run<K: Key>(queue: &Queue<K>, limit: usize, work: &(dyn Fn(&K) + Sync)) {
    if limit > 0 {
        let crew = Crew { queue, limit, work, count: Mutex::new(Count { threads: 1, busy: 0 }) };
        thread::scope(|scope| crew.serve(scope, false));
    }
}

impl<K: Key> Crew<'_, K> {
    fn serve<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>, may_retire: bool) {
        loop {
            match self.queue.get_timeout(if may_retire { RETIRE_AFTER } else { Duration::MAX }) {
                Ok(key) => {
                    self.become_busy(scope);
                    (self.work)(&key);
                    self.count.lock().busy -= 1;
                }
                Err(NoKey::TimedOut) => {
                    let mut count = self.count.lock();
                    if count.threads > count.busy + 1 {
                        count.threads -= 1;
                        return;
                    }
                }
                Err(NoKey::ShutDown) => return,
            }
        }
    }

    fn become_busy<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let mut count = self.count.lock();
        count.busy += 1;
        if count.busy == count.threads && count.threads < self.limit {
            match thread::Builder::new()
                .name("worker".to_owned())
                .spawn_scoped(scope, || self.serve(scope, true))
            {
                Ok(_) => count.threads += 1,
                Err(error) => tracing::warn!(%error, "cannot start another worker"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn threads_start_up_to_the_limit_and_no_further() {
        let queue = Queue::new();
        (0..12).for_each(|key| queue.add(key));
        queue.shut_down();
        let (together, threads) = (Barrier::new(3), Mutex::new(HashSet::new()));
        run(&queue, 3, &|_| {
            threads.lock().insert(thread::current().id());
            together.wait();
        });
        assert_eq!(threads.lock().len(), 3);
    }
}
