//! The garbage collector.

use kcm_e2e::objects::{self, CLUSTER_ROLES, CONFIG_MAPS, EVENTS, PODS, RCS, SECRETS, dangling};
use kcm_e2e::proxy::{Action, Gate};
use kcm_e2e::{wait_eq, wait_for, wait_until};
use serde_json::{Value, json};

use crate::estate::{Estate, HOLD};

const NONE: [&str; 0] = [];

fn not_blocking(reference: &Value) -> Value {
    let mut reference = reference.clone();
    reference["blockOwnerDeletion"] = false.into();
    reference
}

#[test]
fn a_background_deletion_cascades_across_kinds() {
    let plot = Estate::shared().plot();
    let web = objects::reference(&RCS, &plot.create(&RCS, &objects::rc("web", 3)));
    let child = plot.add(&SECRETS, "child", &[&web]);
    plot.add(&CONFIG_MAPS, "grandchild", &[&child]);
    plot.add(&CONFIG_MAPS, "bystander", &[]);
    wait_eq(|| plot.names(&PODS).len(), 3);
    plot.kubectl("delete rc web");
    wait_eq(|| [PODS, SECRETS, CONFIG_MAPS].map(|resource| plot.names(&resource)).concat(), ["bystander"]);
}

#[test]
fn a_foreground_deletion_waits_only_for_blocking_dependents() {
    let plot = Estate::shared().plot();
    let owner = plot.add(&CONFIG_MAPS, "owner", &[]);
    let child = plot.add(&CONFIG_MAPS, "child", &[&owner]);
    for (name, reference) in [("grandchild", &child), ("loose", &not_blocking(&owner)), ("relenting", &owner)]
    {
        plot.add(&CONFIG_MAPS, name, &[reference]);
        plot.set_metadata(&CONFIG_MAPS, name, "finalizers", json!([HOLD]));
    }
    plot.collect_garbage();
    plot.kubectl("delete configmap owner --cascade=foreground --wait=false");
    for name in ["grandchild", "loose", "relenting"] {
        wait_until(name, || plot.metadata(&CONFIG_MAPS, name, "deletionTimestamp").is_string());
    }
    plot.collect_garbage();
    assert_eq!(plot.metadata(&CONFIG_MAPS, "child", "finalizers"), json!(["foregroundDeletion"]));

    plot.set_metadata(&CONFIG_MAPS, "grandchild", "finalizers", Value::Null);
    wait_eq(|| plot.find(&CONFIG_MAPS, "child"), None);
    plot.collect_garbage();
    assert_eq!(plot.names(&CONFIG_MAPS), ["loose", "owner", "relenting"]);
    plot.set_metadata(&CONFIG_MAPS, "relenting", "ownerReferences", json!([not_blocking(&owner)]));
    wait_eq(|| plot.names(&CONFIG_MAPS), ["loose", "relenting"]);
}

#[test]
fn an_orphaning_deletion_takes_only_its_own_references_and_finalizer() {
    let plot = Estate::shared().plot();
    let (owner, mut other) =
        (plot.add(&CONFIG_MAPS, "owner", &[]), not_blocking(&plot.add(&CONFIG_MAPS, "other", &[])));
    other["controller"] = false.into();
    plot.set_metadata(&CONFIG_MAPS, "owner", "finalizers", json!([HOLD]));
    plot.add(&CONFIG_MAPS, "shared", &[&owner, &other]);
    plot.create(&RCS, &objects::rc("web", 2));
    wait_eq(|| plot.names(&PODS).len(), 2);
    plot.collect_garbage();

    plot.kubectl("delete rc/web configmap/owner --cascade=orphan --wait=false");
    wait_eq(
        || (plot.names(&RCS), plot.metadata(&CONFIG_MAPS, "owner", "finalizers")),
        (vec![], json!([HOLD])),
    );
    plot.collect_garbage();
    assert_eq!(plot.metadata(&CONFIG_MAPS, "shared", "ownerReferences"), json!([other]));
    let owners = plot.names(&PODS).into_iter().map(|pod| plot.metadata(&PODS, &pod, "ownerReferences"));
    assert_eq!(Value::from_iter(owners), json!([null, null]));
}

