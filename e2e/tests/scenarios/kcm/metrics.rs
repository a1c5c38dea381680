//! Both managers do the same work, and their metrics are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kcm_e2e::objects::{ATTACHMENTS, CLAIMS, ENDPOINTS, NODES, SERVICES, SLICES, VOLUMES, name};
use kcm_e2e::{Heartbeats, Program, wait_eq, wait_for, wait_until, wait_within};
use serde_json::json;

use super::whole::{furnish, start};
use crate::depot::{DRIVER, Depot};
use crate::estate::Estate;

/// How the names start of those that describe Go, or libraries that we do not have.
const ABSENT: &str = "go_ aggregator_ apiextensions_ apiserver_ authenticat authorization_ cardinality_ disabled_metrics \
    hidden_metrics registered_metrics kubernetes_feature process_network process_virtual_memory_max \
    rest_client_exec rest_client_transport version_info";

/// Likewise for those that follow from the cluster's state or from single events, not from the number of syncs.
const EXACT: [&str; 10] = [
    "attachdetach_controller_total_volumes",
    "endpoint_slice_controller_services_count",
    "endpoint_slice_mirroring_controller_endpoints_desired",
    "node_collector_zone",
    "node_ipam_controller_cidrset_usage",
    "node_ipam_controller_cirdset",
    "pv_collector",
    "resourceclaim_controller_resource_claims",
    "storage_count",
    "volume_operation_total_seconds_count",
];

/// What a dashboard relies on in one family.
#[derive(Debug, Default, PartialEq)]
struct Shape {
    r#type: String,
    labels: BTreeSet<String>,
    /// To six digits.
    bounds: BTreeSet<String>,
}

