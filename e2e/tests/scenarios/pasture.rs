//! A cluster of its own for a scenario about nodes.

use std::ops::Deref;
use std::time::Duration;

use kcm_e2e::objects::{NODES, PODS, ago, condition_of, is_live, is_ready, name, text};
use kcm_e2e::{Fleet, Heartbeats, wait_eq};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};

/// The grace is long enough for the heartbeats of a loaded machine.
pub const BRISK: [&str; 4] = [
    "--controllers=nodelifecycle,taint-eviction-controller",
    "--node-monitor-period=500ms",
    "--node-monitor-grace-period=12s",
    "--node-eviction-rate=100",
];

pub struct Pasture {
    plot: Plot,
    pub heartbeats: Heartbeats,
}

impl Deref for Pasture {
    type Target = Plot;

    fn deref(&self) -> &Plot {
        &self.plot
    }
}

impl Pasture {
    /// With ready nodes that beat. What precedes the dash in a name is its zone. No manager runs yet.
    pub fn with(nodes: &[&str]) -> Self {
        let estate = Estate::prepare();
        estate.api.delete(&NODES, "", "stand-in");
        for node in nodes {
            Fleet::add_node(
                &estate.api,
                node,
                json!({"topology.kubernetes.io/zone": node.split('-').next()}),
                json!([]),
            );
        }
        let heartbeats =
            Heartbeats::start(&estate.api, nodes.iter().map(|&node| node.to_owned()), Duration::from_secs(1));
        Self { heartbeats, plot: estate.plot() }
    }

    pub fn start(&self, more: &[&str]) {
        self.estate.start_manager(&[&BRISK, more].concat());
    }

    pub fn node(&self, name: &str) -> Value {
        self.estate.api.get(&NODES, "", name)
    }

    /// As its kubelet would.
    pub fn set_conditions(&self, node: &str, conditions: &[(&str, &str)]) {
        let condition = |(r#type, status): &(&str, &str)| json!({"type": r#type, "status": status, "lastHeartbeatTime": ago(0), "lastTransitionTime": ago(0)});
        self.estate.set_status(
            &NODES,
            "",
            node,
            json!({"conditions": Value::from_iter(conditions.iter().map(condition))}),
        );
    }

    pub fn readiness(&self, node: &str) -> String {
        text(&condition_of(&self.node(node), "Ready")["status"])
    }

    /// Each as the end of its key, and its effect.
    pub fn taints(&self, node: &str) -> Vec<String> {
        let show = |taint: &Value| {
            format!("{} {}", text(&taint["key"]).rsplit('/').next().unwrap(), text(&taint["effect"]))
        };
        let mut taints =
            Vec::from_iter(self.node(node)["spec"]["taints"].as_array().into_iter().flatten().map(show));
        taints.sort();
        taints
    }

    /// The nodes that have a taint which evicts.
    pub fn evicting(&self) -> Vec<String> {
        let nodes = self.estate.api.list(&NODES, "");
        nodes
            .iter()
            .filter(|node| node["spec"]["taints"].to_string().contains("NoExecute"))
            .map(|node| name(node).to_owned())
            .collect()
    }

    /// A ready pod that tolerates every taint for so many seconds, or for ever.
    pub fn add_pod(&self, name: &str, node: &str, seconds: Option<u32>) {
        let tolerations =
            json!([{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]);
        let spec = json!({"nodeName": node, "containers": [{"name": "a", "image": "a"}], "tolerations": tolerations});
        let pod = self.create(&PODS, &json!({"metadata": {"name": name}, "spec": spec}));
        self.report(&pod, kcm_e2e::objects::running_status(&pod["spec"], &ago(60)));
    }

    #[track_caller]
    pub fn await_ready_pods(&self, expected: &[&str]) {
        wait_eq(
            || {
                Vec::from_iter(
                    self.list(&PODS).iter().filter(|pod| is_ready(pod)).map(|pod| name(pod).to_owned()),
                )
            },
            expected,
        );
    }

    pub fn live_pods(&self) -> Vec<String> {
        self.list(&PODS).iter().filter(|pod| is_live(pod)).map(|pod| name(pod).to_owned()).collect()
    }

    /// Returns when the manager has looked at all nodes three more times.
    pub fn await_passes(&self) {
        let passes = || {
            let metrics = self.estate.fetch("/metrics").1;
            metrics.lines().find_map(|line| {
                line.strip_prefix("node_collector_update_all_nodes_health_duration_seconds_count ")?
                    .parse::<u32>()
                    .ok()
            })
        };
        let before = kcm_e2e::wait_for("the first pass", passes);
        kcm_e2e::wait_until("more passes", || passes() > Some(before + 2));
    }
}