#[test]
fn a_dependent_that_asks_for_orphaning_keeps_its_own_dependents() {
    let plot = Estate::shared().plot();
    let child = plot.add(&CONFIG_MAPS, "child", &[&plot.add(&CONFIG_MAPS, "owner", &[])]);
    plot.set_metadata(&CONFIG_MAPS, "child", "finalizers", json!(["orphan"]));
    plot.add(&CONFIG_MAPS, "grandchild", &[&child]);
    plot.kubectl("delete configmap owner");
    wait_eq(|| plot.names(&CONFIG_MAPS), ["grandchild"]);
    assert!(plot.metadata(&CONFIG_MAPS, "grandchild", "ownerReferences").is_null());
}

#[test]
fn a_dependent_lives_until_its_last_owner_goes() {
    let plot = Estate::shared().plot();
    let [a, b, c] = ["a", "b", "c"].map(|name| plot.add(&CONFIG_MAPS, name, &[]));
    plot.add(&CONFIG_MAPS, "shared", &[&a, &dangling(&SECRETS), &b, &c]);
    let owners = || plot.metadata(&CONFIG_MAPS, "shared", "ownerReferences");
    wait_eq(owners, json!([a, b, c]));
    plot.kubectl("delete configmap b");
    wait_eq(owners, json!([a, c]));
    plot.kubectl("delete configmap a --cascade=foreground");
    assert_eq!(owners(), json!([c]));
    plot.kubectl("delete configmap c");
    wait_eq(|| plot.names(&CONFIG_MAPS), NONE);
}

#[test]
fn a_cycle_stays_until_one_member_is_deleted() {
    let plot = Estate::shared().plot();
    for cascade in ["background", "foreground"] {
        let a = plot.add(&CONFIG_MAPS, "a", &[]);
        let c = plot.add(&CONFIG_MAPS, "c", &[&plot.add(&CONFIG_MAPS, "b", &[&a])]);
        plot.set_metadata(&CONFIG_MAPS, "a", "ownerReferences", json!([c]));
        plot.collect_garbage();
        assert_eq!(plot.names(&CONFIG_MAPS), ["a", "b", "c"]);
        plot.kubectl(&format!("delete configmap a --cascade={cascade} --wait=false"));
        wait_eq(|| plot.names(&CONFIG_MAPS), NONE);
    }
}

#[test]
fn an_owner_is_cluster_scoped_or_in_its_dependents_namespace() {
    let estate = Estate::shared();
    let (plot, elsewhere, api) = (estate.plot(), estate.plot(), &estate.api);
    let role = |name: &str, owners: &[&Value]| {
        let role = api.create(&CLUSTER_ROLES, "", &objects::owned(&CLUSTER_ROLES, name, owners));
        objects::reference(&CLUSTER_ROLES, &role)
    };
    let [parent, child, invalid] = ["parent", "child", "invalid"].map(|name| format!("{}-{name}", plot.name));
    let (global, foreign) = (role(&parent, &[]), elsewhere.add(&CONFIG_MAPS, "foreign", &[]));
    elsewhere.collect_garbage();
    role(&child, &[&global]);
    role(&invalid, &[&foreign]);
    plot.add(&CONFIG_MAPS, "of-global", &[&global]);
    plot.add(&CONFIG_MAPS, "misplaced", &[&foreign]);
    wait_eq(|| plot.names(&CONFIG_MAPS), ["of-global"]);

    for (event_namespace, name, namespace) in
        [(&*plot.name, "misplaced", &*plot.name), ("default", &invalid, "")]
    {
        let event = wait_for("a warning", || {
            api.list(&EVENTS, event_namespace)
                .into_iter()
                .find(|event| event["involvedObject"]["name"] == name)
        });
        let uid = foreign["uid"].as_str().unwrap();
        let message = format!(
            "ownerRef [v1/ConfigMap, namespace: {namespace}, name: foreign, uid: {uid}] does not exist in namespace {namespace:?}"
        );
        assert_eq!(
            json!([event["type"], event["reason"], event["source"]["component"], event["message"]]),
            json!(["Warning", "OwnerRefInvalidNamespace", "garbage-collector-controller", message])
        );
    }
    plot.kubectl(&format!("delete clusterrole {parent}"));
    wait_eq(|| (plot.names(&CONFIG_MAPS), api.find(&CLUSTER_ROLES, "", &child)), (vec![], None));
    assert!(
        api.find(&CLUSTER_ROLES, "", &invalid).is_some() && elsewhere.find(&CONFIG_MAPS, "foreign").is_some()
    );
}

