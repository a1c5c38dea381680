//! Random ownership graphs, changed while `kcm` is killed and its watches are delayed.
//!
//! The server's own history is the judge: resource versions order the events of all kinds.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use kcm_client::{EventType, Patch, Request, Resource};
use kcm_e2e::objects::{self, CLUSTER_ROLES, CONFIG_MAPS, SECRETS, name, widgets};
use kcm_e2e::{Watch, wait_eq};
use serde_json::{Value, json};

use crate::estate::{Estate, Plot};

const STEPS: usize = 1500;
const STEPS_BETWEEN_KILLS: usize = 280;

struct Storm {
    plot: Plot,
    kinds: [Resource; 4],
    random: Rng,
    /// A reference to every object ever made, with its kind's position.
    made: Vec<(usize, Value)>,
    /// Those not yet known to be gone, by name.
    live: Vec<(usize, String)>,
    deleted_by_us: HashSet<String>,
}

fn uid(object: &Value) -> String {
    object["metadata"]["uid"].to_string()
}

fn owners(object: &Value) -> Vec<String> {
    let references = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    references.map(|reference| reference["uid"].to_string()).collect()
}

fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

impl Storm {
    fn namespace(&self, kind: usize) -> &str {
        if self.kinds[kind] == CLUSTER_ROLES { "" } else { &self.plot.name }
    }

    /// The present state of one of the newer objects that are not being deleted.
    fn pick_live(&mut self) -> Option<(usize, Value)> {
        loop {
            let position =
                self.live.len().checked_sub(1 + self.random.usize(..self.live.len().clamp(1, 8)))?;
            let (kind, name) = &self.live[position];
            match self.plot.estate.api.find(&self.kinds[*kind], self.namespace(*kind), name) {
                Some(object) if !is_terminating(&object) => return Some((*kind, object)),
                _ => drop(self.live.remove(position)),
            }
        }
    }

    /// An owner that an object of this kind can have. Now and then it is one that may be long gone.
    fn pick_owner(&mut self, kind: usize) -> Option<Value> {
        let (owner, reference) = match self.random.u8(..10) {
            0 => self.random.choice(&self.made)?.clone(),
            _ => self
                .pick_live()
                .map(|(owner, object)| (owner, objects::reference(&self.kinds[owner], &object)))?,
        };
        (!self.namespace(kind).is_empty() || self.namespace(owner).is_empty()).then_some(reference)
    }

