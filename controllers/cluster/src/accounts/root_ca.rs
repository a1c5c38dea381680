//! Publishes the cluster's certificate authority in the ConfigMap `kube-root-ca.crt` of every active namespace.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use kcm_client::metrics::{counters, histograms};
use kcm_client::{Accept, Client, DecodeError, Encoded, Error};
use kcm_informer::{Cached, Factory, Informer, Meta, ObjectKey, Pool, Scope, Typed};
use kcm_model::{ConfigMap, Namespace};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use prometheus::{HistogramVec, IntCounterVec};
use serde::Deserialize;
use serde_json::{Value, json};

/// The name of this controller's service account.
pub const COMPONENT: &str = "root-ca-cert-publisher";

const NAME: &str = "kube-root-ca.crt";
const KEY: &str = "ca.crt";
const DESCRIPTION_KEY: &str = "kubernetes.io/description";
const DESCRIPTION: &str = "Contains a CA bundle that can be used to verify the kube-apiserver when using internal \
    endpoints such as the internal service IP or kubernetes.default.svc. No other usage is guaranteed across \
    distributions of Kubernetes clusters.";

static DATA: LazyLock<Pool<(String, String)>> = LazyLock::new(Pool::default);
static SYNCS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counters("root_ca_cert_publisher_sync_total", "Syncs, by outcome.", &["code"]));
static DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    histograms("root_ca_cert_publisher_sync_duration_seconds", "How long syncs took.", &["code"], 0.001, 15)
});

/// One of the ConfigMaps. They all hold the same, so they share one copy of it.
struct Published {
    meta: Meta,
    data: Arc<[(String, String)]>,
    is_described: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Value,
    data: BTreeMap<String, String>,
}

impl Cached for Published {
    const ACCEPT: Accept = Accept::Json;

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        let Wire { metadata, data } = object.json()?;
        let is_described =
            metadata["annotations"][DESCRIPTION_KEY].as_str().is_some_and(|text| !text.is_empty());
        Ok(Self { meta: Meta::decode(object)?, data: DATA.share(data.into_iter().collect()), is_described })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

struct Publisher {
    published: Informer<Published>,
    authority: String,
}

/// The controller. `authority` is the text to publish.
pub fn controller(factory: &Factory, client: &Client, authority: String) -> Result<Box<dyn AnyController>> {
    let scope = Scope { field: Some(("metadata.name", NAME)), ..Scope::default() };
    let published = factory.scoped::<Published>(ConfigMap::RESOURCE, scope)?;
    let builder = Builder::with_queue_name(COMPONENT, "root_ca_cert_publisher", client, &factory.informer()?)
        .watches(&published, |change| [ObjectKey::new("", &change.object().meta.key.namespace)]);
    Ok(Box::new(builder.build(Publisher { published, authority })))
}

impl Reconciler for Publisher {
    type Object = Namespace;
    type State = ();

    fn sync(&self, namespace: &Namespace, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        if namespace.is_active() {
            let began = Instant::now();
            let outcome = self.publish(&ObjectKey::new(&namespace.meta().key.name, NAME), writer);
            let code =
                outcome.as_ref().map_or_else(|error| error.code().unwrap_or(500), |()| 200).to_string();
            SYNCS.with_label_values(&[&code]).inc();
            DURATION.with_label_values(&[&code]).observe(began.elapsed().as_secs_f64());
            outcome?;
        }
        Ok(Next::Idle)
    }
}

impl Publisher {
    fn publish(&self, key: &ObjectKey, writer: &mut Writer<'_>) -> Result<(), Error> {
        let wanted = |mut metadata: Value| {
            metadata["annotations"][DESCRIPTION_KEY] = DESCRIPTION.into();
            json!({"metadata": metadata, "data": {KEY: self.authority}})
        };
        let Some(published) = self.published.get(key) else {
            return super::furnish(
                &ConfigMap::RESOURCE,
                &key.namespace,
                &wanted(json!({"name": NAME})),
                writer,
            );
        };
        let is_current = matches!(&*published.data, [(key, value)] if key == KEY && *value == self.authority);
        if !(is_current && published.is_described)
            && let Some(whole) = self.published.read_fresh_as::<ConfigMap>(key)?
        {
            writer.update(&whole, &wanted(whole.parse::<Wire>()?.metadata))?;
        }
        Ok(())
    }
}
