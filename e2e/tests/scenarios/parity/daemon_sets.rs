//! DaemonSets, each on nodes of its own.

use kcm_e2e::objects::{NODES, PODS, is_live, is_ready, text};
use kcm_e2e::wait_eq;
use kcm_e2e::workloads::{DAEMON_SETS, REVISIONS, app, merged};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};
use crate::works::tag;

const AGENT: &str = "daemonset/agent";

fn deploy(nodes: &[&str], tag: &str, spec: Value) -> Plot {
    let plot = Estate::working().plot();
    nodes.iter().for_each(|suffix| drop(plot.add_node(suffix)));
    plot.create(&DAEMON_SETS, &app("agent", tag, merged(json!({"template": plot.on_own_nodes()}), spec)));
    plot
}

/// The running pods, each as `node:tag`.
fn posts(plot: &Plot) -> Vec<String> {
    let show =
        |pod: &Value| format!("{}:{}", text(&pod["spec"]["nodeName"]).rsplit('-').next().unwrap(), tag(pod));
    let mut posts = Vec::from_iter(
        plot.list(&PODS).iter().filter(|pod| is_live(pod) && pod["status"]["phase"] == "Running").map(show),
    );
    posts.sort();
    posts
}

#[test]
fn labels_and_taints_choose_the_nodes() {
    let plot = deploy(&["a", "b", "c"], "1", json!({}));
    let on_node = |line: &str| plot.kubectl(&line.replace('@', &format!("{}-", plot.name)));
    plot.await_rollout(AGENT);
    let pod = plot.running(3).remove(0);
    let tolerated = pod["spec"]["tolerations"].as_array().unwrap().iter().map(|toleration| {
        assert_eq!(toleration["tolerationSeconds"], Value::Null);
        text(&toleration["key"]).replace("node.kubernetes.io/", "")
    });
    assert!(tolerated.eq([
        "plot",
        "not-ready",
        "unreachable",
        "disk-pressure",
        "memory-pressure",
        "pid-pressure",
        "unschedulable"
    ]));
    let terms = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    assert_eq!(
        *terms,
        json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [pod["spec"]["nodeName"]]}]}])
    );
    plot.await_event(&["daemonset-controller Normal SuccessfulCreate: Created pod: agent-"]);

    on_node("taint node @a odd:NoSchedule");
    on_node("taint node @b odd:NoExecute");
    on_node("label node @c plot-");
    plot.add_node("d");
    wait_eq(|| posts(&plot), ["a:1", "d:1"]);
    let counts = json!({"desiredNumberScheduled": 1, "currentNumberScheduled": 1, "numberMisscheduled": 1, "numberAvailable": 1});
    plot.await_status(&DAEMON_SETS, "agent", counts);

    on_node("cordon @b");
    on_node("taint node @b odd-");
    plot.estate.api.delete(&NODES, "", &format!("{}-d", plot.name));
    plot.await_status(&DAEMON_SETS, "agent", json!({"desiredNumberScheduled": 1, "numberReady": 1}));
    wait_eq(|| posts(&plot).contains(&"b:1".to_owned()), true);
}

#[test]
fn an_update_keeps_within_max_unavailable_and_can_be_undone() {
    let plot = deploy(
        &["a", "b", "c"],
        "1",
        json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": "50%"}}}),
    );
    plot.await_rollout(AGENT);
    let mut pods = plot.film(&PODS);
    plot.set_image(AGENT, "unready");
    plot.await_status(
        &DAEMON_SETS,
        "agent",
        json!({"updatedNumberScheduled": 2, "numberAvailable": 1, "numberUnavailable": 2}),
    );
    plot.provoke_sync(&DAEMON_SETS, "agent");
    plot.kubectl("rollout undo daemonset/agent");
    wait_eq(|| posts(&plot), ["a:1", "b:1", "c:1"]);
    plot.await_rollout(AGENT);
    pods.replay(&plot, |pods| {
        assert!(pods.iter().any(|pod| is_ready(pod)) && pods.iter().filter(|pod| is_live(pod)).count() <= 3)
    });
    assert!(
        plot.kubectl("rollout history daemonset/agent")
            .split_whitespace()
            .skip(3)
            .eq(["2", "<none>", "3", "<none>"])
    );
    plot.patch(&DAEMON_SETS, "agent", json!({"spec": {"revisionHistoryLimit": 0}}));
    wait_eq(|| plot.names(&REVISIONS).len(), 1);
}

#[test]
fn with_surge_an_old_pod_stays_until_its_successor_is_available() {
    let plot = deploy(
        &["a", "b"],
        "1",
        json!({"updateStrategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}}),
    );
    plot.await_rollout(AGENT);
    let mut pods = plot.film(&PODS);
    plot.set_image(AGENT, "unready");
    for done in 0..2 {
        wait_eq(|| posts(&plot).iter().filter(|post| post.ends_with("unready")).count(), done + 1);
        plot.provoke_sync(&DAEMON_SETS, "agent");
        plot.make_ready(plot.running(3).iter().find(|pod| !is_ready(pod)).unwrap());
    }
    wait_eq(|| posts(&plot), ["a:unready", "b:unready"]);
    pods.replay(&plot, |pods| assert!(pods.into_iter().filter(|pod| is_ready(pod)).count() >= 2));
}

#[test]
fn on_delete_waits_for_the_deletion() {
    let plot = deploy(&["a"], "1", json!({"updateStrategy": {"type": "OnDelete"}}));
    plot.running(1);
    plot.set_image(AGENT, "2");
    plot.provoke_sync(&DAEMON_SETS, "agent");
    assert_eq!(posts(&plot), ["a:1"]);
    plot.kubectl("delete pods --all");
    wait_eq(|| posts(&plot), ["a:2"]);
}

#[test]
fn failed_pods_are_replaced_ever_more_slowly() {
    let plot = deploy(&[], "rejected", json!({}));
    let watch = plot.estate.api.watch(&PODS, &plot.name);
    let started = std::time::Instant::now();
    let node = plot.add_node("a");
    watch.filter(|(event, _)| *event == kcm_client::EventType::Deleted).nth(3).unwrap();
    assert!(started.elapsed().as_secs() >= 1 + 2 + 4);
    plot.await_event(&[
        "Warning FailedDaemonPod: Found failed daemon pod",
        &format!("on node {node}, will try to kill it"),
    ]);
    plot.set_image(AGENT, "1");
    wait_eq(|| posts(&plot), ["a:1"]);
}
