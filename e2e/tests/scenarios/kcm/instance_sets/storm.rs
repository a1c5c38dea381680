//! Seeded random edits, role changes and restarts, checked against every state that the pods and claims went through.

use std::collections::BTreeMap;

use fastrand::Rng;
use kcm_client::{Patch, Request};
use kcm_e2e::databases::{ROLE, runs_its_images};
use kcm_e2e::objects::{CLAIMS, is_live, is_ready};
use kcm_e2e::wait_until;

use super::*;

const STEPS: usize = 40;
/// These are always wanted, so only an update can disturb them.
const CORE: [&str; 4] = ["db-0", "db-1", "db-2", "db-3"];

/// Every edit of the template has a higher image tag.
fn version(pod: &Value) -> u32 {
    crate::works::tag(pod).parse().unwrap()
}

fn is_serving(pod: &Value) -> bool {
    is_live(pod) && is_ready(pod) && runs_its_images(pod)
}

fn is_settled(farm: &Farm) -> bool {
    let db = farm.find(&SETS, "db").unwrap();
    let status = &db["status"];
    status["observedGeneration"] == db["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"]
            .iter()
            .all(|counter| status[counter] == db["spec"]["replicas"])
}

fn elect(farm: &Farm, leader: &str) {
    let followers = CORE.into_iter().filter(|pod| *pod != leader).map(|pod| (pod, "follower"));
    for (pod, role) in followers.chain([(leader, "leader")]) {
        let label = Patch::Merge(json!({"metadata": {"labels": {ROLE: role}}}));
        let failure = farm.estate.api.try_send(Request::patch(PODS.object(&farm.name, pod), &label)).err();
        assert!(failure.is_none_or(|error| error.is_not_found()));
    }
}

fn weather(seed: u64, is_delegating: bool, strategy: &str, budget: usize) {
    let (mut farm, mut rng) =
        (Farm::on(prepare().plot(), Start::AtOnce(|_| Some("follower"))), Rng::with_seed(seed));
    let flags = ["--controllers=garbagecollector"];
    farm.run(&flags);
    let spec = json!({
        "replicas": CORE.len(),
        "enableInstanceAPI": is_delegating,
        "podManagementPolicy": if budget > 1 { "Parallel" } else { "OrderedReady" },
        "memberUpdateStrategy": strategy,
        "instanceUpdateStrategy": {"rollingUpdate": {"maxUnavailable": budget}},
    });
    farm.create(&SETS, &set([spec, quorum(), retention("Retain", "Retain")]));
    farm.await_rollout();
    let (mut pods, mut claims) = (farm.film(&PODS), farm.film(&CLAIMS));
    let mut before: BTreeMap<_, _> =
        farm.list(&PODS).into_iter().map(|pod| (name(&pod).to_owned(), pod)).collect();

    let (mut tag, mut recreations) = (15, 0);
    for step in 0..STEPS {
        match if step < 2 { step as u8 } else { rng.u8(..6) } {
            0 | 5 if is_delegating => {
                // A role takes a moment to reach the set, through the status of an Instance.
                farm.await_rollout();
                elect(&farm, CORE[rng.usize(..CORE.len())]);
                farm.settle();
            }
            0 | 5 => elect(&farm, CORE[rng.usize(..CORE.len())]),
            1 | 2 => {
                (tag, recreations) = (tag + 1, recreations + rng.u32(..2));
                farm.edit(container(merged(
                    env(&recreations.to_string()),
                    json!({"image": format!("pg:{tag}")}),
                )));
            }
            3 => farm.edit(json!({"replicas": CORE.len() + rng.usize(..4)})),
            _ => farm.run(&flags),
        }
        let enough = writes(&farm).len() + rng.usize(..60);
        wait_until("some progress", || writes(&farm).len() >= enough || is_settled(&farm));
    }
    farm.await_rollout();

    let (mut disturbed, mut leaders) = (0, 0);
    pods.replay(&farm, |now| {
        let now: BTreeMap<_, _> = now.into_iter().map(|pod| (name(pod).to_owned(), pod.clone())).collect();
        let is_out = |pod: &&str| !now.get(*pod).is_some_and(is_serving);
        assert!(CORE.iter().copied().filter(is_out).count() <= budget, "seed {seed}: over budget");
        for victim in
            CORE.into_iter().filter(is_out).filter_map(|pod| before.get(pod)).filter(|pod| is_serving(pod))
        {
            disturbed += 1;
            if victim["metadata"]["labels"][ROLE] == "leader" {
                leaders += 1;
                let mut others = CORE.into_iter().filter(|pod| *pod != name(victim)).map(|pod| &before[pod]);
                assert!(
                    others.all(|pod| is_serving(pod) && version(pod) > version(victim)),
                    "seed {seed}: the leader was not last"
                );
            }
        }
        before = now;
    });
    assert!(
        disturbed > 2 * CORE.len() && leaders > 0,
        "seed {seed}: only {disturbed} updates, {leaders} of leaders"
    );

    farm.delete_set("foreground");
    [SETS, PODS].iter().for_each(|resource| farm.await_names(resource, &[]));
    farm.collect_garbage();
    let mut most = CORE.len();
    claims.replay(&farm, |now| {
        assert!(
            now.len() >= most && now.iter().all(|claim| is_live(claim)),
            "seed {seed}: a claim was deleted"
        );
        most = now.len();
    });
    assert!(most > CORE.len() && farm.list(&CLAIMS).len() == most);
}

#[test]
fn serial_pods() {
    weather(1, false, "Serial", 1);
}

#[test]
fn pods_in_waves() {
    weather(2, false, "BestEffortParallel", 2);
}

#[test]
fn serial_instances() {
    weather(3, true, "Serial", 1);
}

#[test]
fn instances_in_waves() {
    weather(4, true, "BestEffortParallel", 2);
}
