//! One seeded sequence of edits, pod failures and manager restarts, under both managers. `KCM_E2E_SEED` picks another.

use std::collections::BTreeMap;

use kcm_client::Resource;
use kcm_e2e::objects::{CLAIMS, PODS, is_live, is_ready, name, text};
use kcm_e2e::workloads::{
    DAEMON_SETS, DEPLOYMENTS, JOBS, REPLICA_SETS, REVISIONS, STATEFUL_SETS, app, claim_templates, job,
};
use kcm_e2e::{Program, wait_eq, wait_for};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};
use crate::works::{Film, tag};

const ROUNDS: usize = 6;
const STEPS: usize = 6;
const NODES: usize = 3;
const SURGE: usize = 2;
/// Each allows one pod to be unavailable.
const APPS: [(&str, Resource); 3] = [("web", DEPLOYMENTS), ("db", STATEFUL_SETS), ("agent", DAEMON_SETS)];

/// What one of those has been told, and what may have become of it since it last settled.
#[derive(Clone, Copy)]
struct Model {
    size: usize,
    tag: u8,
    revision: u64,
    most: usize,
    fewest_ready: usize,
}

struct Storm {
    plot: Plot,
    program: Program,
    random: fastrand::Rng,
    apps: [Model; 3],
    /// The Job's pods that were made to succeed, and to fail.
    endings: [usize; 2],
    films: [Film; 3],
}

fn of<'a>(app: &'a str, objects: &'a [&'a Value]) -> impl Iterator<Item = &'a Value> {
    objects.iter().copied().filter(move |object| object["metadata"]["labels"]["app"] == app)
}

impl Storm {
    fn begin(plot: Plot, program: Program, seed: u64) -> Self {
        plot.estate.start_program(program, &[]);
        let films = [PODS, REPLICA_SETS, CLAIMS].map(|resource| plot.film(&resource));
        let bounds = json!({"rollingUpdate": {"maxSurge": SURGE, "maxUnavailable": 1}});
        plot.create(&DEPLOYMENTS, &app("web", "0", json!({"replicas": 5, "strategy": bounds})));
        plot.create(
            &STATEFUL_SETS,
            &app("db", "0", json!({"replicas": 3, "volumeClaimTemplates": claim_templates()})),
        );
        plot.create(&DAEMON_SETS, &app("agent", "0", json!({})));
        plot.create(
            &JOBS,
            &job("work", "0", json!({"completions": 999, "parallelism": 2, "backoffLimit": 999})),
        );
        let apps = [5, 3, NODES].map(|size| Model { size, tag: 0, revision: 1, most: size, fewest_ready: 0 });
        Self { plot, program, random: fastrand::Rng::with_seed(seed), apps, endings: [0, 0], films }
    }

    fn running_pod(&self, app: &str, choice: usize) -> Value {
        wait_for("a running pod", || {
            let mut pods = Vec::from_iter(
                self.plot
                    .list(&PODS)
                    .into_iter()
                    .filter(|pod| is_ready(pod) && pod["metadata"]["labels"]["app"] == app),
            );
            (!pods.is_empty()).then(|| pods.swap_remove(choice % pods.len()))
        })
    }

    fn step(&mut self) {
        let (action, which, choice) = (self.random.u8(..10), self.random.usize(..3), self.random.usize(..60));
        let ((app, resource), mut model) = (&APPS[which], self.apps[which]);
        match action {
            0..4 => {
                (model.tag, model.revision) = ((model.tag + 1 + choice as u8 % 3) % 4, model.revision + 1);
                self.plot.set_image(&format!("{resource}/{app}"), &model.tag.to_string());
                // Only so far that both managers see every template.
                wait_eq(|| self.revisions(app).into_keys().max(), Some(model.revision));
            }
            4 if *resource != DAEMON_SETS => {
                model.size = 1 + choice % 6;
                (model.most, model.fewest_ready) = (model.most.max(model.size), 0);
                self.plot.kubectl(&format!("scale {resource}/{app} --replicas={}", model.size));
            }
            4..7 => {
                model.fewest_ready = model.fewest_ready.saturating_sub(1);
                let pod = self.running_pod(app, choice);
                let failed =
                    kcm_e2e::objects::report_status(&self.plot.name, name(&pod), json!({"phase": "Failed"}));
                // A rollout may have taken it first.
                let _ = self.plot.estate.api.try_send(failed);
            }
            7..9 => {
                let pod = self.running_pod("work", choice);
                self.plot.finish(&pod, choice as i32 % 2);
                self.plot.estate.api.delete(&PODS, &self.plot.name, name(&pod));
                self.endings[choice % 2] += 1;
            }
            _ => self.plot.estate.start_program(self.program, &[]),
        }
        self.apps[which] = model;
    }