fn shapes(metrics: &str) -> BTreeMap<&str, Shape> {
    let families = metrics.split("# TYPE ").skip(1).filter_map(|family| {
        let (name, r#type) = family.lines().next()?.split_once(' ')?;
        let mut shape = Shape { r#type: r#type.to_owned(), ..Shape::default() };
        let series = family.lines().filter_map(|line| Some(line.split_once('{')?.1.rsplit_once('}')?.0));
        for (label, value) in
            series.flat_map(|labels| labels.split("\",")).filter_map(|pair| pair.split_once("=\""))
        {
            shape.labels.insert(label.to_owned());
            if label == "le" {
                shape.bounds.insert(format!("{:.5e}", value.trim_end_matches('"').parse::<f64>().ok()?));
            }
        }
        Some((name, shape))
    });
    families.collect()
}

fn differences(theirs: &str, ours: &str) -> Vec<String> {
    let mut found = Vec::new();
    let our_shapes = shapes(ours);
    for (name, shape) in shapes(theirs) {
        let expected = Some(&shape).filter(|_| !ABSENT.split(' ').any(|start| name.starts_with(start)));
        if our_shapes.get(name) != expected && name != "kubernetes_build_info" {
            found.push(format!("{name}: expected {expected:?}, found {:?}", our_shapes.get(name)));
        }
    }
    let [theirs, ours] = [theirs, ours].map(|metrics| {
        let exact = metrics.lines().filter(|line| EXACT.iter().any(|start| line.starts_with(start)));
        BTreeSet::from_iter(
            exact
                .filter_map(|line| line.rsplit_once(' '))
                .filter(|(_, value)| *value != "0")
                .map(|(series, value)| format!("{series} {}", value.parse::<f64>().unwrap())),
        )
    });
    found.extend(
        EXACT
            .iter()
            .filter(|start| !ours.iter().any(|line| line.starts_with(*start)))
            .map(|start| format!("no {start}")),
    );
    found.extend(theirs.difference(&ours).map(|line| format!("only upstream has {line}")));
    found.extend(ours.difference(&theirs).map(|line| format!("only kcm has {line}")));
    found
}

/// Provisions, attaches, detaches and deletes a volume, and leaves another attached.
fn use_volumes(depot: &Depot) {
    depot.add_class("main", json!({}));
    let claim = depot.add_claim("made", json!({}));
    depot.await_event(&["ExternalProvisioning"]);
    let reference = json!({"namespace": depot.name, "name": "made", "uid": claim["metadata"]["uid"]});
    let metadata = json!({"annotations": {"pv.kubernetes.io/provisioned-by": DRIVER}});
    depot.add_volume("made", json!({"metadata": metadata, "spec": {"claimRef": reference, "persistentVolumeReclaimPolicy": "Delete"}}));
    depot.await_claim("made", "Bound made");
    depot.add_user("brief", "a", "made");
    let attachment = wait_for("an attachment", || depot.attachments("a").pop());
    depot.estate.set_status(
        &ATTACHMENTS,
        "",
        name(&attachment),
        json!({"attached": false, "attachError": {"message": "busy"}}),
    );
    depot.await_event(&["FailedAttachVolume", "busy"]);
    depot.attach("a");
    wait_eq(|| depot.listed("a").len(), 1);
    depot.remove_pod("brief");
    depot.detach("a");
    depot.estate.api.delete(&CLAIMS, &depot.name, "made");
    depot.await_volume("made", "Released");
    depot.estate.api.delete(&VOLUMES, "", &depot.named("made"));

    depot.add_bound(
        "stuck",
        json!({"csi": null, "nfs": {"server": "a", "path": "/"}, "persistentVolumeReclaimPolicy": "Delete"}),
    );
    depot.estate.api.delete(&CLAIMS, &depot.name, "stuck");
    depot.await_volume("stuck", "Failed");

    depot.add_volume(
        "host",
        json!({"spec": {"storageClassName": "", "csi": null, "hostPath": {"path": "/a"}}}),
    );
    depot.add_volume(
        "ebs",
        json!({"spec": {"storageClassName": "", "csi": null, "awsElasticBlockStore": {"volumeID": "a"}}}),
    );
    depot.add_bound("data", json!({}));
    depot.add_user("web", "a", "data");
    depot.attach("a");
}

fn work(program: Program) -> (Depot, Heartbeats) {
    let depot = Depot(Estate::prepare().plot());
    depot.estate.api.delete(&NODES, "", "stand-in");
    ["a", "gone"].iter().for_each(|node| depot.add_host(node));
    let heartbeats = Heartbeats::start(&depot.estate.api, [depot.named("a")], Duration::from_secs(2));
    start(&depot.estate, program);
    wait_until("a range", || depot.global(&NODES, "gone")["spec"]["podCIDR"].is_string());
    depot.estate.api.delete(&NODES, "", &depot.named("gone"));
    let spec =
        json!({"selector": {"app": "web"}, "ports": [{"port": 1}], "trafficDistribution": "PreferClose"});
    depot.create(&SERVICES, &json!({"metadata": {"name": "web"}, "spec": spec}));
    depot.create(&SERVICES, &json!({"metadata": {"name": "outside"}, "spec": {"ports": [{"port": 1}]}}));
    let subset = json!({"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 1}]});
    depot.create(&ENDPOINTS, &json!({"metadata": {"name": "outside"}, "subsets": [subset]}));
    wait_eq(|| depot.list(&SLICES).len(), 2);
    use_volumes(&depot);
    furnish(&depot);
    (depot, heartbeats)
}

#[test]
fn families_have_upstreams_labels_and_buckets_and_gauges_its_values() {
    let clusters = [Program::Upstream, Program::Kcm].map(work);
    wait_within(Duration::from_mins(2), || {
        let [theirs, ours] = clusters
            .each_ref()
            .map(|(depot, _)| depot.estate.fetch("/metrics").1.replace(&depot.name, "plot"));
        Some(differences(&theirs, &ours))
            .filter(|found| !found.is_empty())
            .map_or(Ok(()), |found| Err(found.join("\n")))
    });
}
