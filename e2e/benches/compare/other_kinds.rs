//! The memory that goes on kinds which only the garbage collector and quota read.

use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kcm_client::{Request, Resource};
use kcm_e2e::objects::{CONFIG_MAPS, DEFINITIONS, SECRETS, dangling, definition, owned, reference, widgets};
use kcm_e2e::{Program, wait_until};
use serde_json::json;

use crate::cluster::{Cluster, progress};
use crate::report::{Pair, Report, Target};

const PAYLOADS: usize = 1000;
const PAYLOAD_BYTES: usize = 512 << 10;
const KINDS: usize = 150;
const CUSTOM_OBJECTS: usize = 20_000;

/// Peak memory once all of `resources` have been loaded.
fn peak(cluster: &Cluster, report: &Report, label: &str, resources: &[Resource]) -> Pair {
    let [memory] = report.compare(label, |program| {
        let (manager, _) = cluster.start_manager(program, Program::UNLIMITED);
        cluster.await_collector(resources);
        [manager.peak_memory()]
    });
    memory
}

pub fn with_large_payloads(cluster: &Cluster, report: &mut Report) {
    let (resources, namespace) = ([SECRETS, CONFIG_MAPS], cluster.plane.namespace("payloads"));
    let before = peak(cluster, report, "An empty cluster", &resources);
    let create = |number: usize| {
        let text: String = std::iter::repeat_with(fastrand::alphanumeric).take(PAYLOAD_BYTES).collect();
        let value = if resources[number % 2] == SECRETS { BASE64_STANDARD.encode(text) } else { text };
        let object = json!({"metadata": {"name": format!("payload-{number}")}, "data": {"value": value}});
        Request::create(resources[number % 2].collection(&namespace), &object)
    };
    let bar = progress("Creating Secrets and ConfigMaps", PAYLOADS);
    cluster.api.send_all((0..PAYLOADS).map(create), || bar.inc(1));
    bar.finish();
    let after = peak(cluster, report, "1,000 Secrets and ConfigMaps", &resources);
    report.add("Peak memory, empty cluster", "MiB", before, Target::Under(25.0));
    report.add_increase(
        "Peak memory with 1,000 Secrets and ConfigMaps of 512 KiB",
        "MiB",
        before,
        after,
        20.0,
    );
}

pub fn with_custom_resources(cluster: &Cluster, report: &mut Report) {
    let mut groups = 0..;
    let [seconds] = report.compare("A new kind", |program| {
        let _manager = cluster.start_manager(program, Program::UNLIMITED);
        let kind = widgets(&format!("new-{}.example.com", groups.next().unwrap_or_default()));
        // The server holds back a kind's own first objects for 2 s, so this one only names the kind as its owner.
        let namespace = cluster.plane.namespace("early");
        cluster.api.create(&SECRETS, &namespace, &owned(&SECRETS, "early", &[&dangling(&kind)]));
        cluster.await_collector(&[SECRETS]);
        let start = Instant::now();
        cluster.api.create(&DEFINITIONS, "", &definition(&kind));
        wait_until("the collector", || cluster.api.find(&SECRETS, &namespace, "early").is_none());
        let seconds = start.elapsed().as_secs_f64();
        cluster.api.delete(&DEFINITIONS, "", &kind.to_string());
        [seconds]
    });
    report.add("A new CRD to the collection of garbage that names it", "s", seconds, Target::Under(2.0));

    let (api, namespace) = (&cluster.api, cluster.plane.namespace("custom"));
    let kinds: Vec<_> = (0..KINDS).map(|number| widgets(&format!("operator-{number}.example.com"))).collect();
    api.send_all(
        kinds.iter().map(|kind| Request::create(DEFINITIONS.collection(""), &definition(kind))),
        || {},
    );
    kinds.iter().for_each(|kind| api.await_served(kind));
    // Each kind has one object that owns the others.
    let owners: Vec<_> = kinds
        .iter()
        .map(|kind| reference(kind, &api.create(kind, &namespace, &owned(kind, "root", &[]))))
        .collect();
    let create = |number: usize| {
        let (kind, name) = (&kinds[number % KINDS], format!("storefront-checkout-{number}"));
        let mut object = owned(kind, &name, &[&owners[number % KINDS]]);
        object["metadata"]["labels"] = json!({"app.kubernetes.io/instance": name, "team": "payments"});
        object["spec"] = json!({"replicas": 3, "image": "registry.example.com/storefront/checkout:2.14.3", "hosts": [name]});
        Request::create(kind.collection(&namespace), &object)
    };
    let bar = progress("Creating custom objects", CUSTOM_OBJECTS - KINDS);
    api.send_all((KINDS..CUSTOM_OBJECTS).map(create), || bar.inc(1));
    bar.finish();
    let memory = peak(cluster, report, "150 CRDs", &kinds);
    report.add("Peak memory, 150 CRDs with 20,000 objects", "MiB", memory, Target::Better(6.0));
}
