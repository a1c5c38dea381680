//! Kinds that cannot be read.

use kcm_e2e::objects::{CONFIG_MAPS, QUOTAS, dangling, reference, widgets};
use kcm_e2e::proxy::Action;
use kcm_e2e::{free_port, wait_eq, wait_until};
use serde_json::json;

use crate::estate::{Estate, Plot};

/// Starts an orphaning and a foreground deletion, and checks that both wait for `unread` while other garbage goes.
fn hold_deletions(plot: &Plot, unread: &str) {
    wait_until("/readyz to name it", || plot.estate.fetch("/readyz").1.contains(unread));
    for name in ["orphan", "foreground"] {
        let owner = plot
            .find(&CONFIG_MAPS, name)
            .map_or_else(|| plot.add(&CONFIG_MAPS, name, &[]), |owner| reference(&CONFIG_MAPS, &owner));
        plot.add(&CONFIG_MAPS, &format!("of-{name}"), &[&owner]);
        plot.kubectl(&format!("delete configmap {name} --cascade={name} --wait=false"));
        let explain = format!("/debug/explain?namespace={}&name={name}", plot.name);
        wait_until("an explanation", || plot.estate.fetch(&explain).1.contains(unread));
    }
    plot.collect_garbage();
    wait_eq(|| plot.names(&CONFIG_MAPS), ["foreground", "of-orphan", "orphan"]);
    assert_eq!([plot.estate.fetch("/readyz").0, plot.estate.fetch("/healthz").0], [500, 200]);
}

