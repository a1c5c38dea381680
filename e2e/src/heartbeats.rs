//! Renews the Leases of nodes, as their kubelets would.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use kcm_client::{Accept, Patch, Request};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use crate::objects::LEASES;
use crate::{Api, runtime};

const AT_ONCE: usize = 16;

/// Beats until dropped.
pub struct Heartbeats {
    nodes: Arc<Mutex<BTreeSet<String>>>,
    task: JoinHandle<()>,
}

impl Heartbeats {
    /// Each node beats once in `period`, and the nodes take turns evenly.
    pub fn start(api: &Api, nodes: impl IntoIterator<Item = String>, period: Duration) -> Self {
        let (client, nodes) = (api.client().clone(), Arc::new(Mutex::new(BTreeSet::from_iter(nodes))));
        let beating = nodes.clone();
        let task = runtime().spawn(async move {
            loop {
                let (start, round) = (Instant::now(), beating.lock().clone());
                let step = period / round.len().max(1) as u32;
                let beat = |(turn, node): (u32, String)| {
                    let client = client.clone();
                    async move {
                        sleep_until(start + step * turn).await;
                        let spec = json!({"holderIdentity": node, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
                        let lease = json!({"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": {"name": node}, "spec": spec});
                        let request = Request::patch(LEASES.object("kube-node-lease", &node), &Patch::Apply("kubelet", lease));
                        // The next beat makes up for one that fails.
                        drop(client.send(&request.accept(Accept::Metadata)).await);
                    }
                };
                stream::iter((0..).zip(round)).for_each_concurrent(AT_ONCE, beat).await;
                sleep_until(start + period).await;
            }
        });
        Self { nodes, task }
    }

    /// Has a node beat or be silent from the next round on.
    pub fn set(&self, node: &str, is_beating: bool) {
        let mut nodes = self.nodes.lock();
        nodes.remove(node);
        nodes.extend(is_beating.then(|| node.to_owned()));
    }
}

impl Drop for Heartbeats {
    fn drop(&mut self) {
        self.task.abort();
    }
}
