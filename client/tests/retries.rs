//! Which failures the client repeats, against a scripted server.

use std::thread;
use std::time::{Duration, Instant};

use kcm_client::events::{ApiRecorder, EventRecorder, ObjectReference, Severity};
use kcm_client::{Encoded, Error, Path, Request};
use kcm_e2e::Peer;
use serde_json::{Value, json};

/// Sends `request` while `script` plays the server, and checks that no request is left over.
fn exchange(request: Request, script: impl FnOnce(&Peer)) -> Result<Encoded, Error> {
    let peer = Peer::start();
    let client = peer.client();
    let outcome = thread::spawn(move || client.call(request));
    script(&peer);
    let outcome = outcome.join().expect("the client panicked");
    assert!(peer.poll().is_none());
    outcome
}

fn post() -> Request {
    Request::create(Path::root("things"), &json!({}))
}

#[test]
fn retry_after_is_waited_for() {
    let outcome = exchange(post(), |peer| {
        let refused = Instant::now();
        peer.expect(&["POST"]).begin(429, "retry-after: 1\r\n");
        peer.expect(&["POST"]).reply(201, &json!({}));
        assert!(refused.elapsed() >= Duration::from_secs(1));
    });
    assert!(outcome.is_ok());
}

#[test]
fn retries_end_after_ten() {
    let outcome = exchange(post(), |peer| {
        (0..11).for_each(|_| drop(peer.expect(&[]).begin(429, "retry-after: 0\r\n")))
    });
    assert!(outcome.is_err_and(|error| error.is_throttled() && !error.outcome_is_unknown()));
}

#[test]
fn other_failures_go_to_the_caller() {
    for (code, headers) in
        [(429, ""), (503, "retry-after: Fri, 01 Jan 2100 00:00:00 GMT\r\n"), (403, "retry-after: 0\r\n")]
    {
        let error = exchange(post(), |peer| peer.expect(&[]).begin(code, headers).write(b"<p>secret</p>"))
            .unwrap_err();
        assert_eq!(error.code(), Some(code.into()));
        assert!(error.to_string().starts_with(&format!("the server answered {code}")));
    }
}

#[test]
fn a_status_is_classified_by_reason_and_cause() {
    let status =
        json!({"message": "taken", "reason": "AlreadyExists", "details": {"causes": [{"reason": "Why"}]}});
    let error = exchange(post(), |peer| peer.expect(&[]).reply(409, &status)).unwrap_err();
    assert!(error.is_already_exists() && !error.is_conflict() && error.has_cause("Why"));
    assert_eq!(error.to_string(), "taken");
}

#[test]
fn an_interrupted_read_is_repeated_but_a_write_is_not() {
    let read = exchange(Request::get(Path::root("things")), |peer| {
        drop(peer.expect(&["GET"]));
        peer.expect(&["GET"]).reply(200, &json!({}));
    });
    assert!(read.is_ok());
    assert!(
        exchange(post(), |peer| drop(peer.expect(&["POST"]))).is_err_and(|error| error.outcome_is_unknown())
    );
}

#[test]
fn a_refusal_does_not_hide_an_earlier_try_that_may_have_landed() {
    let outcome = exchange(post(), |peer| {
        peer.expect(&[]).begin(504, "retry-after: 0\r\n");
        peer.expect(&[]).begin(403, "");
    });
    assert!(outcome.is_err_and(|error| error.outcome_is_unknown()));
}

#[test]
fn a_repeated_event_is_patched_and_made_again_if_it_has_expired() {
    let peer = Peer::start();
    let recorder = ApiRecorder::new(&peer.client(), "tester");
    let node = ObjectReference { name: Some("node".to_owned()), ..ObjectReference::default() };
    (0..2).for_each(|_| recorder.record(&node, Severity::Warning, "Hot", "too hot"));
    let answer = |request, code| {
        let call = peer.expect(&[request]);
        let body: Value = serde_json::from_slice(&call.body).unwrap();
        call.reply(code, &json!({}));
        body
    };
    let first = answer("POST /api/v1/namespaces/default/events", 201);
    let patch = answer("PATCH /api/v1/namespaces/default/events/node.", 404);
    let again = answer("POST", 201);
    assert_eq!([&first["count"], &patch["count"], &again["count"]], [1, 2, 2]);
    assert_eq!(
        [&again["metadata"], &again["firstTimestamp"]],
        [&first["metadata"], &first["firstTimestamp"]]
    );
}

#[test]
fn a_service_account_token_is_renewed_before_it_expires() {
    let peer = Peer::start();
    let client = peer.client().for_service_account("ns", "robot").unwrap();
    let expiry = jiff::Timestamp::now() + Duration::from_secs(25);
    let mut issued = Vec::new();
    kcm_e2e::wait_until("a second token", || {
        let reply = thread::spawn({
            let client = client.clone();
            move || client.call(post())
        });
        let mut call = peer.expect(&["POST"]);
        if call.line.ends_with("/serviceaccounts/robot/token") {
            issued.push(jiff::Timestamp::now());
            call.reply(201, &json!({"status": {"token": "t", "expirationTimestamp": expiry}}));
            call = peer.expect(&["POST /things"]);
        }
        call.reply(201, &json!({}));
        reply.join().unwrap().is_ok() && issued.len() == 2
    });
    assert!(issued[1].duration_since(issued[0]).as_secs() >= 15 && issued[1] < expiry, "{issued:?}");
}

#[test]
fn a_shut_fence_stops_writes_but_not_reads() {
    let peer = Peer::start();
    let client = peer.client().behind(kcm_client::Fence::default());
    assert!(matches!(client.call(post()), Err(Error::Stopped)));
    let read = thread::spawn(move || client.call(Request::get(Path::root("things"))));
    peer.expect(&["GET"]).reply(200, &json!({}));
    assert!(read.join().unwrap().is_ok());
}
