//! The VPA butler.
//!
//! Goal: each Deployment, StatefulSet and DaemonSet that has no VerticalPodAutoscaler of its owners' making has one of
//! ours, capped so that its pods still fit on a node. One sync decides all about one workload's VPA, ceiling included,
//! so that no two writers can undo each other. A periodic pass repeats that for every workload, as nodes change.

mod ceilings;
mod gauges;
mod manifest;
mod nodes;
mod serving;
mod vpa;
mod workloads;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use kcm_client::Client;
use kcm_common::notices::Notices;
use kcm_informer::{Cached, Change, Factory, Indexed, Informer, ObjectKey};
use kcm_model::{DaemonSet, Deployment, Quantity, StatefulSet};
use kcm_runtime::{AnyController, Next, Queue, Result, Task, TaskBuilder, WorkKey, Writer};
pub use manifest::{CONTROLLED_VALUES, UPDATE_MODES};
use nodes::Nodes;
use parking_lot::Mutex;
use vpa::{ByTarget, Target, Vpa};
use workloads::Workloads;

/// The name of this controller's service account, and its name in Events.
pub const COMPONENT: &str = "vpa-butler";

const PASS_PERIOD: Duration = Duration::from_secs(30);
const PASS_JITTER: f64 = 1.2;

/// What served VPAs get.
#[derive(Clone, Debug)]
pub struct Settings {
    /// One of [`UPDATE_MODES`], for workloads that do not choose.
    pub update_mode: String,
    /// One of [`CONTROLLED_VALUES`], likewise.
    pub controlled_values: String,
    /// The least CPU to recommend.
    pub min_cpu: Quantity,
    /// The least memory to recommend.
    pub min_memory: Quantity,
    /// How much of a node one pod may get.
    pub capacity_percent: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    /// A workload, which need not exist, and the served VPAs that name it.
    Workload(Target),
    /// A served VPA that names nothing.
    Aimless(ObjectKey),
    Pass,
}

impl WorkKey for Key {
    fn object(&self) -> &ObjectKey {
        static NONE: LazyLock<ObjectKey> = LazyLock::new(ObjectKey::default);
        match self {
            Self::Workload(Target { key, .. }) | Self::Aimless(key) => key,
            Self::Pass => &NONE,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workload(Target { kind, key }) => write!(f, "{kind} {key}"),
            Self::Aimless(key) => write!(f, "VerticalPodAutoscaler {key}"),
            Self::Pass => f.write_str("all workloads"),
        }
    }
}

struct Butler {
    settings: Settings,
    vpas: Informer<Vpa>,
    by_target: Indexed<Vpa, ByTarget>,
    workloads: Workloads,
    nodes: Nodes,
    queue: Arc<Queue<Key>>,
    /// Only of the targets that have a standing warning.
    notices: Mutex<HashMap<Target, Notices>>,
}

/// The controller. It waits for the CustomResourceDefinition of VPAs.
pub fn controller(factory: &Factory, client: &Client, settings: Settings) -> Result<Box<dyn AnyController>> {
    let (vpas, nodes) = (factory.informer::<Vpa>()?, factory.informer()?);
    let (deployments, stateful_sets, daemon_sets) = (
        factory.informer::<Deployment>()?,
        factory.informer::<StatefulSet>()?,
        factory.informer::<DaemonSet>()?,
    );
    let workloads = Workloads::new(&deployments, &stateful_sets, &daemon_sets);
    let owned = workloads.clone();
    let builder = TaskBuilder::new(COMPONENT, COMPONENT, client)
        .watches(&deployments, workloads::key_of)
        .watches(&stateful_sets, workloads::key_of)
        .watches(&daemon_sets, workloads::key_of)
        .watches(&vpas, move |change| affected_by(change, &owned))
        .reads(&nodes)
        .exports(gauges::of(&vpas)?)
        .on_start(|queue| queue.add(Key::Pass));
    let (by_target, nodes, queue) = (vpas.index(), Nodes::new(nodes), builder.queue());
    let butler = Butler { settings, vpas, by_target, workloads, nodes, queue, notices: Mutex::default() };
    Ok(Box::new(builder.build(butler)))
}

fn affected_by(change: &Change<Vpa>, workloads: &Workloads) -> Vec<Key> {
    let mut keys = Vec::new();
    for vpa in change.previous().into_iter().chain([change.object()]) {
        match Target::of(vpa) {
            None => keys.extend(vpa.is_served().then(|| Key::Aimless(vpa.meta().key.clone()))),
            Some(target) => {
                keys.extend(workloads.owned_by(&target).into_iter().chain([target]).map(Key::Workload))
            }
        }
    }
    keys
}

impl Task for Butler {
    type Key = Key;

    fn run(&self, key: &Key, writer: &mut Writer<'_>) -> Result<Next> {
        match key {
            Key::Pass => {
                self.workloads.all().into_iter().for_each(|target| self.queue.add(Key::Workload(target)));
                return Ok(Next::After(PASS_PERIOD.mul_f64(1.0 + PASS_JITTER * fastrand::f64())));
            }
            Key::Aimless(key) => {
                let vpa = self.vpas.get(key).filter(|vpa| vpa.is_served() && Target::of(vpa).is_none());
                serving::dismiss(vpa.as_slice(), writer)?;
            }
            Key::Workload(target) => {
                let mut notices = self.notices.lock().remove(target).unwrap_or_default();
                notices.turn();
                let outcome = self.serve(target, &mut notices, writer);
                if !notices.is_empty() {
                    self.notices.lock().insert(target.clone(), notices);
                }
                outcome?;
            }
        }
        Ok(Next::Idle)
    }
}
