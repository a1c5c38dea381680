//! Custom resources and aggregated APIs that come, go and break.

use kcm_e2e::objects::{self, CONFIG_MAPS, QUOTAS, dangling, widgets};
use kcm_e2e::proxy::{Protocol, Proxy};
use kcm_e2e::{ControlPlane, wait_eq, wait_until};
use serde_json::json;

use crate::estate::Estate;

#[test]
fn a_kind_that_appears_later_is_collected_counted_and_removed_with_its_namespace() {
    let (plot, widgets) = (Estate::prepare().plot(), widgets("late.example.com"));
    // Upstream counts a new kind only at its next periodic recount.
    plot.estate.start_manager(&["--resource-quota-sync-period=2s"]);
    plot.add(&CONFIG_MAPS, "early", &[&dangling(&widgets)]);
    plot.kubectl("create quota counts --hard=count/widgets.late.example.com=9,pods=9");
    plot.collect_garbage();
    assert_eq!(plot.names(&CONFIG_MAPS), ["early"], "an owner of an unknown kind is not an absent one");

    plot.estate.api.define(&widgets);
    let used = || plot.find(&QUOTAS, "counts").unwrap()["status"]["used"].take();
    wait_eq(used, json!({"count/widgets.late.example.com": "0", "pods": "0"}));
    let widget = plot.add(&widgets, "first", &[&plot.add(&CONFIG_MAPS, "owner", &[])]);
    plot.add(&CONFIG_MAPS, "of-first", &[&widget]);
    plot.add(&CONFIG_MAPS, "of-second", &[&plot.add(&widgets, "second", &[])]);
    plot.kubectl("delete configmap owner");
    wait_eq(|| [plot.names(&CONFIG_MAPS), plot.names(&widgets)].concat(), ["of-second", "second"]);
    wait_eq(used, json!({"count/widgets.late.example.com": "1", "pods": "0"}));

    let doomed = plot.estate.plot();
    doomed.add(&widgets, "content", &[]);
    doomed.start_deletion();
    wait_until("the namespace to go", || !doomed.exists());
    assert!(doomed.names(&widgets).is_empty());

    plot.kubectl("delete crd widgets.late.example.com");
    wait_eq(|| plot.names(&CONFIG_MAPS).len(), 0);
}

#[test]
fn an_aggregated_api_is_collected_and_while_it_is_dead_holds_up_namespaces_but_no_other_garbage() {
    let (plot, widgets, backend) =
        (Estate::start().plot(), widgets("far.example.com"), ControlPlane::start());
    let estate = &plot.estate;
    // A second control plane serves the API. Through the proxy, its callers are anonymous.
    backend.grant("cluster-admin", "system:anonymous");
    backend.admin().define(&widgets);
    backend.admin().create(&objects::NAMESPACES, "", &json!({"metadata": {"name": plot.name}}));
    let front = Proxy::start(&backend, "", Protocol::Http2);
    estate.plane.aggregate(&widgets.api_version, front.port());
    estate.api.await_served(&widgets);

    let owner = plot.add(&CONFIG_MAPS, "owner", &[]);
    plot.add(&CONFIG_MAPS, "of-near", &[&plot.add(&widgets, "near", &[&owner])]);
    plot.add(&CONFIG_MAPS, "of-far", &[&plot.add(&widgets, "far", &[])]);
    plot.kubectl("delete configmap owner");
    wait_eq(|| [plot.names(&CONFIG_MAPS), plot.names(&widgets)].concat(), ["of-far", "far"]);

    drop(front);
    let doomed = estate.plot();
    doomed.add(&CONFIG_MAPS, "content", &[]);
    doomed.start_deletion();
    doomed.wait_for_condition(&[
        "NamespaceDeletionDiscoveryFailure True DiscoveryFailed: Discovery failed for some groups, 1 failing: unable to \
         retrieve the complete list of server APIs: far.example.com/v1: stale GroupVersion discovery: far.example.com/v1",
    ]);
    plot.collect_garbage();
    assert!(doomed.names(&CONFIG_MAPS).is_empty() && doomed.exists());

    plot.kubectl("delete apiservice v1.far.example.com");
    wait_until("the namespace to go", || !doomed.exists());
    plot.collect_garbage();
    assert_eq!(plot.names(&CONFIG_MAPS), ["of-far"], "its owner may still exist behind the API");
}

#[test]
fn a_dead_conversion_webhook_holds_up_its_own_kind_and_namespace() {
    let (estate, widgets) = (Estate::prepare(), widgets("broken.example.com"));
    let (plot, stuck) = (estate.plot(), estate.plot());
    estate.api.define(&widgets);
    plot.add(&CONFIG_MAPS, "of-widget", &[&plot.add(&widgets, "owner", &[])]);
    stuck.add(&widgets, "content", &[]);
    stuck.add(&CONFIG_MAPS, "content", &[]);
    estate.set_conversion(&widgets, true);
    estate.start_manager(&[]);

    stuck.start_deletion();
    plot.collect_garbage();
    stuck.wait_for_condition(&[
        "NamespaceDeletionContentFailure True ContentDeletionFailed",
        "broken.example.com",
        "webhook",
    ]);
    assert!(stuck.names(&CONFIG_MAPS).is_empty() && stuck.exists());
    assert_eq!(plot.names(&CONFIG_MAPS), ["of-widget"]);

    estate.set_conversion(&widgets, false);
    wait_until("the namespace to go", || !stuck.exists());
}
