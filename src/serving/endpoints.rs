//! What each path answers.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use anyhow::Result;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::{Response, StatusCode, Uri};
use kcm_client::election::Settings;
use kcm_client::metrics::registered;
use kcm_client::{Fence, Pacing};
use kcm_informer::{Factory, ObjectKey};
use kcm_runtime::Monitor;
use prometheus::{GaugeVec, Opts, TextEncoder};
use serde_json::{Value, json};

use crate::flags::Flags;
use crate::upstream;

pub(super) type Reply = Response<Full<Bytes>>;

/// Read from their sources at each scrape.
static GAUGES: LazyLock<[GaugeVec; 5]> = LazyLock::new(|| {
    [
        ("leader_election_master_status", "1 while this process holds the Lease.", &["name"][..]),
        (
            "kubernetes_build_info",
            "The release whose behaviour is followed.",
            &["git_version", "kcm_version"],
        ),
        ("kcm_cache_objects", "Objects in a cache.", &["resource"]),
        ("kcm_cache_unreadable_objects", "Objects whose newest state could not be decoded.", &["resource"]),
        (
            "kcm_cache_lag_seconds",
            "The age of our oldest create or update that a cache does not show.",
            &["resource"],
        ),
    ]
    .map(|(name, help, labels)| registered(GaugeVec::new(Opts::new(name, help), labels)))
});

/// The state of the process, as the endpoints see it.
pub struct Status {
    factory: Arc<Factory>,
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
        monitors: Vec<Arc<Monitor>>,
        election: Option<(&Settings, &Fence)>,
    ) -> Self {
        Self {
            factory,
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

    /// Anyone may read these, so they name no object.
    fn problems(&self, now: Instant) -> Vec<String> {
        let mut problems =
            Vec::from_iter(self.unreachable.lock().clone().map(|cause| ("api-server".to_owned(), cause)));
        for cache in self.factory.reports() {
            let cause = cache.failure.or((!cache.synced).then(|| "not synced yet".to_owned()));
            problems.extend(cause.map(|cause| (format!("informer {}", cache.name), cause)));
        }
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
        let [leading, build, objects, unreadable, lag] = &*GAUGES;
        if let Some((name, fence)) = &self.lease {
            leading.with_label_values(&[name]).set(u8::from(fence.is_open()).into());
        }
        build.with_label_values(&[upstream::VERSION, env!("CARGO_PKG_VERSION")]).set(1.0);
        for cache in self.factory.reports() {
            objects.with_label_values(&[&cache.name]).set(cache.objects as f64);
            unreadable.with_label_values(&[&cache.name]).set(cache.unreadable as f64);
            lag.with_label_values(&[&cache.name]).set(cache.lag.as_secs_f64());
        }
        self.monitors.iter().for_each(|monitor| monitor.refresh_metrics());
        let mut families = prometheus::gather();
        families.retain(|family| !self.disabled_metrics.iter().any(|disabled| disabled == family.name()));
        Ok(TextEncoder::new().encode_to_string(&families)?)
    }

    /// By controller, since each has its own kind and several may know an object of this name.
    fn explain(&self, query: &str) -> Reply {
        let parameters: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
        let Some(name) = parameters.get("name") else {
            return text(StatusCode::BAD_REQUEST, "usage: /debug/explain?namespace=NAMESPACE&name=NAME");
        };
        let key = ObjectKey::new(parameters.get("namespace").map_or("", |namespace| namespace), name);
        let known: BTreeMap<_, _> = self
            .monitors
            .iter()
            .filter_map(|monitor| Some((monitor.name(), monitor.explain(&key)?)))
            .collect();
        if known.is_empty() {
            text(StatusCode::NOT_FOUND, "no controller here has synced such an object")
        } else {
            document(&json!(known))
        }
    }
}

/// The settings that have an effect, under upstream's keys.
fn configuration(flags: &Flags, election: Option<&Settings>) -> Value {
    let election = election.map_or(json!({"LeaderElect": false}), |settings| {
        json!({
            "LeaderElect": true,
            "LeaseDuration": format!("{:?}", settings.lease_duration),
            "RenewDeadline": format!("{:?}", settings.renew_deadline),
            "RetryPeriod": format!("{:?}", settings.retry_period),
            "ResourceName": settings.name,
            "ResourceNamespace": settings.namespace,
        })
    });
    let connection = match flags.pacing() {
        Pacing::Adaptive => json!({}),
        Pacing::Rate { interval, burst } => json!({"QPS": 1.0 / interval.as_secs_f64(), "Burst": burst}),
    };
    json!({"kubecontrollermanager.config.k8s.io": {
        "Generic": {
            "Controllers": flags.controllers,
            "MinResyncPeriod": format!("{:?}", flags.min_resync_period),
            "ClientConnection": connection,
            "LeaderElection": election,
        },
        "KubeCloudShared": {"UseServiceAccountCredentials": flags.use_service_account_credentials},
        "ReplicationController": {"ConcurrentRCSyncs": flags.concurrent_rc_syncs},
    }})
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
