//! Role labels from the Events of agents.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kcm_e2e::databases::ROLE;
use kcm_e2e::objects::EVENTS;

use super::*;

/// Sends the Event of a probe, and returns the roles once it has been handled.
#[track_caller]
fn probe(farm: &Farm, pod: &str, output: &str, changes: Value) -> [String; 3] {
    let subject = json!({
        "kind": "Pod",
        "namespace": farm.name,
        "name": pod,
        "uid": farm.metadata(&PODS, pod, "uid"),
        "fieldPath": "spec.containers{kbagent}",
    });
    let event = json!({
        "metadata": {"generateName": "probe-"},
        "involvedObject": subject,
        "reason": "roleProbe",
        "action": "roleProbe",
        "reportingComponent": "kbagent",
        "reportingInstance": pod,
        "eventTime": format!("{:.6}", jiff::Timestamp::now()),
        "count": 1,
        "message": json!({"probe": "roleProbe", "code": 0, "output": BASE64_STANDARD.encode(output)}).to_string(),
    });
    let event = farm.create(&EVENTS, &merged(event, changes));
    wait_eq(
        || farm.metadata(&EVENTS, name(&event), "annotations"),
        json!({"kubeblocks.io/event-handled": "1"}),
    );
    THREE.map(|pod| farm.metadata(&PODS, pod, "labels")[ROLE].as_str().unwrap_or_default().to_owned())
}

#[test]
fn case_17_an_exclusive_role_goes_to_the_newest_report_in_both_modes() {
    for is_delegating in [false, true] {
        let farm = Farm::with(PLAIN, [quorum(), json!({"enableInstanceAPI": is_delegating})]);
        for (pod, output, expected) in [
            ("db-0", "leader 7", ["leader", "", ""]),
            ("db-1", "leader 7", ["leader", "", ""]),
            ("db-1", "Leader 8", ["", "leader", ""]),
            ("db-0", "leader", ["", "leader", ""]),
        ] {
            assert_eq!(probe(&farm, pod, output, json!({})), expected, "{pod} {output}");
        }
        assert_eq!(
            farm.metadata(&PODS, "db-1", "annotations")["apps.kubeblocks.io/last-role-authoritative-version"],
            "8"
        );
        wait_eq(|| farm.entries(&["role"]), ["-", "Leader", "-"]);
    }
}

#[test]
fn only_sound_and_timely_reports_count_and_a_failure_reaches_the_component() {
    let labels = json!({"app.kubernetes.io/instance": "c", "apps.kubeblocks.io/component-name": "m"});
    let farm = Farm::with(PLAIN, [quorum(), json!({"template": {"metadata": {"labels": labels}}})]);
    let components = Resource::new("apps.kubeblocks.io/v1", "Component", "components");
    farm.estate.api.define(&components);
    farm.create(
        &components,
        &json!({"apiVersion": components.api_version, "kind": components.kind, "metadata": {"name": "c-m"}}),
    );
    for (pod, output, changes, expected) in [
        ("db-0", "leader", json!({}), ["leader", "", ""]),
        ("db-1", "leader", json!({"eventTime": "2020-01-01T00:00:00.000000Z"}), ["leader", "", ""]),
        ("db-1", "leader", json!({"involvedObject": {"uid": "earlier"}}), ["leader", "", ""]),
        ("db-0", "", json!({"message": "{"}), ["leader", "", ""]),
        ("db-0", "", json!({"message": r#"{"code":1,"message":"no socket"}"#}), ["leader", "", ""]),
        ("db-2", "leader", json!({}), ["", "", "leader"]),
        ("db-2", "undeclared", json!({}), ["", "", ""]),
    ] {
        assert_eq!(probe(&farm, pod, output, changes.clone()), expected, "{pod} {output} {changes}");
    }
    farm.await_event(&["Warning RoleProbeFailed", "db-0", "no socket"]);
}
