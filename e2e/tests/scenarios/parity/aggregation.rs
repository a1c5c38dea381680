//! ClusterRoles that gather the rules of others.

use kcm_e2e::objects::CLUSTER_ROLES;
use kcm_e2e::{wait_eq, wait_until};
use serde_json::{Value, json};

use crate::estate::Estate;

#[test]
fn selected_roles_give_their_rules_once_each_in_order() {
    let plot = Estate::shared().plot();
    let (api, label) = (&plot.estate.api, &plot.name);
    let named = |name: &str| format!("{label}-{name}");
    let rules = |resources: &str| -> Value {
        resources
            .split_whitespace()
            .map(|one| json!({"apiGroups": [""], "resources": [one], "verbs": ["get"]}))
            .collect()
    };
    for (name, value, resources) in [
        ("b", "first", "pods nodes"),
        ("a", "first", "secrets pods"),
        ("0", "second", "events"),
        ("x", "none", "limitranges"),
    ] {
        api.create(
            &CLUSTER_ROLES,
            "",
            &json!({"metadata": {"name": named(name), "labels": {label: value}}, "rules": rules(resources)}),
        );
    }
    let selectors = json!([{"matchLabels": {label: "first"}}, {"matchExpressions": [{"key": label, "operator": "In", "values": ["second"]}]}]);
    let metadata = json!({"name": named("all"), "labels": {label: "first"}});
    api.create(&CLUSTER_ROLES, "", &json!({"metadata": metadata, "aggregationRule": {"clusterRoleSelectors": selectors}, "rules": rules("services")}));
    let all = || api.get(&CLUSTER_ROLES, "", &named("all"));
    wait_eq(|| all()["rules"].take(), rules("secrets pods nodes events"));
    let managers = all()["metadata"]["managedFields"].take();
    assert!(
        managers
            .as_array()
            .unwrap()
            .iter()
            .any(|one| one["manager"] == "clusterrole-aggregation-controller" && one["operation"] == "Apply")
    );

    plot.kubectl(&format!("label clusterrole {} {label}-", named("a")));
    wait_eq(|| all()["rules"].take(), rules("pods nodes events"));
    api.patch(&CLUSTER_ROLES, "", &named("all"), json!({"rules": rules("secrets")}));
    wait_eq(|| all()["rules"].take(), rules("pods nodes events"));
    plot.kubectl(&format!("delete clusterrole {} {}", named("b"), named("0")));
    wait_eq(|| all()["rules"].take(), Value::Null);

    let idle = json!({"clusterRoleSelectors": [{"matchLabels": {label: "unused"}}]});
    api.create(
        &CLUSTER_ROLES,
        "",
        &json!({"metadata": {"name": named("own")}, "aggregationRule": idle, "rules": rules("pods")}),
    );
    plot.kubectl(&format!("label clusterrole {} {label}=first", named("a")));
    wait_eq(|| all()["rules"].take(), rules("secrets pods"));
    assert_eq!(api.get(&CLUSTER_ROLES, "", &named("own"))["rules"], rules("pods"));

    // `admin` gathers `edit`, which gathers `view`.
    wait_until("the stock roles", || {
        api.get(&CLUSTER_ROLES, "", "admin")["rules"].to_string().contains("pods/log")
    });
}