#[test]
fn a_dead_webhook_holds_orphaning_and_foreground_deletions_and_its_own_count() {
    let (plot, widgets) = (Estate::prepare().plot(), widgets("broken.example.com"));
    let estate = &plot.estate;
    estate.api.define(&widgets);
    for name in ["orphan", "foreground"] {
        plot.add(&widgets, &format!("of-{name}"), &[&plot.add(&CONFIG_MAPS, name, &[])]);
    }
    plot.kubectl("create quota q --hard=count/widgets.broken.example.com=9,pods=9");
    estate.set_conversion(&widgets, true);
    estate.start_manager(&[]);
    let free = estate.plot();
    free.start_deletion();
    hold_deletions(&plot, "widgets.broken.example.com");
    wait_until("a namespace without that kind to go", || !free.exists());
    let used = || plot.find(&QUOTAS, "q").unwrap()["status"]["used"].take();
    wait_eq(used, json!({"pods": "0"}));
    let errors = |line: &str| {
        line.strip_prefix("garbagecollector_controller_resources_sync_error_total ")?.parse().ok()
    };
    wait_until("a counted error", || estate.fetch("/metrics").1.lines().find_map(errors) > Some(0));

    estate.set_conversion(&widgets, false);
    wait_eq(|| [plot.names(&CONFIG_MAPS), plot.names(&widgets)].concat(), ["of-orphan", "of-orphan"]);
    wait_eq(used, json!({"count/widgets.broken.example.com": "1", "pods": "0"}));
    wait_eq(|| estate.fetch("/readyz").0, 200);

    // Its informer ends with it.
    let cached =
        || estate.fetch("/metrics").1.contains(r#"kcm_cache_objects{resource="widgets.broken.example.com"}"#);
    assert!(cached());
    plot.kubectl("delete crd widgets.broken.example.com");
    wait_eq(|| (cached(), estate.fetch("/readyz").0), (false, 200));
    wait_eq(used, json!({"count/widgets.broken.example.com": "0", "pods": "0"}));
}

#[test]
fn a_dead_aggregated_api_holds_them_too_unless_it_serves_metrics() {
    let plot = Estate::start().plot();
    plot.estate.plane.aggregate("dead.example.com/v1", free_port());
    plot.estate.plane.aggregate("external.metrics.k8s.io/v1", free_port());
    hold_deletions(&plot, "dead.example.com/v1");
    let (status, plan) = plot.estate.plan(&[]);
    assert!(status == Some(2) && plan.contains("cannot read API dead.example.com/v1"), "{plan}");

    plot.kubectl("delete apiservice v1.dead.example.com");
    wait_eq(|| plot.names(&CONFIG_MAPS), ["of-orphan"]);
    wait_until("/readyz to name the other", || {
        plot.estate.fetch("/readyz").1.contains("[-]API external.metrics.k8s.io/v1 failed")
    });
}

#[test]
fn a_namespace_is_not_finalized_over_what_cannot_be_seen() {
    let (plot, widgets) = (Estate::prepare().plot(), widgets("hidden.example.com"));
    let (estate, proxy) = (&plot.estate, &plot.estate.proxy);
    estate.api.define(&widgets);
    plot.add(&widgets, "content", &[]);
    plot.add(&CONFIG_MAPS, "content", &[]);
    plot.start_deletion();
    // Discovery leaves the kind out, as that of an API server does just after its start.
    proxy.rewrite(br#""kind":"Widget"}"#, br#""kind":""}"#);
    let pods = format!("/namespaces/{}/pods", plot.name);
    proxy.intercept(move |seen| match seen.path.ends_with(&pods) {
        true => Action::refuse(404, "NotFound", "not here"),
        false => Action::Forward,
    });
    estate.start_manager(&[]);
    plot.wait_for_condition(&["NamespaceDeletionContentFailure True", "pods: not here"]);
    assert_eq!(plot.names(&CONFIG_MAPS), ["content"], "pods that cannot be seen may still be running");

    proxy.stop_intercepting();
    plot.wait_for_condition(&["NamespaceDeletionContentFailure False"]);
    plot.wait_for_condition(&["NamespaceDeletionDiscoveryFailure True", "hidden.example.com/v1"]);
    assert!(plot.names(&CONFIG_MAPS).is_empty() && plot.names(&widgets) == ["content"]);

    proxy.stop_rewriting();
    wait_until("the namespace to go", || !plot.exists());
    assert!(plot.names(&widgets).is_empty());
}

#[test]
fn an_aggregated_api_that_discovery_leaves_out_is_not_taken_for_absent() {
    let plot = Estate::prepare().plot();
    plot.estate.plane.aggregate("unlisted.example.com/v1", free_port());
    plot.estate.proxy.rewrite(br#"{"name":"unlisted.example.com"}"#, br#"{"name":"metrics.k8s.io"}"#);
    plot.estate.start_manager(&[]);
    hold_deletions(&plot, "unlisted.example.com/v1");
}

#[test]
fn a_collection_that_cannot_be_deleted_is_emptied_one_by_one() {
    let plot = Estate::start().plot();
    plot.estate.proxy.intercept(|seen| match seen.method == "DELETE" && seen.path.ends_with("/configmaps") {
        true => Action::refuse(405, "MethodNotAllowed", "no"),
        false => Action::Forward,
    });
    plot.add(&CONFIG_MAPS, "content", &[]);
    plot.start_deletion();
    wait_until("the namespace to go", || !plot.exists());
    assert!(plot.names(&CONFIG_MAPS).is_empty());
}

#[test]
fn a_new_kind_is_counted_and_no_deletion_is_missed_while_it_changes_version() {
    let (plot, widgets) = (Estate::start().plot(), widgets("moving.example.com"));
    let estate = &plot.estate;
    plot.kubectl("create quota q --hard=count/widgets.moving.example.com=9");
    wait_until("the limits", || plot.find(&QUOTAS, "q").unwrap()["status"]["hard"].is_object());
    estate.api.define(&widgets);
    wait_eq(
        || plot.find(&QUOTAS, "q").unwrap()["status"]["used"].take(),
        json!({"count/widgets.moving.example.com": "0"}),
    );
    let owner = plot.add(&widgets, "owner", &[]);
    plot.add(&widgets, "litter", &[&dangling(&CONFIG_MAPS)]);
    wait_eq(|| plot.names(&widgets), ["owner"]);
    plot.add(&CONFIG_MAPS, "dependent", &[&owner]);
    plot.collect_garbage();

    estate.proxy.watches("widgets").freeze();
    estate.api.delete(&widgets, &plot.name, "owner");
    estate.set_conversion(&widgets, false);
    wait_eq(|| plot.names(&CONFIG_MAPS).len(), 0);
}