#[test]
fn what_happened_while_no_manager_ran_is_finished_and_a_namesake_owns_nothing() {
    let plot = Estate::prepare().plot();
    for (name, cascade) in [("reborn", "background"), ("waiting", "foreground"), ("leaving", "orphan")] {
        plot.add(&SECRETS, &format!("of-{name}"), &[&plot.add(&CONFIG_MAPS, name, &[])]);
        plot.kubectl(&format!("delete configmap {name} --cascade={cascade} --wait=false"));
    }
    plot.add(&SECRETS, "of-namesake", &[&plot.add(&CONFIG_MAPS, "reborn", &[])]);
    let plan = plot.estate.plan(&[]).1;
    for (verb, secret) in [("delete", "of-reborn"), ("delete", "of-waiting"), ("patch", "of-leaving")] {
        assert!(
            plan.contains(&format!("{verb} secrets {}/{secret} (garbage-collector-controller", plot.name)),
            "{plan}"
        );
    }

    plot.estate.start_manager(&[]);
    wait_eq(
        || [plot.names(&CONFIG_MAPS), plot.names(&SECRETS)].concat(),
        ["reborn", "of-leaving", "of-namesake"],
    );
    let deletes = plot.estate.proxy.seen(|seen| seen.is("DELETE", "secrets"));
    assert!(deletes[0].user_agent.ends_with(":kube-system:generic-garbage-collector"));
    plot.estate.wait_for_metric("garbagecollector_controller_resources_sync_error_total 0");
    plot.estate.wait_for_metric(r#"workqueue_depth{name="garbage_collector_attempt_to_delete"}"#);
}

#[test]
fn a_dependent_survives_an_unreadable_owner_and_an_adoption_at_the_last_moment() {
    let plot = Estate::start().plot();
    let proxy = &plot.estate.proxy;
    let mut secret = dangling(&SECRETS);
    secret["name"] = "unreadable".into();
    for (code, reason) in [(500, "InternalError"), (403, "Forbidden")] {
        proxy.intercept(move |seen| match seen.path.ends_with("/unreadable") {
            true => Action::refuse(code, reason, "no"),
            false => Action::Forward,
        });
        plot.add(&CONFIG_MAPS, &format!("kept-{code}"), &[&secret]);
        wait_until("retries", || proxy.seen(|seen| seen.code() == Some(code)).len() >= 3);
    }
    assert_eq!(plot.names(&CONFIG_MAPS), ["kept-403", "kept-500"]);
    proxy.stop_intercepting();
    wait_eq(|| plot.names(&CONFIG_MAPS), NONE);

    let (gate, is_delete) = (Gate::shut(), |seen: &kcm_e2e::proxy::Seen| seen.is("DELETE", "adopted"));
    let delayed = Action::ForwardAfter(gate.clone());
    proxy.intercept(move |seen| if is_delete(seen) { delayed.clone() } else { Action::Forward });
    plot.add(&CONFIG_MAPS, "adopted", &[&dangling(&CONFIG_MAPS)]);
    wait_until("the delete", || !proxy.seen(is_delete).is_empty());
    plot.set_metadata(
        &CONFIG_MAPS,
        "adopted",
        "ownerReferences",
        json!([plot.add(&CONFIG_MAPS, "adopter", &[])]),
    );
    gate.open();
    wait_eq(|| proxy.seen(is_delete)[0].code(), Some(409));
    plot.collect_garbage();
    assert_eq!(plot.names(&CONFIG_MAPS), ["adopted", "adopter"]);
}
