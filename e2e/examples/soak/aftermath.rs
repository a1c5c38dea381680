//! Once the churn is over, everything must converge and then stand still.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use kcm_client::Request;
use kcm_e2e::objects::{CLAIMS, CONFIG_MAPS, NAMESPACES, NODES, PODS, RCS, VOLUMES, is_ready, name, text};
use kcm_e2e::workloads::{CRON_JOBS, DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, STATEFUL_SETS};
use kcm_e2e::{Api, ControlPlane, Program, User};
use serde_json::{Value, json};

use crate::churn::{SILENT, STEADY};
use crate::instances::Instances;

/// Longer than the six minutes for which a Job may back off.
const PATIENCE: Duration = Duration::from_mins(8);
/// Longer than the period of any controller that looks every minute.
const QUIET: Duration = Duration::from_secs(70);

/// Returns what is wrong.
pub fn settle(plane: &ControlPlane, instances: &Instances<'_>) -> Vec<String> {
    let (api, start) = (plane.admin(), Instant::now());
    for cron_job in api.list(&CRON_JOBS, "") {
        let path = CRON_JOBS.object(&text(&cron_job["metadata"]["namespace"]), name(&cron_job));
        // It may go with its namespace.
        drop(api.try_send(Request::delete_with(path, &json!({}))));
    }
    api.list(&NODES, "")
        .iter()
        .map(name)
        .filter(|node| node.starts_with(SILENT))
        .for_each(|node| api.delete(&NODES, "", node));
    let mut late = HashSet::new();
    loop {
        free_deleted_claims(&api);
        instances.keep_running_for(Duration::from_secs(2));
        let mut left = unsettled(&api);
        if left.is_empty() {
            println!(
                "Converged after {} s, with {} pods",
                start.elapsed().as_secs(),
                api.list(&PODS, "").len()
            );
            let since = Instant::now();
            instances.keep_running_for(QUIET);
            let writes = instances.writes_since(since);
            let writes = BTreeSet::from_iter(
                writes.iter().map(|write| format!("a late {} of {}", write.method, write.path)),
            );
            writes.iter().for_each(|write| println!("{write}"));
            // One may be a retry that has waited out its back-off.
            if let Some(write) = writes.iter().find(|&write| !late.insert(write.clone())) {
                return vec![format!("{write}, again")];
            }
            left.extend(writes);
        }
        if left.is_empty() {
            let flags = plane.kubeadm_flags();
            let (status, plan) = Program::plan(
                &plane.kubeconfig(User::Planner),
                &Vec::from_iter(flags.iter().map(String::as_str)),
            );
            println!("No write in {} s", QUIET.as_secs());
            return Vec::from_iter((status != Some(0)).then(|| format!("the plan is not empty: {plan}")));
        }
        if start.elapsed() > PATIENCE {
            return left;
        }
    }
}

/// A claim rightly outlasts its deletion for as long as its pod does.
fn free_deleted_claims(api: &Api) {
    for claim in
        api.list(&CLAIMS, "").iter().filter(|claim| claim["metadata"]["deletionTimestamp"].is_string())
    {
        let pod =
            PODS.object(&text(&claim["metadata"]["namespace"]), name(claim).trim_start_matches("data-"));
        drop(api.try_send(Request::delete_with(pod, &json!({}))));
    }
}

/// Judged from the objects themselves, not from the status that `kcm` gives them.
fn unsettled(api: &Api) -> Vec<String> {
    let kinds = [
        NAMESPACES,
        RCS,
        DEPLOYMENTS,
        REPLICA_SETS,
        STATEFUL_SETS,
        DAEMON_SETS,
        JOBS,
        PODS,
        CONFIG_MAPS,
        CLAIMS,
        VOLUMES,
    ];
    let objects = Vec::from_iter(
        kinds.iter().flat_map(|kind| api.list(kind, "").into_iter().map(move |object| (kind, object))),
    );
    let present: HashSet<_> = objects.iter().map(|(_, object)| text(&object["metadata"]["uid"])).collect();
    let nodes = api.list(&NODES, "").iter().filter(|node| name(node).starts_with(STEADY)).count();
    let has_its_pods = |owner: &Value, count: usize| {
        let pods = objects.iter().filter(|(kind, pod)| {
            **kind == PODS
                && pod["metadata"]["namespace"] == owner["metadata"]["namespace"]
                && pod["metadata"]["labels"]["app"] == name(owner)
        });
        let image = |pod: &Value| pod["spec"]["containers"][0]["image"].clone();
        let are_right = Vec::from_iter(
            pods.map(|(_, pod)| is_ready(pod) && image(pod) == image(&owner["spec"]["template"])),
        );
        are_right == vec![true; count]
    };
    let is_settled = |kind: &str, object: &Value| {
        let (metadata, replicas) =
            (&object["metadata"], object["spec"]["replicas"].as_u64().unwrap_or_default() as usize);
        let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        metadata["deletionTimestamp"].is_null()
            && owners.all(|owner| present.contains(&text(&owner["uid"])))
            && match kind {
                "ReplicationController" | "Deployment" | "StatefulSet" => has_its_pods(object, replicas),
                "DaemonSet" => has_its_pods(object, nodes),
                "PersistentVolumeClaim" | "PersistentVolume" => object["status"]["phase"] == "Bound",
                "Job" => false,
                _ => true,
            }
    };
    let left = objects.iter().filter(|(kind, object)| !is_settled(&kind.kind, object));
    left.map(|(kind, object)| {
        format!(
            "{kind} {}/{} is not settled: {}",
            text(&object["metadata"]["namespace"]),
            name(object),
            object["status"]
        )
    })
    .collect()
}
