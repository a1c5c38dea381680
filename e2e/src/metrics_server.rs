//! An aggregated server for the three metrics APIs, which reports what a test tells it to.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::ControlPlane;
use crate::proxy::{Action, Protocol, Proxy};

/// Each API with its one resource, and the kind of its items.
const APIS: [(&str, &str, &str); 3] = [
    ("metrics.k8s.io/v1beta1", "pods", "PodMetrics"),
    ("custom.metrics.k8s.io/v1beta2", "pods/load", "MetricValue"),
    ("external.metrics.k8s.io/v1beta1", "load", "ExternalMetricValue"),
];

/// Serves until dropped.
pub struct MetricsServer {
    items: Arc<Mutex<HashMap<String, Value>>>,
    /// The HTTPS front, which also records the requests.
    pub front: Proxy,
}

impl MetricsServer {
    /// Starts serving, and registers the APIs.
    pub fn start(plane: &ControlPlane) -> Self {
        let server = Self { items: Arc::default(), front: Proxy::start(plane, "", Protocol::Http2) };
        let items = server.items.clone();
        server.front.intercept(move |seen| {
            answer(&seen.path.replace("%2A", "*"), &items.lock())
                .map_or(Action::refuse(404, "NotFound", "no such metric"), Action::Answer)
        });
        APIS.iter().for_each(|(api_version, ..)| plane.aggregate(api_version, server.front.port()));
        plane.kubectl(&["wait", "--for=condition=Available", "--timeout=120s", "apiservice", "--all"]);
        server
    }

    /// Sets the items under `/apis/<group>/<version>/namespaces/<namespace>/<rest>`. With null, there is no such path.
    pub fn set(&self, group: &str, namespace: &str, rest: &str, items: Value) {
        self.items.lock().insert(format!("{group}/{namespace}/{rest}"), items);
    }
}

fn answer(path: &str, items: &HashMap<String, Value>) -> Option<Value> {
    let (rest, (api_version, resource, kind)) =
        APIS.iter().find_map(|api| Some((path.strip_prefix(&format!("/apis/{}", api.0))?, api)))?;
    let Some(rest) = rest.strip_prefix("/namespaces/") else {
        let resources = json!([{"name": resource, "singularName": "", "namespaced": true, "kind": kind, "verbs": ["get", "list"]}]);
        return Some(
            json!({"code": 200, "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources}),
        );
    };
    let items =
        items.get(&format!("{}/{rest}", api_version.split('/').next()?)).filter(|items| !items.is_null())?;
    Some(json!({"code": 200, "apiVersion": api_version, "kind": format!("{kind}List"), "items": items}))
}