    /// Requests may fail: a name is still taken, or the collector came first.
    fn step(&mut self) -> Option<()> {
        let estate = self.plot.estate.clone();
        match self.random.u8(..100) {
            0..48 => {
                let kind = self.random.usize(..self.kinds.len());
                // Few enough names that some are used again.
                let (owners, name) = (
                    self.pick_owner(kind).filter(|_| self.random.u8(..4) > 0),
                    format!("storm-{}", self.random.u8(..)),
                );
                let object = objects::owned(&self.kinds[kind], &name, &Vec::from_iter(&owners));
                let made = estate
                    .api
                    .try_send(Request::create(self.kinds[kind].collection(self.namespace(kind)), &object));
                self.made.push((kind, objects::reference(&self.kinds[kind], &made.ok()?.json().ok()?)));
                self.live.push((kind, name));
            }
            48..68 => {
                let (kind, object) = self.pick_live()?;
                let mut references =
                    object["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
                references.extend(
                    self.pick_owner(kind).filter(|new| !owners(&object).contains(&new["uid"].to_string())),
                );
                let metadata = json!({"resourceVersion": object["metadata"]["resourceVersion"], "ownerReferences": references});
                let path = self.kinds[kind].object(self.namespace(kind), name(&object));
                estate
                    .api
                    .try_send(Request::patch(path, &Patch::Merge(json!({"metadata": metadata}))))
                    .ok()?;
            }
            68..86 => {
                let ((kind, object), policy) =
                    (self.pick_live()?, self.random.choice(["Background", "Foreground", "Orphan"]));
                let options = json!({"propagationPolicy": policy, "preconditions": {"resourceVersion": object["metadata"]["resourceVersion"]}});
                let path = self.kinds[kind].object(self.namespace(kind), name(&object));
                estate.api.try_send(Request::delete_with(path, &options)).ok()?;
                self.deleted_by_us.insert(uid(&object));
            }
            86..98 => {
                // The collector's round trips go through ConfigMaps, so those keep flowing.
                let watches =
                    estate.proxy.watches(&self.kinds[self.random.usize(1..self.kinds.len())].plural);
                watches.hold();
            }
            _ => {
                self.plot.collect_garbage();
                self.release_watches();
                // Or, after a kill, the caches would seldom get to sync, and no orphaning would end.
                wait_eq(|| estate.fetch("/readyz").0, 200);
            }
        }
        Some(())
    }

    fn release_watches(&self) {
        self.kinds.iter().for_each(|kind| self.plot.estate.proxy.watches(&kind.plural).release());
    }

    /// What the collector still has to deal with.
    fn unsettled(&self) -> Vec<Value> {
        let lists = (0..self.kinds.len())
            .map(|kind| self.plot.estate.api.list(&self.kinds[kind], self.namespace(kind)));
        let all: Vec<_> = lists.flatten().collect();
        let present: HashSet<_> = all.iter().map(uid).collect();
        all.into_iter()
            .filter(|object| {
                is_terminating(object) || owners(object).iter().any(|owner| !present.contains(owner))
            })
            .collect()
    }

    /// Every event up to now, in order.
    fn history(&self, watches: [Watch; 4]) -> Vec<(EventType, Value)> {
        let mut events = Vec::new();
        for (kind, watch) in watches.into_iter().enumerate() {
            self.plot.estate.api.create(
                &self.kinds[kind],
                self.namespace(kind),
                &objects::owned(&self.kinds[kind], "end", &[]),
            );
            events.extend(
                watch
                    .take_while(|(_, object)| name(object) != "end")
                    .filter(|(_, object)| name(object).starts_with("storm-")),
            );
        }
        events.sort_by_key(|(_, object)| {
            object["metadata"]["resourceVersion"].as_str().and_then(|version| version.parse::<u64>().ok())
        });
        events
    }
}

/// Checks each deletion and each lost reference, and returns how many objects the collector deleted.
fn audit(history: Vec<(EventType, Value)>, deleted_by_us: &HashSet<String>) -> usize {
    let (mut present, mut promised_to_orphan, mut collected) =
        (HashMap::<String, Value>::new(), HashSet::new(), 0);
    for (event, object) in history {
        let (id, before) = (uid(&object), present.get(&uid(&object)).cloned().unwrap_or_default());
        let begins_to_go =
            !is_terminating(&before) && (is_terminating(&object) || event == EventType::Deleted);
        if begins_to_go && !deleted_by_us.contains(&id) {
            collected += 1;
            assert!(!owners(&object).is_empty(), "deleted without an owner: {object}");
            for owner in owners(&object) {
                let is_going = |owner: &Value| {
                    is_terminating(owner) && owner["metadata"]["finalizers"] == json!(["foregroundDeletion"])
                };
                assert!(
                    present.get(&owner).is_none_or(is_going),
                    "deleted under the live owner {owner}: {object}"
                );
                assert!(
                    !promised_to_orphan.contains(&(id.clone(), owner)),
                    "deleted in place of orphaned: {object}"
                );
            }
        }
        for lost in owners(&before).into_iter().filter(|owner| !owners(&object).contains(owner)) {
            assert!(present.get(&lost).is_none_or(is_terminating), "lost its live owner {lost}: {object}");
            promised_to_orphan.remove(&(id.clone(), lost));
        }
        if begins_to_go && object["metadata"]["finalizers"] == json!(["orphan"]) {
            let dependents = present.values().filter(|dependent| owners(dependent).contains(&id));
            promised_to_orphan.extend(dependents.map(|dependent| (uid(dependent), id.clone())));
        }
        match event {
            EventType::Deleted => present.remove(&id),
            _ => present.insert(id, object),
        };
    }
    collected
}

#[test]
fn nothing_with_a_live_owner_is_deleted_and_nothing_without_one_is_left() {
    let seed = std::env::var("KCM_E2E_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (plot, kinds) =
        (Estate::start().plot(), [CONFIG_MAPS, SECRETS, widgets("storm.example.com"), CLUSTER_ROLES]);
    plot.estate.api.define(&kinds[2]);
    let mut storm = Storm {
        plot,
        kinds,
        random: Rng::with_seed(seed),
        made: Vec::new(),
        live: Vec::new(),
        deleted_by_us: HashSet::new(),
    };
    let watches =
        std::array::from_fn(|kind| storm.plot.estate.api.watch(&storm.kinds[kind], storm.namespace(kind)));
    for step in 1..=STEPS {
        storm.step();
        if step % STEPS_BETWEEN_KILLS == 0 {
            storm.plot.estate.start_manager(&[]);
        }
    }
    storm.release_watches();
    wait_eq(|| storm.unsettled(), Vec::<Value>::new());
    let collected = audit(storm.history(watches), &storm.deleted_by_us);
    assert!(collected >= 10, "seed {seed} gave the collector only {collected} objects");
}
