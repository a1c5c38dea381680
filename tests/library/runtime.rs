//! The controller runtime and the ReplicationManager as a library.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use kcm_client::events::{EventRecorder, ObjectReference, Severity};
use kcm_client::{Client, Stop};
use kcm_e2e::objects::{self, EVENTS, PODS, RCS};
use kcm_e2e::proxy::{Protocol, Proxy};
use kcm_e2e::{Api, ControlPlane, wait_eq, wait_until};
use kcm_informer::{Cached, Factory, Meta, ObjectKey};
use kcm_runtime::{Builder, LastWrites, Next, Reconciler, Result, Writer, predicates};
use kcm_workloads::replication::ReplicationManager;
use parking_lot::Mutex;
use serde_json::json;

/// A namespace, and a client and factory that see only it.
struct Sandbox {
    api: Api,
    namespace: String,
    client: Client,
    factory: Factory,
    proxy: Proxy,
    _plane: Arc<ControlPlane>,
}

impl Sandbox {
    fn new() -> Self {
        let plane = ControlPlane::shared();
        plane.grant_controller_role();
        let namespace = plane.namespace("runtime");
        let proxy = Proxy::start(&plane, &namespace, Protocol::Http2);
        let client = Api::new(proxy.kubeconfig()).client().clone();
        let factory = Factory::new(client.clone()).expect("no threads");
        Self { api: plane.admin(), namespace, client, factory, proxy, _plane: plane }
    }

    /// Runs `controller` during `test`, and checks that it returns when stopped.
    fn run(&self, controller: impl FnOnce(&Stop) -> LastWrites + Send, test: impl FnOnce()) {
        let stop = Stop::new();
        self.factory.start(&stop);
        thread::scope(|scope| {
            scope.spawn(|| controller(&stop));
            let _stop = stop.clone().drop_guard();
            test();
        });
    }
}

#[derive(Clone, Default)]
struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    fn has(&self, note: &str) -> bool {
        self.0.lock().iter().any(|taken| taken == note)
    }
}

impl EventRecorder for Notes {
    fn record(&self, _: &ObjectReference, _: Severity, reason: &str, _: &str) {
        self.0.lock().push(reason.to_owned());
    }
}

/// Notes `<name> <syncs since its state was new>`, and panics on the object called `bad`.
impl Reconciler for Notes {
    type Object = Meta;
    type State = u32;

    fn sync(&self, object: &Meta, syncs: &mut u32, _: &mut Writer<'_>) -> Result<Next> {
        *syncs += 1;
        self.0.lock().push(format!("{} {syncs}", object.key.name));
        assert_ne!(object.key.name, "bad", "this panic is part of the test");
        Ok(Next::Idle)
    }

    fn gone(&self, key: &ObjectKey, _: &mut Writer<'_>) -> Result<()> {
        self.0.lock().push(format!("{} gone", key.name));
        Ok(())
    }
}

#[test]
fn the_manager_takes_a_burst_and_another_recorder() {
    let sandbox = Sandbox::new();
    let Sandbox { api, namespace, client, factory, proxy, .. } = &sandbox;
    let (pods, recorder) = (factory.informer().unwrap(), Notes::default());
    let mut manager = ReplicationManager::new(&pods, &factory.informer().unwrap(), client, 2);
    manager.set_event_recorder(Arc::new(recorder.clone()));
    sandbox.run(
        |stop| manager.run(1, stop),
        || {
            wait_until("the pod cache", || pods.has_synced());
            proxy.watches("pods").hold();
            api.create(&RCS, namespace, &objects::rc("web", 5));
            wait_eq(|| api.get(&RCS, namespace, "web")["status"]["observedGeneration"].take(), 1);
            assert_eq!(api.list(&PODS, namespace).len(), 2);
            proxy.watches("pods").release();
            wait_eq(|| recorder.0.lock().clone(), ["SuccessfulCreate"; 5]);
        },
    );
    assert!(api.list(&EVENTS, namespace).is_empty());
}

#[test]
fn a_panic_costs_one_key_its_state_and_is_retried() {
    let sandbox = Sandbox::new();
    let (rcs, notes) = (sandbox.factory.informer_of(RCS).unwrap(), Notes::default());
    let controller = Builder::new("test", &sandbox.client, &rcs).build(notes.clone());
    sandbox.run(
        |stop| controller.run(1, stop),
        || {
            sandbox.api.create(&RCS, &sandbox.namespace, &objects::rc("bad", 0));
            wait_until("retries", || notes.0.lock().len() >= 3);
            sandbox.api.create(&RCS, &sandbox.namespace, &objects::rc("good", 0));
            wait_until("the other key", || notes.has("good 1"));
        },
    );
    assert!(!notes.has("bad 2"));
}

#[test]
fn predicates_and_map_functions_decide_what_is_synced() {
    let sandbox = Sandbox::new();
    let Sandbox { api, namespace, client, factory, .. } = &sandbox;
    let (rcs, pods, notes) =
        (factory.informer_of(RCS).unwrap(), factory.informer_of::<Meta>(PODS).unwrap(), Notes::default());
    let controller = Builder::new("test", client, &rcs)
        .only_on(predicates::generation_changed)
        .watches(&pods, |change| {
            let pod = change.object().meta();
            pod.labels.get("app").map(|app| ObjectKey::new(&pod.key.namespace, app))
        })
        .build(notes.clone());
    sandbox.run(
        |stop| controller.run(1, stop),
        || {
            let next = |expected: &str| {
                wait_eq(|| notes.0.lock().clone(), [expected]);
                notes.0.lock().clear();
            };
            api.create(&RCS, namespace, &objects::rc("a", 0));
            next("a 1");
            api.patch(&RCS, namespace, "a", json!({"metadata": {"labels": {"filtered": "out"}}}));
            api.create(&RCS, namespace, &objects::rc("b", 0));
            next("b 1");
            api.create(&PODS, namespace, &objects::pod("p", "a"));
            next("a 2");
            api.delete(&RCS, namespace, "a");
            next("a gone");
            api.create(&RCS, namespace, &objects::rc("a", 0));
            next("a 1");
        },
    );
}

/// Counts its syncs, each of which fails with a deadline close at hand.
struct Hurried(Arc<Mutex<u32>>);

impl Reconciler for Hurried {
    type Object = Meta;
    type State = ();

    fn sync(&self, _: &Meta, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        *self.0.lock() += 1;
        writer.retry_within(Some(Duration::from_millis(1)));
        Err(std::io::Error::other("this failure is part of the test").into())
    }
}

#[test]
fn a_deadline_cuts_the_back_off_short() {
    let (sandbox, syncs) = (Sandbox::new(), Arc::new(Mutex::new(0)));
    let rcs = sandbox.factory.informer_of(RCS).unwrap();
    let controller = Builder::new("test", &sandbox.client, &rcs).build(Hurried(syncs.clone()));
    sandbox.run(
        |stop| controller.run(1, stop),
        || {
            sandbox.api.create(&RCS, &sandbox.namespace, &objects::rc("late", 0));
            wait_until("as many retries as take hours of back-off", || *syncs.lock() >= 30);
        },
    );
}
