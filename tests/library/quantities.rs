//! Quantities against what the API server makes of the same text.

use kcm_client::{Request, Resource};
use kcm_e2e::{ControlPlane, objects};
use kcm_model::Quantity;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

const TEMPLATES: Resource = Resource::new("v1", "PodTemplate", "podtemplates");

/// The number, and its suffix. All are below 10^21, which the server prints wrongly.
fn quantity() -> impl Strategy<Value = (String, String)> {
    prop_oneof![
        (r"\+?[0-9]{1,6}0{0,3}\.[0-9]{0,12}", "|n|u|m|k|M|G|Ki|Mi|Gi|Ti|[eE](-1|-|\\+|)[0-9]"),
        (r"[0-9]{1,2}\.[0-9]{0,3}", "T|P|E|Pi|Ei|e429496730[0-9]"),
        (r"(512|1024|2048|1048576|0)\.(|5|25|125)", "|Ki|Mi|Gi"),
    ]
}

#[test]
fn quantities_parse_and_print_as_the_server_does() {
    let plane = ControlPlane::shared();
    let (api, namespace) = (plane.admin(), plane.namespace("quantities"));
    // The size of an emptyDir, unlike a container's resources, is not rounded to thousandths.
    let echo = |texts: &[String]| -> Vec<String> {
        let mut template = objects::pod("", "x");
        let volume = |(number, size)| json!({"name": format!("v{number}"), "emptyDir": {"sizeLimit": size}});
        template["spec"]["volumes"] = texts.iter().enumerate().map(volume).collect();
        let request = Request::create(
            TEMPLATES.collection(&namespace),
            &json!({"metadata": {"name": "t"}, "template": template}),
        );
        let volumes = api.send(request.query("dryRun", "All"))["template"]["spec"]["volumes"].take();
        let size = |volume: &Value| volume["emptyDir"]["sizeLimit"].as_str().unwrap().to_owned();
        volumes.as_array().unwrap().iter().map(size).collect()
    };
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let outcome = runner.run(&prop::collection::vec(quantity(), 1..200), |parts| {
        let texts: Vec<_> = parts
            .iter()
            .map(|(number, suffix)| format!("{}{suffix}", number.trim_end_matches('.')))
            .collect();
        let ours: Vec<Quantity> = texts.iter().map(|text| text.parse().unwrap()).collect();
        let printed: Vec<_> = ours.iter().map(Quantity::to_string).collect();
        // The server keeps some short spellings as they came. Trailing zeros make it work out the canonical one.
        let padded: Vec<_> =
            parts.iter().map(|(number, suffix)| format!("{number}{}{suffix}", "0".repeat(20))).collect();
        prop_assert_eq!(&echo(&padded), &printed);
        prop_assert_eq!(&echo(&printed), &printed);
        prop_assert_eq!(
            echo(&texts).iter().map(|text| text.parse().unwrap()).collect::<Vec<Quantity>>(),
            ours
        );
        Ok(())
    });
    outcome.unwrap();
}
