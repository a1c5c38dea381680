//! What follows each way in which a snapshot or a watch can end.

use serde_json::json;

use crate::rig::{Rig, STREAM, event, failure, page, widget};

const CONSISTENT: &str = "resourceVersion=&";

#[test]
fn a_closed_watch_resumes_from_the_last_event_or_bookmark() {
    let (rig, mut watch) = Rig::synced();
    watch.send(&event("DELETED", &widget("a", 6)));
    watch.send(&event("BOOKMARK", &json!({"metadata": {"resourceVersion": "9"}})));
    watch.write(br#"{"type":"ADDED","object":{"metadata":{"na"#);
    drop(watch);
    let resumed =
        rig.peer.expect(&["watch=true", "resourceVersion=9&", "allowWatchBookmarks=true", "timeoutSeconds="]);
    assert!(!resumed.line.contains(STREAM));
    rig.heard.next(&["delete a@6"]);
}

#[test]
fn throttling_leads_to_another_watch_and_other_failures_to_a_snapshot() {
    for (code, snapshot) in [(429, false), (410, true), (403, true), (500, true)] {
        let (rig, mut watch) = Rig::synced();
        watch.send(&event("ERROR", &failure(code)));
        assert_eq!(rig.peer.expect(&["resourceVersion=5&"]).line.contains(STREAM), snapshot, "{code}");
    }
}

#[test]
fn an_unreadable_frame_leads_to_a_snapshot() {
    let (rig, mut watch) = Rig::synced();
    watch.write(b"nonsense\n");
    rig.peer.expect(&[STREAM]);
}

#[test]
fn a_snapshot_from_an_unusable_version_is_repeated_as_a_consistent_read() {
    let too_large = json!({"code": 504, "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}});
    for status in [failure(410), too_large] {
        let (rig, mut watch) = Rig::synced();
        watch.send(&event("ERROR", &failure(410)));
        rig.peer.expect(&[STREAM, "resourceVersion=5&"]).reply(200, &event("ERROR", &status));
        rig.peer.expect(&[STREAM, CONSISTENT]).reply(429, &failure(429));
        rig.peer.expect(&[STREAM, CONSISTENT]);
    }
}

#[test]
fn a_server_that_cannot_stream_is_listed_in_pages() {
    let rig = Rig::start();
    rig.peer.expect(&[STREAM, CONSISTENT]).reply(422, &failure(422));
    let first = rig.peer.expect(&["limit=500"]);
    assert!(first.line.ends_with("resourceVersion="), "{}", first.line);
    first.reply(200, &page(&[widget("a", 1)], 5, "t/1="));
    rig.peer.expect(&["limit=500&continue=t%2F1%3D"]).reply(200, &page(&[widget("b", 2)], 5, ""));
    rig.heard.next(&["initial a@1", "initial b@2"]);

    // Streaming is tried again in the next cycle. A relist is not paged, so that the server's cache can answer.
    rig.peer.expect(&["watch=true", "resourceVersion=5&"]).reply(410, &failure(410));
    rig.peer.expect(&[STREAM]).reply(422, &failure(422));
    rig.peer.expect(&["widgets?resourceVersion=5"]);
}

#[test]
fn an_expired_page_token_leads_to_one_unlimited_list() {
    let rig = Rig::start();
    rig.peer.expect(&[STREAM]).reply(500, &failure(500));
    rig.peer.expect(&["limit=500"]).reply(200, &page(&[widget("stale", 1)], 5, "next"));
    rig.peer.expect(&["continue=next"]).reply(410, &failure(410));
    rig.peer.expect(&["widgets?resourceVersion="]).reply(200, &page(&[widget("a", 6)], 7, ""));
    rig.heard.next(&["initial a@6"]);
}
