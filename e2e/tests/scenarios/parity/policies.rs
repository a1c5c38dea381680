//! The warnings in the status of a ValidatingAdmissionPolicy.

use kcm_e2e::objects::{ADMISSION_POLICIES, text};
use kcm_e2e::wait_for;
use serde_json::{Value, json};

use crate::estate::Estate;

/// Expressions about a Deployment, each with the column and the message of its first fault.
const CASES: &[(&str, &str)] = &[
    ("object.spec.replicas <= 5 && object.spec.replicas > 0.5", ""),
    ("object.spec.template.spec.containers.all(c, c.image.startsWith('a') && has(c.securityContext))", ""),
    (
        "object.metadata.labels['a'] == 'b' && object.metadata.labels.team != '' && 'a' in object.metadata.labels",
        "",
    ),
    ("object.metadata.namespace == params.data.namespace || oldObject == null", ""),
    ("object.?spec.?replicas.orValue(1) < int(params.data['most']) + 1", ""),
    (
        "object.spec.strategy.rollingUpdate.maxSurge == 1 || object.spec.strategy.rollingUpdate.maxSurge == '1%'",
        "",
    ),
    ("object.metadata.creationTimestamp + duration('1h') > timestamp('2020-01-01T00:00:00Z')", ""),
    ("variables.containers.map(c, c.name).filter(n, n.size() > 1).exists_one(n, n in ['a', 'b'])", ""),
    (
        "object.metadata.labels.all(k, v, k != v) && object.metadata.name.split('-')[0].lowerAscii().matches(r'^\\w+$')",
        "",
    ),
    (
        "request.userInfo.username != '' && namespaceObject.metadata.name != '' && authorizer.path('/').check('get').allowed()",
        "",
    ),
    (
        "(has(object.spec.paused) ? object.spec.paused : false) == !true && quantity('1').isLessThan(quantity('2'))",
        "",
    ),
    ("object.replicas > 1", "7: undefined field 'replicas'"),
    ("has(object.spec.nothing)", "4: undefined field 'nothing'"),
    ("params.nothing == 1", "7: undefined field 'nothing'"),
    ("variables.containers.all(c, c.nothing == 1)", ""),
    ("variables.containers == 1", "22: found no matching overload for '_==_' applied to '(list(dyn), int)'"),
    ("object.?nothing.hasValue()", "7: undefined field 'nothing'"),
    ("object.spec.replicas > '1'", "22: found no matching overload for '_>_' applied to '(int, string)'"),
    ("object.spec.replicas == 1.0", "22: found no matching overload for '_==_' applied to '(int, double)'"),
    ("object.metadata.name == null", "22: found no matching overload for '_==_' applied to '(string, null)'"),
    (
        "object.metadata.labels != null",
        "24: found no matching overload for '_!=_' applied to '(map(string, string), null)'",
    ),
    ("object.metadata.name + 1 == 1", "22: found no matching overload for '_+_' applied to '(string, int)'"),
    ("!object.spec.replicas", "1: found no matching overload for '!_' applied to '(int)'"),
    (
        "1 in object.metadata.finalizers",
        "3: found no matching overload for '@in' applied to '(int, list(string))'",
    ),
    (
        "object.metadata.finalizers['a'] == ''",
        "27: found no matching overload for '_[_]' applied to '(list(string), string)'",
    ),
    (
        "object.spec.replicas.startsWith('1')",
        "32: found no matching overload for 'startsWith' applied to 'int.(string)'",
    ),
    ("size(object.spec.replicas) > 0", "5: found no matching overload for 'size' applied to '(int)'"),
    (
        "(object.spec.paused ? object.spec.replicas : 'a') == 'a'",
        "21: found no matching overload for '_?_:_' applied to '(bool, int, string)'",
    ),
    ("true && object.spec.replicas", "20: expected type 'bool' but found 'int'"),
    ("object.metadata.name.first == ''", "21: type 'string' does not support field selection"),
    (
        "object.metadata.name.all(c, true)",
        "16: expression of type 'string' cannot be range of a comprehension (must be list, map, or dynamic)",
    ),
];

#[test]
fn faults_are_found_where_upstream_finds_them() {
    let estate = Estate::prepare();
    estate.start_manager(&["--controllers=validatingadmissionpolicy-status-controller"]);
    let warnings = |name: &str, rule: Value, validations: Value| {
        let spec = json!({
            "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
            "matchConstraints": {"resourceRules": [kcm_e2e::workloads::merged(json!({"operations": ["CREATE"], "apiVersions": ["v1"]}), rule)]},
            "variables": [{"name": "containers", "expression": "object.spec.template.spec.containers"}],
            "validations": validations,
        });
        estate.api.create(&ADMISSION_POLICIES, "", &json!({"metadata": {"name": name}, "spec": spec}));
        let status = wait_for("a status", || {
            Some(estate.api.get(&ADMISSION_POLICIES, "", name)["status"].take())
                .filter(|status| status["observedGeneration"] == 1)
        });
        assert!(status["typeChecking"].is_object());
        status["typeChecking"]["expressionWarnings"].as_array().cloned().unwrap_or_default()
    };
    let validations = CASES.iter().map(|(expression, _)| json!({"expression": expression})).collect();
    let found = warnings("table", json!({"apiGroups": ["apps"], "resources": ["deployments"]}), validations);
    let first_fault = |position: usize| {
        let warning = found
            .iter()
            .find(|warning| warning["fieldRef"] == format!("spec.validations[{position}].expression"));
        warning
            .map(|own| {
                text(&own["warning"])
                    .lines()
                    .next()
                    .unwrap()
                    .replace("apps/v1, Kind=Deployment: ERROR: <input>:1:", "")
            })
            .unwrap_or_default()
    };
    let wrong = CASES
        .iter()
        .enumerate()
        .map(|(position, case)| (case, first_fault(position)))
        .filter(|((_, expected), actual)| expected != actual);
    assert_eq!(Vec::from_iter(wrong), []);

    let validations = json!([{"expression": "true", "messageExpression": "string(object.nothing)"}]);
    let fault = |kind| {
        format!(
            "/v1, Kind={kind}: ERROR: <input>:1:14: undefined field 'nothing'\n | string(object.nothing)\n | .............^\n"
        )
    };
    let expected = json!({"fieldRef": "spec.validations[0].messageExpression", "warning": ([fault("Pod"), fault("Service")].join("\n"))});
    assert_eq!(
        warnings(
            "two",
            json!({"apiGroups": [""], "resources": ["services", "pods", "nodes/status", "absent"]}),
            validations.clone()
        ),
        [expected]
    );
    assert_eq!(
        warnings("vague", json!({"apiGroups": ["*"], "resources": ["pods"]}), validations),
        [Value::Null; 0]
    );
}
