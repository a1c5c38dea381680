//! The promises in the crate's documentation.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use kcm_e2e::{wait_eq, wait_until};
use kcm_informer::{Document, Freshness, Meta, View, Write};
use serde_json::{Value, json};

use crate::rig::{Heard, Rig, STREAM, Widget, event, failure, key, page, widget};

fn undecodable(name: &str, version: u32) -> Value {
    let mut object = widget(name, version);
    object["size"] = json!("large");
    object
}

#[test]
fn the_store_changes_before_handlers_hear() {
    let (rig, mut watch) = Rig::synced();
    let (informer, (report, sizes)) = (rig.informer.clone(), mpsc::channel());
    rig.informer.add_handler(move |_| {
        report.send(informer.get(&key("a")).map(|widget| widget.size)).unwrap_or_default()
    });
    assert_eq!(sizes.recv(), Ok(Some(1)));
    for (event_type, expected) in [("MODIFIED", Some(6)), ("DELETED", None)] {
        watch.send(&event(event_type, &widget("a", 6)));
        assert_eq!(sizes.recv(), Ok(expected));
    }
}

#[test]
fn a_relist_is_atomic_and_reports_what_vanished() {
    let rig = Rig::start();
    rig.stream(&[widget("a", 1), widget("b", 2), widget("c", 3)], 5).send(&event("ERROR", &failure(410)));
    rig.heard.next(&["initial a@1", "initial b@2", "initial c@3"]);
    let unchanged = rig.informer.get(&key("c")).unwrap();
    let (informer, (report, totals)) = (rig.informer.clone(), mpsc::channel());
    rig.informer.add_handler(move |_| {
        report.send(informer.list().iter().map(|widget| widget.size).sum::<u32>()).unwrap_or_default();
    });

    let _watch = rig.stream(&[widget("d", 8), widget("a", 7), widget("c", 3)], 9);
    rig.heard.next(&["tombstone b@2", "add d@8", "update a@7"]);
    assert_eq!(totals.iter().take(6).collect::<Vec<_>>(), [6, 6, 6, 18, 18, 18]);
    assert!(Arc::ptr_eq(&unchanged, &rig.informer.get(&key("c")).unwrap()));
}

