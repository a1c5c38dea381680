//! Nothing is done to a volume on the word of a stale cache.

use kcm_e2e::objects::{CLAIMS, VOLUMES, is_live, name};
use kcm_e2e::proxy::{Action, Gate, Seen};
use kcm_e2e::{wait_eq, wait_until};
use serde_json::json;

use crate::depot::Depot;

#[track_caller]
fn await_more(depot: &Depot, count: usize, is_counted: impl Fn(&Seen) -> bool) {
    let before = depot.estate.proxy.seen(&is_counted).len();
    wait_until("more requests", || depot.estate.proxy.seen(&is_counted).len() >= before + count);
}

#[test]
fn a_claim_that_the_cache_lacks_keeps_its_volume_and_a_pod_its_claim() {
    let depot = Depot::own();
    depot.add_host("a");
    depot.add_bound("used", json!({}));
    depot.estate.proxy.watches("persistentvolumeclaims").hold();
    let claim = depot.add_claim("new", json!({}));
    let reference = json!({"namespace": depot.name, "name": "new", "uid": claim["metadata"]["uid"]});
    depot.add_volume(
        "new",
        json!({"spec": {"claimRef": reference, "persistentVolumeReclaimPolicy": "Delete"}}),
    );
    await_more(&depot, 2, |seen| seen.is("GET", "persistentvolumeclaims") && seen.query.contains("new"));
    assert_eq!(depot.global(&VOLUMES, "new")["status"]["phase"], "Pending");
    depot.estate.proxy.watches("persistentvolumeclaims").release();
    depot.await_claim("new", "Bound new");

    depot.estate.proxy.watches("pods").hold();
    depot.add_user("web", "a", "used");
    depot.kubectl("delete pvc used --wait=false");
    await_more(&depot, 2, |seen| seen.path.ends_with(&format!("{}/pods", depot.name)));
    assert_eq!(depot.names(&CLAIMS), ["new", "used"]);
}

#[test]
fn a_disk_that_is_mounted_unseen_stays_attached() {
    let depot = Depot::own();
    depot.add_host("a");
    depot.add_bound("data", json!({}));
    depot.add_user("web", "a", "data");
    depot.attach("a");
    depot.await_event(&["SuccessfulAttachVolume"]);
    // A second sync of the node shows that its cache has the first.
    depot.add_bound("later", json!({}));
    depot.estate.proxy.watches("nodes").hold();
    depot.set_mounted("a", &["data"]);
    depot.remove_pod("web");
    await_more(&depot, 2, |seen| {
        seen.is("PATCH", "nodes") || (seen.is("GET", "nodes") && seen.query.contains("fieldSelector"))
    });
    assert_eq!(
        (depot.listed("a").len(), depot.attachments("a").iter().map(is_live).collect()),
        (1, vec![true])
    );
}

#[test]
fn a_binding_whose_reply_is_lost_takes_no_second_volume() {
    let (depot, gate) = (Depot::own(), Gate::shut());
    depot.add_volume("large", json!({"spec": {"capacity": {"storage": "9Gi"}}}));
    depot.await_volume("large", "Available");
    let (late, is_binding) =
        (gate.clone(), |seen: &Seen| seen.is("PUT", "persistentvolumes") && !seen.path.ends_with("status"));
    depot.estate.proxy.intercept(move |seen| {
        if is_binding(seen) { Action::LandLate(late.clone()) } else { Action::Forward }
    });
    depot.add_claim("data", json!({}));
    await_more(&depot, 1, is_binding);
    depot.add_volume("small", json!({}));
    depot.await_volume("small", "Available");
    await_more(&depot, 2, is_binding);
    gate.open();
    depot.await_claim("data", "Bound large");
    assert!(depot.estate.proxy.seen(is_binding).iter().all(|seen| seen.path.ends_with("large")));
}

