//! What each path answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Response, StatusCode, Uri};
use kcm_client::Fence;
use kcm_client::election::Settings;
use kcm_informer::{Factory, ObjectKey};
use kcm_runtime::{Clusters, Monitor};
use serde_json::{Value, json};

use super::configuration::configuration;
use crate::flags::Flags;

pub(super) type Reply = Response<Full<Bytes>>;

/// The state of the process, as the endpoints see it.
pub struct Status {
    factory: Arc<Factory>,
    clusters: Arc<Clusters>,
    monitors: Vec<Arc<Monitor>>,
    /// The Lease's name, and what shows whether we hold it.
    lease: Option<(String, Fence)>,
    configuration: Value,
    disabled_metrics: Vec<String>,
    /// Why the API server has not been reached yet.
    pub unreachable: parking_lot::Mutex<Option<String>>,
}

impl Status {
    pub fn new(
        flags: &Flags,
        factory: Arc<Factory>,
        clusters: Arc<Clusters>,
        monitors: Vec<Arc<Monitor>>,
        election: Option<(&Settings, &Fence)>,
    ) -> Self {
        Self {
            factory,
            clusters,
            monitors,
            lease: election.map(|(settings, fence)| (settings.name.clone(), fence.clone())),
            configuration: configuration(flags, election.map(|(settings, _)| settings)),
            disabled_metrics: flags.serving.disabled_metrics.clone(),
            unreachable: parking_lot::Mutex::default(),
        }
    }

    pub(super) fn answer(&self, uri: &Uri) -> Reply {
        match uri.path() {
            // A restart cures none of what `/readyz` reports, and a leader that cannot renew exits by itself.
            "/healthz" | "/livez" => text(StatusCode::OK, "ok"),
            "/readyz" => match self.problems(Instant::now()) {
                problems if problems.is_empty() => text(StatusCode::OK, "ok"),
                problems => {
                    text(StatusCode::INTERNAL_SERVER_ERROR, problems.concat() + "readyz check failed\n")
                }
            },
            "/metrics" => match self.metrics() {
                Ok(metrics) => reply(StatusCode::OK, prometheus::TEXT_FORMAT, metrics),
                Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
            },
            "/configz" => document(&self.configuration),
            "/debug/explain" => self.explain(uri.query().unwrap_or_default()),
            _ => text(StatusCode::NOT_FOUND, "404 page not found"),
        }
    }

    /// Anyone may read these, so we name no object, though a server's error may.
    fn problems(&self, now: Instant) -> Vec<String> {
        let mut problems =
            Vec::from_iter(self.unreachable.lock().clone().map(|cause| ("api-server".to_owned(), cause)));
        let unready = self.factory.unready().into_iter().chain(self.clusters.unready());
        problems.extend(
            unready.map(|unready| {
                (unready.what, unready.failure.unwrap_or_else(|| "not synced yet".to_owned()))
            }),
        );
        for (monitor, stuck) in self.monitors.iter().map(|monitor| (monitor, monitor.stuck(now))) {
            problems.extend(
                (stuck > 0).then(|| {
                    (format!("controller {}", monitor.name()), format!("{stuck} workers are stuck"))
                }),
            );
        }
        problems
            .iter()
            .map(|(check, cause)| format!("[-]{check} failed: {}\n", cause.replace('\n', " ")))
            .collect()
    }

    fn metrics(&self) -> Result<String> {
        self.monitors.iter().for_each(|monitor| monitor.refresh_metrics());
        let lease = self.lease.as_ref().map(|(name, fence)| (name.as_str(), fence.is_open()));
        super::metrics::render(lease, &self.factory.reports(), &self.disabled_metrics)
    }

    /// By controller, since each has its own kind and several may know an object of this name.
    fn explain(&self, query: &str) -> Reply {
        let parameters: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let Some(name) = parameters.get("name") else {
            return text(StatusCode::BAD_REQUEST, "usage: /debug/explain?namespace=NAMESPACE&name=NAME");
        };
        let key = ObjectKey::new(parameters.get("namespace").map_or("", |namespace| namespace), name);
        let mut known = BTreeMap::new();
        for monitor in &self.monitors {
            let is_taken = known.contains_key(monitor.name());
            let name = if is_taken {
                format!("{} ({})", monitor.name(), monitor.queue_name())
            } else {
                monitor.name().to_owned()
            };
            known.extend(monitor.explain(&key).map(|explanation| (name, explanation)));
        }
        if known.is_empty() {
            text(StatusCode::NOT_FOUND, "no controller here remembers a sync of such an object")
        } else {
            document(&json!(known))
        }
    }
}

pub(super) fn text(code: StatusCode, body: impl Into<String>) -> Reply {
    reply(code, "text/plain; charset=utf-8", body.into())
}

fn document(value: &Value) -> Reply {
    reply(StatusCode::OK, "application/json", format!("{value:#}\n"))
}

fn reply(code: StatusCode, content_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(body.into());
    *reply.status_mut() = code;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    reply
}
