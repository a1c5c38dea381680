//! What `/configz` shows: the settings that have an effect, under upstream's keys.

use kcm_client::Pacing;
use kcm_client::election::Settings;
use serde_json::{Map, Value, json};

use crate::flags::Flags;

pub(super) fn configuration(flags: &Flags, election: Option<&Settings>) -> Value {
    let election = election.map_or(json!({"LeaderElect": false}), |settings| {
        json!({
            "LeaderElect": true,
            "LeaseDuration": format!("{:?}", settings.lease_duration),
            "RenewDeadline": format!("{:?}", settings.renew_deadline),
            "RetryPeriod": format!("{:?}", settings.retry_period),
            "ResourceName": settings.name,
            "ResourceNamespace": settings.namespace,
        })
    });
    let connection = match flags.pacing() {
        Pacing::Adaptive => json!({}),
        Pacing::Rate { interval, burst } => json!({"QPS": 1.0 / interval.as_secs_f64(), "Burst": burst}),
    };
    let general = json!({
        "Generic": {
            "Controllers": flags.controllers,
            "MinResyncPeriod": format!("{:?}", flags.min_resync_period),
            "ClientConnection": connection,
            "LeaderElection": election,
        },
        "KubeCloudShared": {"UseServiceAccountCredentials": flags.use_service_account_credentials},
    });
    let sections = [
        general,
        flags.workloads.sections(),
        flags.housekeeping.sections(),
        flags.accounts.sections(),
        flags.nodes.sections(),
        flags.network.sections(),
        flags.storage.sections(),
        flags.signing.sections(),
    ];
    let mut all = Map::new();
    for (name, settings) in sections.iter().filter_map(Value::as_object).flatten() {
        let section = all.entry(name).or_insert_with(|| json!({}));
        settings.as_object().into_iter().flatten().for_each(|(key, value)| section[key] = value.clone());
    }
    json!({"kubecontrollermanager.config.k8s.io": all})
}