#[test]
fn a_volume_is_not_kept_for_a_claim_that_chose_it_and_went() {
    let depot = Depot::own();
    depot.add_volume("only", json!({}));
    depot.await_volume("only", "Available");
    let is_binding = |seen: &Seen| {
        seen.is("PUT", "persistentvolumes") && seen.json()["spec"]["claimRef"]["name"] == "first"
    };
    depot.estate.proxy.intercept(move |seen| {
        if is_binding(seen) { Action::refuse(504, "Timeout", "too slow") } else { Action::Forward }
    });
    depot.add_claim("first", json!({}));
    await_more(&depot, 1, is_binding);
    depot.kubectl("delete pvc first");
    depot.add_claim("second", json!({}));
    depot.await_claim("second", "Bound only");
}

#[test]
fn a_disk_whose_volume_was_removed_by_force_is_detached_before_it_goes_elsewhere() {
    let depot = Depot::shared();
    ["a", "b"].iter().for_each(|node| depot.add_host(node));
    depot.add_bound("data", json!({}));
    depot.add_user("web", "a", "data");
    depot.attach("a");
    wait_eq(|| depot.listed("a").len(), 1);
    depot.set_mounted("a", &["data"]);
    let volume = depot.global(&VOLUMES, "data");
    depot.estate.api.delete(&VOLUMES, "", name(&volume));
    depot.estate.api.patch(&VOLUMES, "", name(&volume), json!({"metadata": {"finalizers": null}}));
    depot.await_claim("data", "Lost data");
    depot.remove_pod("web");
    depot.set_mounted("a", &[]);
    wait_eq(|| Vec::from_iter(depot.attachments("a").iter().map(is_live)), [false]);

    depot.add_bound("again", json!({"csi": volume["spec"]["csi"]}));
    depot.add_user("next", "b", "again");
    depot.await_event(&["Warning FailedAttachVolume: Multi-Attach error"]);
    depot.detach("a");
    depot.attach("b");
}

#[test]
fn an_attachment_that_may_exist_keeps_its_disk_from_another_node() {
    let (depot, gate) = (Depot::own(), Gate::shut());
    ["a", "b"].iter().for_each(|node| depot.add_host(node));
    depot.add_bound("data", json!({}));
    depot.estate.proxy.watches("volumeattachments").hold();
    let late = gate.clone();
    depot.estate.proxy.intercept(move |seen| match seen.is("POST", "volumeattachments") {
        true => Action::LandLate(late.clone()),
        false => Action::Forward,
    });
    depot.add_user("web", "a", "data");
    depot.await_event(&["Warning FailedAttachVolume: AttachVolume.Attach failed"]);
    gate.open();
    wait_eq(|| depot.attachments("a").len(), 1);
    depot.remove_pod("web");
    await_more(&depot, 1, |seen| seen.is("GET", "volumeattachments") && seen.query.contains("csi-"));
    depot.add_user("next", "b", "data");
    depot.await_event(&["Warning FailedAttachVolume: Multi-Attach error"]);
    assert_eq!(depot.attachments("b").len(), 0);
}

#[test]
fn a_plugin_that_we_do_not_carry_gets_a_warning() {
    let depot = Depot::shared();
    depot.add_host("a");
    depot.add_pod(
        "web",
        Some("a"),
        json!({"volumes": [{"name": "old", "flexVolume": {"driver": "example.com/flex"}}]}),
    );
    depot.await_event(&["Warning FailedAttachVolume: kcm does not attach FlexVolume", r#""old""#]);
    depot.add_bound("share", json!({"csi": null, "azureFile": {"secretName": "a", "shareName": "a"}}));
    depot.add_user("files", "a", "share");
    depot.await_event(&["Warning FailedAttachVolume: kcm does not attach", &depot.named("share")]);
    depot.add_bound(
        "scrap",
        json!({"csi": null, "hostPath": {"path": "/tmp/scrap"}, "persistentVolumeReclaimPolicy": "Recycle"}),
    );
    depot.kubectl("delete pvc scrap");
    wait_eq(
        || depot.global(&VOLUMES, "scrap")["status"]["message"].take(),
        "No recycler plugin found for the volume!",
    );
}
