//! What is done to the managers and the control plane.

use std::time::Duration;

use fastrand::Rng;
use kcm_client::{Path, Request};
use kcm_e2e::proxy::{Action, Seen};
use kcm_e2e::{ControlPlane, wait_until};
use nix::sys::signal::Signal;

use crate::credentials::Credentials;
use crate::instances::{Instances, is_write};

const WATCHED: [&str; 10] = [
    "pods",
    "replicasets",
    "deployments",
    "statefulsets",
    "configmaps",
    "nodes",
    "leases",
    "persistentvolumeclaims",
    "persistentvolumes",
    "jobs",
];
const ACCOUNTS: [&str; 4] =
    ["replicaset-controller", "generic-garbage-collector", "job-controller", "attachdetach-controller"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    CutWatches,
    ExpiredWatch,
    StalledWatch,
    DeadWatch,
    TooManyRequests,
    LostReplies,
    RotatedCredentials,
    ShortPause,
    /// Longer than the Lease.
    LongPause,
    Kill,
    Stop,
    ServerRestart,
    EtcdRestart,
}

use Fault::*;

/// A leader outlives these.
const GENTLE: [Fault; 8] = [
    CutWatches,
    ExpiredWatch,
    StalledWatch,
    DeadWatch,
    TooManyRequests,
    LostReplies,
    RotatedCredentials,
    ShortPause,
];
const HARSH: [Fault; 5] = [LongPause, Kill, Stop, ServerRestart, EtcdRestart];

impl Fault {
    pub fn pick(random: &mut Rng, is_gentle: bool) -> Self {
        let kinds: &[Self] = if is_gentle || random.bool() { &GENTLE } else { &HARSH };
        kinds[random.usize(..kinds.len())]
    }

    /// Returns when it is over. One in five is aimed at the standby.
    pub fn inflict(
        self,
        random: &mut Rng,
        plane: &ControlPlane,
        instances: &Instances<'_>,
        credentials: &Credentials<'_>,
    ) {
        let (spare, plural) = (random.u8(..5) == 0, WATCHED[random.usize(..WATCHED.len())]);
        let (seconds, mut dice) = (Duration::from_secs(random.u64(3..20)), random.fork());
        let sleep = std::thread::sleep;
        instances.with(spare, |target| {
            let (proxy, process) = (&target.proxy, &target.process);
            let pause = |time| {
                process.signal(Signal::SIGSTOP);
                sleep(time);
                process.signal(Signal::SIGCONT);
            };
            match self {
                CutWatches => WATCHED.iter().for_each(|plural| proxy.watches(plural).cut()),
                ExpiredWatch => proxy.expire_watches(plural),
                StalledWatch => {
                    proxy.watches(plural).hold();
                    sleep(seconds);
                    proxy.watches(plural).release();
                }
                DeadWatch => proxy.watches(plural).freeze(),
                TooManyRequests | LostReplies => {
                    proxy.intercept(move |seen: &Seen| match self {
                        TooManyRequests if dice.bool() && !seen.path.contains("/kube-system/leases") => {
                            Action::refuse(429, "TooManyRequests", "too many requests")
                        }
                        LostReplies if is_write(seen) && dice.u8(..4) == 0 => Action::LoseReply,
                        _ => Action::Forward,
                    });
                    sleep(seconds / 2);
                    proxy.stop_intercepting();
                }
                RotatedCredentials => credentials.rotate(ACCOUNTS[dice.usize(..ACCOUNTS.len())]),
                ShortPause => pause(seconds / 5),
                LongPause => pause(Duration::from_secs(18) + seconds / 3),
                Kill => process.signal(Signal::SIGKILL),
                Stop => process.signal(Signal::SIGTERM),
                ServerRestart => {
                    plane.kill_api_server();
                    sleep(seconds / 2);
                    plane.start_api_server();
                }
                EtcdRestart => {
                    plane.restart_etcd();
                    let api = plane.admin();
                    wait_until("etcd", || {
                        api.try_send(Request::get(Path::root("livez").join("etcd"))).is_ok()
                    });
                }
            }
        });
        if HARSH.contains(&self) {
            instances.excuse();
        }
    }
}
