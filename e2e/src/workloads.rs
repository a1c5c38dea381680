//! The workload kinds, and samples of them that select `app=<name>`.

use k8s_openapi::api::{
    apps::v1 as apps, autoscaling::v2 as autoscaling, batch::v1 as batch, policy::v1 as policy,
};
use kcm_client::Resource;
use serde_json::{Value, json};

/// ReplicaSets.
pub const REPLICA_SETS: Resource = Resource::of::<apps::ReplicaSet>();
/// Deployments.
pub const DEPLOYMENTS: Resource = Resource::of::<apps::Deployment>();
/// StatefulSets.
pub const STATEFUL_SETS: Resource = Resource::of::<apps::StatefulSet>();
/// DaemonSets.
pub const DAEMON_SETS: Resource = Resource::of::<apps::DaemonSet>();
/// ControllerRevisions.
pub const REVISIONS: Resource = Resource::of::<apps::ControllerRevision>();
/// Jobs.
pub const JOBS: Resource = Resource::of::<batch::Job>();
/// CronJobs.
pub const CRON_JOBS: Resource = Resource::of::<batch::CronJob>();
/// HorizontalPodAutoscalers.
pub const AUTOSCALERS: Resource = Resource::of::<autoscaling::HorizontalPodAutoscaler>();
/// PodDisruptionBudgets.
pub const BUDGETS: Resource = Resource::of::<policy::PodDisruptionBudget>();

/// The flag that adds their controllers.
pub const CONTROLLERS: &str = "--controllers=replicaset,deployment,statefulset,daemonset,job,cronjob,ttl-after-finished,horizontalpodautoscaling,disruption";

/// `base` with the fields of `changes` merged in.
pub fn merged(mut base: Value, changes: Value) -> Value {
    match changes {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(key, value)| base[&key] = merged(base[&key].take(), value));
            base
        }
        other => other,
    }
}

fn template(name: &str, tag: &str) -> Value {
    let container = json!({"name": "app", "image": format!("example.com/app:{tag}"), "resources": {"requests": {"cpu": "100m"}}});
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}})
}

/// A ReplicaSet, Deployment, StatefulSet or DaemonSet whose image has this tag, with more fields in its spec.
pub fn app(name: &str, tag: &str, spec: Value) -> Value {
    let base = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name, tag)});
    json!({"metadata": {"name": name}, "spec": merged(base, spec)})
}

/// Likewise a Job.
pub fn job(name: &str, tag: &str, spec: Value) -> Value {
    let template = merged(template(name, tag), json!({"spec": {"restartPolicy": "Never"}}));
    json!({"metadata": {"name": name}, "spec": merged(json!({"template": template}), spec)})
}

/// `spec.volumeClaimTemplates` with one called `data`.
pub fn claim_templates() -> Value {
    json!([{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}])
}