#[test]
fn a_partial_snapshot_never_reaches_the_store() {
    let rig = Rig::start();
    rig.peer.expect(&[STREAM]).begin(200, "").send(&event("ADDED", &widget("streamed", 1)));
    rig.peer.expect(&["limit=500"]).reply(200, &page(&[widget("paged", 1)], 5, "next"));
    rig.peer
        .expect(&["continue=next"])
        .begin(200, "")
        .write(format!(r#"{{"items":[{},"#, widget("cut", 1)).as_bytes());
    let retry = rig.peer.expect(&[STREAM]);
    assert!(!rig.informer.has_synced() && rig.informer.list().is_empty());

    retry.reply(500, &failure(500));
    rig.peer.expect(&["limit=500"]).reply(200, &page(&[], 6, ""));
    wait_until("an empty snapshot", || rig.informer.has_synced());
    assert!(rig.informer.list().is_empty());
}

#[test]
fn a_recreated_object_looks_like_an_update() {
    let (rig, mut watch) = Rig::synced();
    watch.send(&event("ERROR", &failure(410)));
    let mut recreated = widget("a", 7);
    recreated["metadata"]["uid"] = json!("another");
    let _watch = rig.stream(&[recreated], 9);
    rig.heard.next(&["update-uid a@7"]);
}

#[test]
fn a_late_handler_first_hears_of_every_object() {
    let (rig, mut watch) = Rig::synced();
    let late = thread::scope(|scope| {
        scope.spawn(|| (6..500).for_each(|version| watch.send(&event("MODIFIED", &widget("a", version)))));
        wait_until("a change", || rig.size("a") > Some(1));
        Heard::listen(&rig.informer)
    });
    wait_until("the last change", || late.all().last().is_some_and(|line| line.ends_with("@499")));
    let first: u32 = late.all()[0].strip_prefix("initial a@").unwrap().parse().unwrap();
    assert_eq!(
        late.all()[1..],
        (first + 1..500).map(|version| format!("update a@{version}")).collect::<Vec<_>>()
    );
}

#[test]
fn an_undecodable_object_costs_only_itself() {
    let (rig, mut watch) = Rig::synced();
    watch.send(&event("MODIFIED", &undecodable("a", 6)));
    watch.send(&event("ADDED", &widget("b", 7)));
    watch.send(&event("ADDED", &widget("gone", 7)));
    rig.heard.next(&["add b@7", "add gone@7"]);
    assert!(rig.size("a") == Some(1) && rig.informer.is_unreadable(&key("a")));

    // An object without a name could be any of them: the watch gives way to a snapshot, and what that lacks is asked for by name.
    watch.send(&event("DELETED", &json!({"metadata": 7})));
    let mut watch = rig.stream(&[undecodable("a", 6), json!({}), widget("c", 8)], 9);
    for _ in 0..2 {
        let read = rig.peer.expect(&["fieldSelector"]);
        let found = if read.line.ends_with("gone") { vec![] } else { vec![json!({})] };
        read.reply(200, &page(&found, 9, ""));
    }
    rig.heard.next(&["add c@8", "tombstone gone@7"]);
    assert_eq!([rig.size("a"), rig.size("b")], [Some(1), Some(7)]);

    watch.send(&event("MODIFIED", &widget("a", 10)));
    watch.send(&event("DELETED", &undecodable("b", 11)));
    rig.heard.next(&["update a@10", "tombstone b@7"]);
    assert!(!rig.informer.is_unreadable(&key("a")));
}

#[test]
fn a_silent_watch_is_replaced() {
    let (rig, _silent) = Rig::synced();
    let mut reopened = None;
    while reopened.is_none() {
        thread::scope(|scope| {
            let verdict = scope.spawn(|| rig.informer.is_current(&key("a")));
            wait_until("the fresh read", || {
                match rig.peer.poll() {
                    Some(call) if call.line.contains("watch=true") => reopened = Some(call),
                    Some(call) => call.reply(200, &page(&[widget("a", 6)], 6, "")),
                    None => {}
                }
                verdict.is_finished()
            });
            assert!(!verdict.join().unwrap().unwrap());
        });
    }
    assert!(reopened.unwrap().line.contains("resourceVersion=5&"));
}

#[test]
fn a_write_is_seen_when_the_store_shows_it() {
    let (rig, mut watch) = Rig::synced();
    let writes = [
        Write::Stored(key("x"), "7".into()),
        Write::Deleted(key("a"), "a".into()),
        Write::Finalized(key("a"), "a".into()),
    ];
    let (wake, woken) = mpsc::channel();
    for (number, write) in writes.iter().enumerate() {
        let wake = wake.clone();
        rig.informer.when_seen(write.clone(), Box::new(move || wake.send(number).unwrap()));
    }
    let mut terminating = widget("a", 8);
    terminating["metadata"]["deletionTimestamp"] = json!("2025-01-01T00:00:00Z");
    let steps = [
        ("BOOKMARK", json!({"metadata": {"resourceVersion": "7"}})),
        ("MODIFIED", terminating),
        ("DELETED", widget("a", 9)),
    ];
    for (number, (event_type, object)) in steps.iter().enumerate() {
        assert!(!rig.informer.has_seen(&writes[number]));
        watch.send(&event(event_type, object));
        assert_eq!(woken.recv(), Ok(number));
    }
}

#[test]
fn a_resync_replays_the_store_without_a_request() {
    let rig = Rig::resyncing(Duration::from_millis(20));
    let _watch = rig.stream(&[widget("a", 1)], 5);
    wait_eq(
        || rig.heard.all().into_iter().take(3).collect::<Vec<_>>(),
        ["initial a@1", "resync a@1", "resync a@1"],
    );
    assert!(rig.peer.poll().is_none());
}

#[test]
fn a_resource_has_one_informer_in_one_form() {
    let (rig, _watch) = Rig::synced();
    assert!(rig.factory.informer::<Document<Widget>>().unwrap().has_synced());
    assert!(rig.factory.informer_of::<Meta>(Widget::RESOURCE).is_err());
}
