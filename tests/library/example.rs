//! `examples/greeting.rs`, run as its header says.

use std::process::Command;

use kcm_client::{Request, Resource};
use kcm_e2e::objects::CONFIG_MAPS;
use kcm_e2e::{ControlPlane, Process, User, built, wait_eq, wait_until};
use serde_json::{Value, json};

const DEFINITIONS: Resource =
    Resource::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
const GREETINGS: Resource = Resource::new("example.com/v1", "Greeting", "greetings");

#[test]
fn a_greeting_gets_a_config_map_that_is_kept_right() {
    let plane = ControlPlane::shared();
    let (api, namespace) = (plane.admin(), plane.namespace("example"));
    let definition: Value = serde_saphyr::from_str(include_str!("../../examples/greeting-crd.yaml")).unwrap();
    api.create(&DEFINITIONS, "", &definition);
    let greeting = json!({"apiVersion": "example.com/v1", "kind": "Greeting", "metadata": {"name": "hi"}, "spec": {"name": "world"}});
    wait_until("the definition", || {
        api.try_send(Request::create(GREETINGS.collection(&namespace), &greeting)).is_ok()
    });
    let _example =
        Process::start(Command::new(built("examples/greeting")).arg(plane.kubeconfig(User::Admin)));

    let messages = || {
        api.list(&CONFIG_MAPS, &namespace)
            .iter()
            .map(|card| card["data"]["message"].clone())
            .collect::<Vec<_>>()
    };
    wait_eq(messages, ["Hello, world!"]);
    api.patch(&GREETINGS, &namespace, "hi", json!({"spec": {"name": "again"}}));
    wait_eq(messages, ["Hello, again!"]);
    api.delete(&CONFIG_MAPS, &namespace, "hi");
    wait_eq(messages, ["Hello, again!"]);
    wait_eq(|| api.get(&GREETINGS, &namespace, "hi")["status"]["observedGeneration"].take(), 2);
}
