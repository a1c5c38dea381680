//! Stopping, pausing, deleting, and the add-on's own start.

use kcm_e2e::objects::{CLAIMS, CONFIG_MAPS, SERVICES};
use kcm_e2e::wait_until;

use super::*;
use crate::addon::forbid_writing;

#[test]
fn case_18_stop_then_pause_and_delete() {
    let farm = Farm::with(PLAIN, [retention("Delete", "Retain")]);
    farm.edit(json!({"stop": true}));
    farm.rest_at(&[]);
    assert_eq!(farm.sent("DELETE", &["pods", "persistentvolumeclaims"]), ["db-2", "db-1", "db-0"]);
    assert_eq!(farm.entries(&["desiredState", "currentState"]), ["Offline Absent"; 3]);

    farm.edit(json!({"paused": true}));
    let children = (farm.list(&CLAIMS), farm.list(&SERVICES));
    farm.delete_set("background");
    farm.settle();
    assert_eq!((farm.names(&SETS).len(), (farm.list(&CLAIMS), farm.list(&SERVICES))), (1, children));
    farm.edit(json!({"paused": false}));
    [SETS, SERVICES].iter().for_each(|resource| farm.await_names(resource, &[]));
    THREE_CLAIMS.iter().for_each(|claim| assert_eq!(farm.owners(&CLAIMS, claim), NONE));
}

#[test]
fn the_service_follows_the_set_and_strays_go() {
    let farm = Farm::with(PLAIN, []);
    let (first, labels) = (farm.uids(&SERVICES), farm.metadata(&SERVICES, "db-headless", "labels"));
    farm.estate.api.delete(&SERVICES, &farm.name, "db-headless");
    wait_until("a new Service", || farm.uids(&SERVICES).iter().any(|uid| *uid != first[0]));
    farm.edit(json!({"selector": {"matchLabels": {"app": null, "tier": "db"}}}));
    let selector = json!({"tier": "db", "apps.kubeblocks.io/release-phase": "stable"});
    wait_eq(|| farm.find(&SERVICES, "db-headless").unwrap()["spec"]["selector"].take(), selector);

    let foreign = json!([kcm_e2e::objects::dangling(&CONFIG_MAPS)]);
    farm.create(
        &CONFIG_MAPS,
        &json!({"metadata": {"name": "foreign", "labels": labels, "ownerReferences": foreign}}),
    );
    farm.create(&CONFIG_MAPS, &json!({"metadata": {"name": "stray", "labels": labels}}));
    farm.edit(json!({"disableDefaultHeadlessService": true}));
    farm.await_names(&SERVICES, &[]);
    farm.settle();
    assert_eq!(farm.names(&CONFIG_MAPS), ["foreign"]);
}

#[test]
fn the_garbage_collector_takes_no_retained_claim_and_orphans_stay() {
    let mut farm = Farm::on(prepare().plot(), PLAIN);
    farm.run(&["--controllers=garbagecollector"]);
    let mut claims = None;
    for (policy, cascade, is_delegating) in
        [("Retain", "foreground", false), ("Delete", "orphan", false), ("Retain", "foreground", true)]
    {
        farm.create(&SETS, &set([retention("Delete", policy), json!({"enableInstanceAPI": is_delegating})]));
        if is_delegating {
            farm.kubectl("delete pods,persistentvolumeclaims --all");
            claims = None;
        }
        farm.await_rollout();
        let pods = farm.uids(&PODS);
        claims.get_or_insert_with(|| farm.uids(&CLAIMS));
        farm.delete_set(cascade);
        farm.await_names(&SETS, &[]);
        farm.collect_garbage();
        assert_eq!(Some(farm.uids(&CLAIMS)), claims);
        wait_eq(|| farm.uids(&PODS), if cascade == "orphan" { pods } else { Vec::new() });
    }
}

#[test]
fn a_late_retain_holds_for_a_set_that_is_paused_invalid_or_in_its_other_mode() {
    let estate = prepare();
    let _addon = Addon::start_and_wait(NAME, &estate, &["--controllers=garbagecollector"]);
    for is_delegating in [false, true] {
        for obstacle in [
            json!({"paused": true}),
            json!({"instances": [{"name": "big", "replicas": 9}]}),
            json!({"enableInstanceAPI": !is_delegating}),
        ] {
            let farm = Farm::on(estate.plot(), PLAIN);
            farm.create(&SETS, &set([json!({"enableInstanceAPI": is_delegating, "replicas": 1})]));
            farm.await_rollout();
            let claims = farm.uids(&CLAIMS);
            farm.edit(merged(retention("Delete", "Retain"), obstacle));
            wait_eq(|| farm.owners(&CLAIMS, "data-db-0"), NONE);
            farm.delete_set("foreground");
            farm.await_names(&PODS, &[]);
            farm.collect_garbage();
            assert_eq!(farm.uids(&CLAIMS), claims);
        }
    }
}

#[test]
fn a_stale_cache_costs_no_claim() {
    let mut farm = Farm::on(prepare().plot(), PLAIN);
    farm.run(&[]);
    farm.create(&SETS, &set([]));
    farm.await_rollout();
    farm.set_metadata(&PODS, "db-2", "annotations", json!({kcm_e2e::LINGER: ""}));
    farm.edit(json!({"replicas": 1}));
    farm.await_names(&CLAIMS, &THREE_CLAIMS[..2]);
    farm.settle();

    let (proxy, is_check) = (&farm.estate.proxy, |seen: &kcm_e2e::proxy::Seen| {
        seen.method == "GET" && seen.path.ends_with("/instancesets/db")
    });
    let checks = proxy.seen(is_check).len();
    proxy.watches("instancesets").hold();
    farm.edit(retention("Retain", "Delete"));
    farm.set_metadata(&PODS, "db-2", "annotations", Value::Null);
    wait_until("a fresh read", || proxy.seen(is_check).len() > checks);
    proxy.watches("instancesets").release();
    farm.rest_at(&["db-0"]);
    assert_eq!(farm.names(&CLAIMS), THREE_CLAIMS[..2]);
}

#[test]
fn as_a_user_it_waits_for_its_kinds_keeps_to_its_namespaces_and_reports_what_it_may_not_do() {
    let estate = Addon::prepare(NAME);
    let (mut farm, other) = (Farm::on(estate.plot(), PLAIN), Farm::on(estate.plot(), PLAIN));
    let addon = Addon::start_as_user(NAME, &estate, &[&format!("--managed-namespaces={}", farm.name)]);
    wait_until("the missing kind", || {
        addon.fetch("/readyz").1.contains("instancesets.workloads.kubeblocks.io")
    });
    farm.addon = Some(addon.into());
    define_both(&estate);
    [&other, &farm].iter().for_each(|farm| drop(farm.create(&SETS, &set([]))));
    farm.await_rollout();
    assert_eq!(other.metadata(&SETS, "db", "finalizers"), Value::Null);
    let (code, plan) = other.plan();
    assert!(code == Some(1) && plan.contains("patch instancesets.workloads.kubeblocks.io"), "{plan}");

    forbid_writing(&estate, NAME, 0);
    let may_create = || {
        estate
            .plane
            .kubectl(&["auth", "can-i", "--list", "--as=addon"])
            .lines()
            .any(|line| line.starts_with("pods ") && line.contains("create"))
    };
    wait_until("the smaller role", || !may_create());
    farm.edit(json!({"replicas": 4}));
    farm.await_event(&["Warning FailedReconcile", "data-db-3", "forbidden"]);
}
