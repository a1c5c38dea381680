//! Binding claims to volumes that exist.

use kcm_client::Request;
use kcm_e2e::Program;
use kcm_e2e::objects::{CLAIMS, SECRETS, VOLUMES};
use serde_json::json;

use crate::cluster::Cluster;
use crate::report::{Report, Target};
use crate::waiting::{await_all, time};

const CLAIM_COUNT: usize = 1000;

/// Each measurement has a control plane of its own.
pub fn of_claims(report: &mut Report) {
    let [seconds, cpu] = report.compare("Binding 1,000 claims", |program| {
        let cluster = Cluster::start();
        let (manager, _) = cluster.start_manager(program, Program::UNLIMITED);
        cluster.await_collector(&[SECRETS]);
        let namespace = cluster.plane.namespace("claims");
        let size = |number: usize| json!({"storage": format!("{}Gi", 1 << (number % 4))});
        let volume = |number| {
            let csi = json!({"driver": "csi.example.com", "volumeHandle": format!("disk-{number}")});
            let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": size(number), "csi": csi});
            Request::create(
                VOLUMES.collection(""),
                &json!({"metadata": {"name": format!("disk-{number}")}, "spec": spec}),
            )
        };
        let claim = |number| {
            let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": size(number)}});
            Request::create(
                CLAIMS.collection(&namespace),
                &json!({"metadata": {"name": format!("data-{number}")}, "spec": spec}),
            )
        };
        let await_phase = |resource, namespace, phase: &str| {
            await_all(&cluster, &resource, namespace, CLAIM_COUNT, |own| own["status"]["phase"] == phase);
        };
        cluster.api.send_all((0..CLAIM_COUNT).map(volume), || {});
        await_phase(VOLUMES, "", "Available");
        time(&manager, || {
            cluster.api.send_all((0..CLAIM_COUNT).map(claim), || {});
            await_phase(CLAIMS, &namespace, "Bound");
            await_phase(VOLUMES, "", "Bound");
        })
    });
    report.add("1,000 claims bound to existing volumes", "s", seconds, Target::Better(1.0));
    report.add("Own CPU for those bindings", "s", cpu, Target::None);
}