    /// The tag of each revision, by number.
    fn revisions(&self, app: &str) -> BTreeMap<u64, String> {
        let all = [self.plot.list(&REPLICA_SETS), self.plot.list(&REVISIONS)].concat();
        let entry = |object: &Value| match object["revision"].as_u64() {
            Some(number) => (number, tag(&object["data"]["spec"]["template"])),
            None => (
                text(&object["metadata"]["annotations"]["deployment.kubernetes.io/revision"])
                    .parse()
                    .unwrap(),
                tag(&object["spec"]["template"]),
            ),
        };
        of(app, &Vec::from_iter(&all)).map(entry).collect()
    }

    /// Waits for the end state, checks all that happened on the way, and describes that state.
    fn settle(&mut self) -> Value {
        let (plot, [web, db, _]) = (&self.plot, self.apps);
        for ((app, resource), model) in APPS.iter().zip(self.apps) {
            let tags = || {
                Vec::from_iter(
                    of(app, &Vec::from_iter(&plot.list(&PODS))).filter(|pod| is_ready(pod)).map(tag),
                )
            };
            wait_eq(tags, vec![model.tag.to_string(); model.size]);
            plot.await_rollout(&format!("{resource}/{app}"));
        }
        plot.await_status(
            &JOBS,
            "work",
            json!({"succeeded": self.endings[0], "failed": self.endings[1], "ready": 2}),
        );

        let ([pods, sets, claims], program) = (&mut self.films, self.program);
        pods.replay(plot, |pods| {
            for ((app, _), model) in APPS.iter().zip(self.apps) {
                assert!(
                    of(app, &pods).filter(|pod| is_ready(pod)).count() >= model.fewest_ready,
                    "{program:?}: too few of {app}"
                );
            }
            let live = |app| of(app, &pods).filter(|pod| is_live(pod));
            let mut nodes = Vec::from_iter(live("agent").map(|pod| pod["spec"]["affinity"].to_string()));
            nodes.sort();
            assert!(nodes.windows(2).all(|pair| pair[0] != pair[1]), "{program:?}: two daemons on one node");
            assert!(live("work").count() <= 2 && live("db").count() <= db.most, "{program:?}: too many pods");
            for pod in live("db") {
                assert_eq!(
                    pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"],
                    format!("data-{}", text(&pod["spec"]["hostname"]))
                );
                assert_eq!(pod["spec"]["hostname"], name(pod));
            }
        });
        sets.replay(plot, |sets| {
            let total: u64 = sets.iter().filter_map(|set| set["spec"]["replicas"].as_u64()).sum();
            assert!(total as usize <= web.most + SURGE, "{program:?}: a surge to {total}");
        });
        claims.replay(plot, |claims| {
            assert!(claims.iter().all(|claim| claim["metadata"]["deletionTimestamp"].is_null()))
        });
        self.apps
            .iter_mut()
            .for_each(|model| (model.most, model.fewest_ready) = (model.size, model.size - 1));
        json!([
            APPS.map(|(app, _)| self.revisions(app)),
            plot.names(&CLAIMS).into_iter().take(db.size).collect::<Value>(),
            self.endings
        ])
    }
}

#[test]
fn both_managers_keep_the_bounds_and_end_up_alike() {
    let seed = std::env::var("KCM_E2E_SEED").map_or(5, |seed| seed.parse().unwrap());
    let [theirs, ours] = [Program::Upstream, Program::Kcm].map(|program| {
        let mut storm = Storm::begin(Estate::prepare_for_work().plot(), program, seed);
        storm.settle();
        [(); ROUNDS].map(|()| {
            (0..STEPS).for_each(|_| storm.step());
            storm.settle()
        })
    });
    assert_eq!(ours, theirs);
}
