//! The client against the API server's own limits and encodings.

use kcm_client::{Accept, EventType, Request};
use kcm_e2e::ControlPlane;
use kcm_e2e::objects::{CONFIG_MAPS, PODS};
use serde_json::json;

#[test]
fn more_watches_than_one_connection_allows_all_deliver() {
    let plane = ControlPlane::shared();
    let (api, namespace) = (plane.admin(), plane.namespace("many"));
    let watches: Vec<_> = (0..250).map(|_| api.watch(&CONFIG_MAPS, &namespace)).collect();
    let created = api.create(&CONFIG_MAPS, &namespace, &json!({"metadata": {"name": "c"}}));
    for mut watch in watches {
        assert_eq!(watch.next(), Some((EventType::Present, created.clone())));
    }
}

#[test]
fn a_failure_reads_the_same_in_either_format() {
    let plane = ControlPlane::shared();
    let failure = |accept| {
        let invalid = Request::create(PODS.collection("default"), &json!({"metadata": {"name": "p"}}));
        [invalid, Request::get(PODS.object("default", "absent"))].map(|request| {
            plane.admin().try_send(request.accept(accept)).unwrap_err().status().cloned().unwrap()
        })
    };
    assert_eq!(failure(Accept::Protobuf), failure(Accept::Json));
    assert_eq!(failure(Accept::Protobuf)[1].message, r#"pods "absent" not found"#);
}
