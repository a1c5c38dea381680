//! The ceilings of all VPAs, and how far recommendations would exceed them.

use kcm_informer::{Cached, Informer};
use kcm_model::Quantity;
use kcm_runtime::{Gauges, Result};
use serde::Deserialize;
use serde_json::Value;

use super::vpa::{ANY_CONTAINER, Amounts, Policy, Vpa};

const FAMILIES: [(&str, &str); 2] = [
    ("vpa_butler_vpa_container_max_allowed", "The ceiling of a container policy."),
    (
        "vpa_butler_vpa_container_recommendation_excess",
        "A container's uncapped recommendation less its ceiling.",
    ),
];
const LABELS: &[&str] = &["namespace", "verticalpodautoscaler", "container", "resource", "unit"];
const UNITS: [(&str, &str); 2] = [("cpu", "core"), ("memory", "byte")];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Recommendation {
    container_name: String,
    uncapped_target: Amounts,
}

pub(super) fn of(vpas: &Informer<Vpa>) -> Result<Gauges<2>> {
    let vpas = vpas.clone();
    Ok(Gauges::new(FAMILIES, LABELS, move |[ceilings, excesses]| {
        for vpa in vpas.list() {
            let (key, json) = (&vpa.meta().key, vpa.parse::<Value>().unwrap_or_default());
            let policies = Policy::all_in(&json).unwrap_or_default();
            let recommendations = &json["status"]["recommendation"]["containerRecommendations"];
            let recommendations = Vec::<Recommendation>::deserialize(recommendations).unwrap_or_default();
            let policy_of = |name: &str| policies.iter().find(|policy| policy.container_name == name);
            for (resource, unit) in UNITS {
                let labels = |container| [key.namespace.as_str(), &key.name, container, resource, unit];
                let amount = |amounts: &Amounts| amounts.get(resource).copied().map(number);
                for policy in &policies {
                    if let Some(most) = amount(&policy.max_allowed) {
                        ceilings.with_label_values(&labels(&policy.container_name)).set(most);
                    }
                }
                for Recommendation { container_name, uncapped_target } in &recommendations {
                    let policy = policy_of(container_name).or_else(|| policy_of(ANY_CONTAINER));
                    if let Some((wanted, most)) =
                        amount(uncapped_target).zip(policy.and_then(|policy| amount(&policy.max_allowed)))
                    {
                        excesses.with_label_values(&labels(container_name)).set(wanted - most);
                    }
                }
            }
        }
    })?)
}

fn number(amount: Quantity) -> f64 {
    amount.millis() as f64 / 1000.0
}
