//! Deleting namespaces.

use kcm_client::{Request, Resource};
use kcm_e2e::objects::{self, CONFIG_MAPS, NAMESPACES, PODS, RCS, SECRETS, SERVICE_ACCOUNTS};
use kcm_e2e::{wait_eq, wait_until};
use serde_json::{Value, json};

use crate::estate::{Estate, HOLD};

const POLICIES: Resource = Resource::new("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies");
const CALM: [&str; 5] = [
    "NamespaceDeletionDiscoveryFailure False ResourcesDiscovered: All resources successfully discovered",
    "NamespaceDeletionGroupVersionParsingFailure False ParsedGroupVersions: All legacy kube types successfully parsed",
    "NamespaceDeletionContentFailure False ContentDeleted: All content successfully deleted, may be waiting on finalization",
    "NamespaceContentRemaining False ContentRemoved: All content successfully removed",
    "NamespaceFinalizersRemaining False ContentHasNoFinalizers: All content-preserving finalizers finished",
];

#[test]
fn a_namespace_goes_with_all_its_content_and_no_other() {
    let estate = Estate::shared();
    let (plot, neighbour) = (estate.plot(), estate.plot());
    neighbour.add(&SECRETS, "kept", &[]);
    plot.create(&RCS, &objects::rc("web", 2));
    plot.kubectl("create service clusterip web --tcp=80");
    plot.kubectl("create role reader --verb=get --resource=pods");
    let create = |number| {
        Request::create(SECRETS.collection(&plot.name), &objects::owned(&SECRETS, &format!("s{number}"), &[]))
    };
    estate.api.send_all((0..520).map(create), || {});
    wait_eq(|| plot.names(&PODS).len(), 2);

    plot.kubectl(&format!("delete namespace {} --timeout=120s", plot.name));
    assert_eq!(plot.kubectl("get all,secrets,configmaps,serviceaccounts,roles,events -o name"), "");
    assert_eq!(neighbour.names(&SECRETS), ["kept"]);
}

#[test]
fn pods_go_first_and_conditions_name_what_remains() {
    let plot = Estate::shared().plot();
    plot.create(&PODS, &objects::pod("slow", "x"));
    plot.create(&POLICIES, &json!({"metadata": {"name": "deny"}, "spec": {}}));
    let held = [(&CONFIG_MAPS, "a"), (&CONFIG_MAPS, "b"), (&POLICIES, "deny"), (&PODS, "slow")];
    for name in ["a", "b"] {
        plot.add(&CONFIG_MAPS, name, &[]);
    }
    held.iter().for_each(|(resource, name)| plot.set_metadata(resource, name, "finalizers", json!([HOLD])));
    plot.start_deletion();
    wait_eq(|| plot.conditions(), CALM);
    assert_eq!(
        held.map(|(resource, name)| plot.metadata(resource, name, "deletionTimestamp").is_string()),
        [false, false, false, true]
    );

    plot.set_metadata(&PODS, "slow", "finalizers", Value::Null);
    let remaining = [
        "NamespaceContentRemaining True SomeResourcesRemain: Some resources are remaining: configmaps. has 2 resource \
         instances, networkpolicies.networking.k8s.io has 1 resource instances",
        "NamespaceFinalizersRemaining True SomeFinalizersRemain: Some content in the namespace has finalizers remaining: \
         example.com/hold in 3 resource instances",
    ];
    wait_eq(|| plot.conditions(), [&CALM[..3], &remaining].concat());
    held[..3]
        .iter()
        .for_each(|(resource, name)| plot.set_metadata(resource, name, "finalizers", Value::Null));
    wait_until("the namespace to go", || !plot.exists());
}

#[test]
fn the_finalizers_of_others_are_kept() {
    let plot = Estate::shared().plot();
    let api = &plot.estate.api;
    let mut namespace = api.get(&NAMESPACES, "", &plot.name);
    namespace["spec"]["finalizers"] = json!(["kubernetes", HOLD]);
    api.send(Request::replace(NAMESPACES.object("", &plot.name).join("finalize"), &namespace));
    plot.start_deletion();
    wait_eq(|| api.get(&NAMESPACES, "", &plot.name)["spec"]["finalizers"].take(), json!([HOLD]));
    assert_eq!(plot.conditions(), CALM);
    assert!(plot.names(&SERVICE_ACCOUNTS).is_empty());
}
