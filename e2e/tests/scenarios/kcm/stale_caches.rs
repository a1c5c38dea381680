//! Nothing is destroyed on the word of a cache that has fallen behind.

use kcm_client::Request;
use kcm_e2e::objects::{
    self, CONFIG_MAPS, ENDPOINTS, NAMESPACES, NODES, PODS, SECRETS, SERVICE_ACCOUNTS, SERVICES,
};
use kcm_e2e::{wait_eq, wait_until};
use serde_json::{Value, json};

use crate::estate::{Estate, HOLD, Plot};

fn ready_plot() -> Plot {
    let plot = Estate::start().plot();
    wait_eq(|| plot.estate.fetch("/readyz").0, 200);
    plot
}

#[test]
fn orphaning_reaches_a_dependent_that_no_cache_shows() {
    let plot = ready_plot();
    let (owner, secrets) = (plot.add(&CONFIG_MAPS, "owner", &[]), plot.estate.proxy.watches("secrets"));
    plot.add(&SECRETS, "adopted", &[]);
    secrets.hold();
    plot.add(&SECRETS, "new", &[&owner]);
    plot.set_metadata(&SECRETS, "adopted", "ownerReferences", json!([owner]));
    plot.kubectl("delete configmap owner --cascade=orphan --timeout=120s");

    // The cache now passes through states in which both name an owner that is gone.
    secrets.release();
    plot.add(&SECRETS, "litter", &[&owner]);
    wait_eq(|| plot.names(&SECRETS), ["adopted", "new"]);
    plot.collect_garbage();
    assert_eq!(plot.names(&SECRETS), ["adopted", "new"]);
}

#[test]
fn an_owner_that_no_cache_shows_keeps_its_dependents_until_it_goes_unseen() {
    let plot = ready_plot();
    plot.estate.proxy.watches("secrets").hold();
    plot.add(&CONFIG_MAPS, "dependent", &[&plot.add(&SECRETS, "unseen", &[])]);
    wait_until("a fresh read", || {
        !plot.estate.proxy.seen(|seen| seen.is("GET", "unseen") && seen.code() == Some(200)).is_empty()
    });
    plot.collect_garbage();
    assert_eq!(plot.names(&CONFIG_MAPS), ["dependent"]);
    plot.kubectl("delete secret unseen");
    wait_eq(|| plot.names(&CONFIG_MAPS).len(), 0);
}

#[test]
fn a_new_namespace_is_not_emptied_in_place_of_its_namesake() {
    let plot = ready_plot();
    let (api, proxy) = (&plot.estate.api, &plot.estate.proxy);
    plot.add(&SECRETS, "held", &[]);
    plot.set_metadata(&SECRETS, "held", "finalizers", json!([HOLD]));
    plot.start_deletion();
    plot.wait_for_condition(&["SomeFinalizersRemain"]);
    // The namespace is looked at again, which shows that the manager has seen its own status write.
    let lists = || {
        proxy
            .seen(|seen| seen.path.ends_with(&format!("{}/secrets", plot.name)) && seen.method == "GET")
            .len()
    };
    let before = lists();
    wait_until("another look", || lists() > before);
    proxy.watches("namespaces").hold();

    let mut namespace = api.get(&NAMESPACES, "", &plot.name);
    namespace["spec"]["finalizers"] = Value::Null;
    api.send(Request::replace(NAMESPACES.object("", &plot.name).join("finalize"), &namespace));
    api.create(&NAMESPACES, "", &json!({"metadata": {"name": plot.name}}));
    let checks = || proxy.seen(|seen| seen.path.ends_with(&plot.name) && seen.answered.is_some()).len();
    let before = checks();
    plot.add(&CONFIG_MAPS, "precious", &[]);
    wait_until("a check of the namespace", || checks() > before);
    proxy.watches("namespaces").release();
    wait_eq(|| plot.names(&SERVICE_ACCOUNTS), ["default"]);
    assert_eq!(plot.names(&CONFIG_MAPS), ["precious"]);
}

/// Named to start early, since a missing node is given 40 s.
#[test]
fn a_node_or_account_that_no_cache_shows_keeps_its_pods_and_tokens() {
    let plot = ready_plot();
    let proxy = &plot.estate.proxy;
    ["nodes", "serviceaccounts"].iter().for_each(|plural| proxy.watches(plural).hold());
    plot.estate.api.create(&NODES, "", &json!({"metadata": {"name": "unseen"}}));
    let mut pod = objects::pod("bound", "x");
    pod["spec"]["nodeName"] = "unseen".into();
    plot.create(&PODS, &pod);

    plot.add(&SERVICE_ACCOUNTS, "robot", &[]);
    let metadata = json!({"name": "token", "annotations": {"kubernetes.io/service-account.name": "robot"}});
    plot.create(&SECRETS, &json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"}));
    wait_until("a token", || plot.find(&SECRETS, "token").unwrap()["data"]["token"].is_string());

    wait_until("a fresh read", || {
        !proxy.seen(|seen| seen.is("GET", "unseen") && seen.answered.is_some()).is_empty()
    });
    wait_until("the end of the pass", || {
        !plot.estate.fetch("/debug/explain?name=pods").1.contains("the end of a sync")
    });
    assert!(proxy.seen(|seen| seen.method == "DELETE" || seen.is("PATCH", "pods")).is_empty());
}

#[test]
fn endpoints_that_the_cache_lacks_go_with_their_service() {
    let plot = Estate::prepare().plot();
    plot.estate.start_manager(&["--controllers=endpoint"]);
    let add = |name| {
        plot.create(
            &SERVICES,
            &json!({"metadata": {"name": name}, "spec": {"selector": {"a": "b"}, "ports": [{"port": 1}]}}),
        );
        wait_until("Endpoints", || plot.find(&ENDPOINTS, name).is_some());
    };
    add("seen");
    plot.estate.proxy.watches("endpoints").hold();
    add("unseen");
    // The server deletes them with the Service, but not those that are created just after it.
    plot.estate.proxy.watches("services").hold();
    plot.estate.api.delete(&SERVICES, &plot.name, "unseen");
    plot.create(&ENDPOINTS, &json!({"metadata": {"name": "unseen"}}));
    plot.estate.proxy.watches("services").release();
    wait_until("their deletion", || plot.find(&ENDPOINTS, "unseen").is_none());
}
