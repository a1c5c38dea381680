//! The pods of the benchmark: an application and a sidecar, as a typical service has them.

use serde_json::{Value, json};

pub const NODE: &str = "worker-pool-a-7f9c4";

/// A ReplicationController of such pods. They are bound from the start and have no grace period, so that neither
/// a scheduler nor a kubelet is part of what is timed.
pub fn controller(name: &str, replicas: usize) -> Value {
    let labels = json!({
        "app": name,
        "app.kubernetes.io/name": name,
        "app.kubernetes.io/part-of": "storefront",
        "app.kubernetes.io/version": "2.14.3",
        "team": "payments",
    });
    let probe = |path| json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": 10});
    let from_field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let spec = json!({
        "nodeName": NODE,
        "terminationGracePeriodSeconds": 0,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 1000},
        "volumes": [{"name": "config", "configMap": {"name": "storefront"}}, {"name": "tmp", "emptyDir": {}}],
        "containers": [
            {
                "name": "app",
                "image": "registry.example.com/storefront/checkout:2.14.3",
                "args": ["--config=/etc/app/config.yaml", "--listen=:8080"],
                "ports": [{"name": "http", "containerPort": 8080}],
                "env": [
                    from_field("POD_NAME", "metadata.name"),
                    from_field("POD_IP", "status.podIP"),
                    {"name": "LOG_LEVEL", "value": "info"},
                    {"name": "DATABASE_HOST", "value": "postgres.storefront.svc.cluster.local"},
                ],
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "512Mi"}},
                "readinessProbe": probe("/ready"),
                "livenessProbe": probe("/healthz"),
                "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}, {"name": "tmp", "mountPath": "/tmp"}],
            },
            {
                "name": "proxy",
                "image": "registry.example.com/mesh/proxy:1.31.2",
                "ports": [{"name": "metrics", "containerPort": 9090}],
                "resources": {"requests": {"cpu": "20m", "memory": "32Mi"}, "limits": {"memory": "128Mi"}},
            },
        ],
    });
    let metadata = json!({"labels": labels, "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "9090"}});
    json!({
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"app": name}, "template": {"metadata": metadata, "spec": spec}},
    })
}

/// Gives a pod labels and resources that no other has.
pub fn make_distinct(pod: &mut Value, number: usize) {
    pod["metadata"]["labels"]["app.kubernetes.io/instance"] = format!("instance-{number}").into();
    pod["metadata"]["labels"]["app.kubernetes.io/version"] = format!("2.14.{number}").into();
    for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
        container["resources"]["requests"]["cpu"] = format!("{}m", 100 + number).into();
        container["resources"]["limits"]["memory"] = format!("{}Ki", 524_289 + number).into();
    }
}

/// Like [`controller`], with one plain container, for clusters that the API server could not otherwise hold.
pub fn small_controller(name: &str, replicas: usize) -> Value {
    let mut controller = controller(name, replicas);
    let spec = &mut controller["spec"]["template"]["spec"];
    let app = &spec["containers"][0];
    let container =
        json!({"name": "app", "image": app["image"], "ports": app["ports"], "resources": app["resources"]});
    *spec = json!({"automountServiceAccountToken": false, "containers": [container]});
    controller
}
