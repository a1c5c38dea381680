//! Waiting for work to be done, and timing it.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, Instant};

use kcm_client::{Accept, Request, Resource};
use kcm_e2e::objects::name;
use kcm_e2e::{Process, runtime};
use serde_json::Value;

use crate::cluster::Cluster;

/// Polling costs the server less than a second watch of the same objects would.
const POLL: Duration = Duration::from_millis(100);

/// The wall time of `work`, and the manager's CPU time during it.
pub fn time(manager: &Process, work: impl FnOnce()) -> [f64; 2] {
    let (start, used) = (Instant::now(), manager.cpu_time());
    work();
    [start.elapsed(), manager.cpu_time() - used].map(|time| time.as_secs_f64())
}

pub fn await_all(
    cluster: &Cluster,
    resource: &Resource,
    namespace: &str,
    count: usize,
    is_done: impl Fn(&Value) -> bool,
) {
    let mut done = HashSet::new();
    cluster.api.watch(resource, namespace).find(|(_, object)| {
        done.extend(is_done(object).then(|| name(object).to_owned()));
        done.len() == count
    });
}

pub fn count(cluster: &Cluster, list: &Request) -> usize {
    let read =
        async { cluster.api.client().list(&list.clone().accept(Accept::Metadata)).await?.collect().await };
    runtime().block_on(read).expect("cannot list").len()
}

/// Lists until there are `expected` items, and returns how often it did.
pub fn poll_until(cluster: &Cluster, list: &Request, expected: usize) -> usize {
    let mut polls = 1;
    while count(cluster, list) != expected {
        thread::sleep(POLL);
        polls += 1;
    }
    polls
}
