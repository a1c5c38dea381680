//! A control cluster and the members `a` and `b`, each with an API server and an add-on of its own.

use std::thread;

use kcm_e2e::objects::{CLAIMS, CONFIG_MAPS, NAMESPACES, SECRETS, SERVICE_ACCOUNTS, SERVICES};
use kcm_e2e::proxy::{Action, Gate, Protocol, Proxy};
use kcm_e2e::wait_until;

use super::delegating::delegating;
use super::*;

const PLACEMENT: &str = "apps.kubeblocks.io/multi-cluster-placement";
const PASSWORD: &str = "aHVudGVyMg==";

struct Realm {
    control: Farm,
    a: Farm,
    b: Farm,
    /// Between the control cluster's add-on and `b`.
    link: Proxy,
    flags: [String; 2],
}

impl Realm {
    fn start() -> Self {
        let [control, a, b] = thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(prepare)).map(|thread| thread.join().unwrap())
        });
        let control = Farm::on(control.plot(), PLAIN);
        let [a, b] = [(a, "control"), (b, "system:kube-controller-manager")].map(|(estate, user)| {
            estate.api.create(&NAMESPACES, "", &json!({"metadata": {"name": control.name}}));
            estate.api.create(&SERVICE_ACCOUNTS, &control.name, &json!({"metadata": {"name": "default"}}));
            estate.plane.grant("kcm-instanceset-member", user);
            let mut farm = Farm::on(Plot { estate, name: control.name.clone() }, PLAIN);
            farm.run(&[]);
            farm
        });
        let link = Proxy::start(&b.estate.plane, "", Protocol::Http2);
        let contexts = [
            ("a", a.estate.plane.kubeconfig_for(User::Named("control"), &a.estate.plane.url())),
            ("b", b.estate.plane.kubeconfig_for(User::ManagerToken, link.url())),
        ];
        let named = |list: &str| {
            Value::from_iter(
                contexts.iter().map(|(name, own)| merged(own[list][0].clone(), json!({"name": name}))),
            )
        };
        let entries = contexts
            .each_ref()
            .map(|(name, _)| json!({"name": name, "context": {"cluster": name, "user": name}}));
        let file = control.estate.plane.save_kubeconfig(
            &json!({"clusters": named("clusters"), "users": named("users"), "contexts": entries}),
        );
        let flags = [
            format!("--multi-cluster-kubeconfig={}", file.display()),
            "--multi-cluster-contexts=a,b".to_owned(),
        ];
        let mut realm = Self { control, a, b, link, flags };
        realm.restart(&[]);
        realm
    }

    /// Does not wait for the members.
    fn restart(&mut self, more: &[&str]) {
        let (control, flags) = (
            &mut self.control,
            Vec::from_iter(self.flags.iter().map(String::as_str).chain(more.iter().copied())),
        );
        control.addon = None;
        control.flags = flags.iter().map(|&flag| flag.to_owned()).collect();
        let flags = [&flags[..], &["--use-service-account-credentials"]].concat();
        control.addon =
            Some(Addon::start_with(NAME, &control.estate, control.estate.proxy.kubeconfig(), &flags).into());
    }

    fn place(&self, placement: &str, parts: impl IntoIterator<Item = Value>) {
        let db = set([delegating()].into_iter().chain(parts));
        self.control.create(&SETS, &merged(db, json!({"metadata": {"annotations": {PLACEMENT: placement}}})));
    }

    fn readyz(&self) -> (u16, String) {
        self.control.addon.as_ref().unwrap().fetch("/readyz")
    }

    #[track_caller]
    fn await_loss_of_b(&self) {
        self.control.await_condition(&SETS, "db", r#"ClusterUnreachable True ClusterUnreachable: ["b"]"#);
        let (code, detail) = self.readyz();
        assert!(
            code == 500 && detail.contains("[-]cluster b failed") && !detail.contains("cluster a"),
            "{detail}"
        );
    }

    #[track_caller]
    fn await_instances(&self, in_a: &[&str], in_b: &[&str]) {
        for (farm, names) in [(&self.a, in_a), (&self.b, in_b)] {
            [INSTANCES, PODS].iter().for_each(|resource| farm.await_names(resource, names));
        }
    }
}

#[test]
fn case_20_instances_and_their_assistants_are_placed_across_clusters() {
    let mut realm = Realm::start();
    let Realm { control, a, b, .. } = &realm;
    let rbac = |kind, plural| Resource::new("rbac.authorization.k8s.io/v1", kind, plural);
    let binding = json!({"roleRef": {"kind": "Role", "name": "env"}, "subjects": [{"kind": "ServiceAccount", "name": "env"}]});
    let sources = [
        (CONFIG_MAPS, json!({"data": {"a": "1"}, "binaryData": {"b": "AA=="}})),
        (SECRETS, json!({"type": "example.com/login", "data": {"password": PASSWORD}})),
        (SERVICES, json!({"spec": {"ports": [{"port": 1, "protocol": "TCP", "targetPort": 1}]}})),
        (SERVICE_ACCOUNTS, json!({})),
        (
            rbac("Role", "roles"),
            json!({"rules": [{"apiGroups": [""], "resources": ["events"], "verbs": ["create"]}]}),
        ),
        (rbac("RoleBinding", "rolebindings"), binding),
    ];
    sources.iter().for_each(|(resource, body)| {
        drop(control.create(resource, &merged(body.clone(), json!({"metadata": {"name": "env"}}))))
    });
    let references = sources
        .iter()
        .map(|(resource, _)| json!({"kind": resource.kind, "namespace": control.name, "name": "env"}));
    let references = Vec::from_iter(references.chain([json!({"kind": "Secret", "name": "missing"})]));
    let labels = json!({"app.kubernetes.io/instance": "c", "apps.kubeblocks.io/component-name": "m"});
    realm.place(
        "a,b",
        [json!({"template": {"metadata": {"labels": labels}}, "instanceAssistantObjects": references})],
    );
    control.await_rollout();
    realm.await_instances(&["db-0", "db-2"], &["db-1"]);
    assert_eq!(
        (b.owners(&INSTANCES, "db-1").len(), &b.metadata(&INSTANCES, "db-1", "annotations")[PLACEMENT]),
        (0, &json!("b"))
    );
    assert_eq!((control.names(&SERVICES), control.names(&INSTANCES).len()), (vec!["env".to_owned()], 0));
    for member in [a, b] {
        member.settle();
        for (resource, body) in &sources {
            let copy = member.find(resource, "env").unwrap();
            let marks = json!({"metadata": {"labels": labels, "annotations": {"workloads.kubeblocks.io/assistant-object": "true"}}});
            assert_eq!(all_of([copy.clone(), body.clone(), marks]), copy);
        }
    }
    assert_eq!(
        b.find(&INSTANCES, "db-1").unwrap()["spec"]["instanceAssistantObjects"][2]["service"]["spec"]["clusterIP"],
        Value::Null
    );

    realm.control.addon = None;
    realm.control.patch(&SECRETS, "env", json!({"data": {"second": PASSWORD}}));
    let (code, plan) = realm.control.plan();
    assert!(code == Some(1) && plan.contains("/db-1 in cluster b (") && !plan.contains(PASSWORD), "{plan}");
    realm.restart(&[]);
    let Realm { control, a, b, .. } = &realm;
    wait_eq(|| b.find(&SECRETS, "env").unwrap()["data"]["second"].take(), PASSWORD);

    control.edit(container(env("1")));
    control.await_rollout();
    assert_eq!([a.sent("DELETE", &["pods"]), b.sent("DELETE", &["pods"])].concat(), ["db-2", "db-0", "db-1"]);
    control.annotate(PLACEMENT, "b,a".into());
    control.edit(json!({"replicas": 1}));
    control.await_rollout();
    realm.await_instances(&["db-0"], &[]);
    assert!(
        sources
            .iter()
            .all(|(resource, _)| a.find(resource, "env").is_some() && b.find(resource, "env").is_none())
    );

    control.edit(
        json!({"instanceAssistantObjects": [{"kind": "Secret", "namespace": "kube-system", "name": "any"}]}),
    );
    control.await_event(&["Warning FailedReconcile", "not in the set's namespace"]);
    control.annotate(PLACEMENT, "a,c".into());
    control.await_event(&["Warning FailedReconcile", r#""c", which is not in --multi-cluster-contexts"#]);
    control.annotate(PLACEMENT, "a".into());
    control.delete_set("background");
    control.await_names(&SETS, &[]);
    assert_eq!([a.names(&INSTANCES), a.names(&CLAIMS), a.names(&SECRETS)], [NONE; 3]);
    assert!([control, a, b].iter().all(|farm| !farm.addon.as_ref().unwrap().log().contains(PASSWORD)));
}

#[test]
fn a_member_that_is_down_is_not_taken_for_empty_and_holds_up_no_other() {
    let mut realm = Realm::start();
    realm.place("a,b", [json!({"podManagementPolicy": "Parallel"})]);
    realm.control.await_rollout();
    let pod = realm.b.uids(&PODS);
    realm.b.estate.plane.kill_api_server();
    realm.await_loss_of_b();
    realm.control.await_event(&["Warning ClusterUnreachable", "cluster b"]);

    // Now nothing is cached of `b`, and `db-1` would go to `a`.
    realm.control.addon = None;
    realm.control.annotate(PLACEMENT, "a,a,b".into());
    realm.control.edit(merged(json!({"replicas": 4}), container(env("1"))));
    realm.restart(&[]);
    realm.control.await_status(&SETS, "db", json!({"replicas": 4, "readyReplicas": 3, "updatedReplicas": 1}));
    realm.await_loss_of_b();
    let (code, plan) = realm.control.plan();
    assert!(
        code == Some(2) && plan.contains("cannot read cluster b") && plan.contains("Changes: 0."),
        "{plan}"
    );
    assert_eq!(
        (realm.a.names(&INSTANCES), realm.a.sent("DELETE", &["pods"]).len()),
        (["db-0", "db-2", "db-3"].map(String::from).into(), 0)
    );
    assert_eq!(realm.control.entries(&["podName", "currentState", "ready"])[1], "db-1 Present -");

    let first = realm.a.uids(&INSTANCES).remove(0);
    realm.a.estate.api.delete(&INSTANCES, &realm.a.name, "db-0");
    wait_until("its successor", || {
        realm.a.find(&INSTANCES, "db-0").is_some_and(|db| db["metadata"]["uid"] != *first)
    });

    realm.control.delete_set("background");
    realm.a.await_names(&INSTANCES, &[]);
    assert_eq!(realm.control.plan().1.lines().last(), Some("Changes: 0. Retries: 0. Errors: 1."));
    realm.control.addon = None;
    realm.b.estate.plane.start_api_server();
    assert_eq!((realm.b.uids(&PODS), realm.control.names(&SETS).len()), (pod, 1));
    realm.b.run(&[]);
    realm.restart(&[]);
    realm.control.await_names(&SETS, &[]);
    assert_eq!(realm.b.names(&INSTANCES), NONE);
}

#[test]
fn a_member_that_falls_silent_is_noticed_and_regained_or_given_up() {
    let mut realm = Realm::start();
    realm.place("a,b", [json!({"podManagementPolicy": "Parallel", "replicas": 2})]);
    realm.control.await_rollout();
    let gate = Gate::shut();
    let held = gate.clone();
    realm.link.intercept(move |_| Action::ForwardAfter(held.clone()));
    realm.control.edit(json!({"replicas": 5}));
    realm.await_loss_of_b();
    realm.a.await_names(&PODS, &["db-0", "db-2", "db-4"]);
    gate.open();
    realm.control.await_rollout();
    realm.await_instances(&["db-0", "db-2", "db-4"], &["db-1", "db-3"]);
    wait_eq(|| realm.readyz().0, 200);

    // A write that the watch does not show frees the set too.
    realm.link.watches("instances").hold();
    realm.control.edit(json!({"replicas": 6}));
    realm.await_loss_of_b();
    realm.link.watches("instances").release();
    realm.control.await_rollout();

    realm.restart(&["--multi-cluster-contexts-disabled=b"]);
    realm.control.await_status(&SETS, "db", json!({"replicas": 3}));
    realm.control.delete_set("background");
    realm.control.await_names(&SETS, &[]);
    assert_eq!(realm.b.names(&INSTANCES).len(), 3);
    wait_until("readiness", || realm.readyz().0 == 200);
}

#[test]
fn the_control_cluster_can_be_a_context_but_not_a_disabled_one() {
    let mut farm = Farm::on(prepare().plot(), PLAIN);
    for (flag, reason) in [
        ("--multi-cluster-contexts-disabled=local", "is the control cluster"),
        ("--multi-cluster-contexts-disabled=other", "is not in --multi-cluster-contexts"),
        ("--multi-cluster-contexts=other", r#"context "other" is not defined"#),
    ] {
        farm.flags = vec!["--multi-cluster-contexts=local".to_owned(), flag.to_owned()];
        let (code, printed) = farm.plan();
        assert!(code == Some(2) && printed.contains(reason), "{printed}");
    }
    farm.run(&["--multi-cluster-contexts=local"]);
    let source = farm.create(&SECRETS, &json!({"metadata": {"name": "env"}, "data": {"password": PASSWORD}}));
    let db = set([delegating(), json!({"instanceAssistantObjects": [{"kind": "Secret", "name": "env"}]})]);
    farm.create(&SETS, &merged(db, json!({"metadata": {"annotations": {PLACEMENT: "local"}}})));
    farm.await_rollout();
    assert_eq!(farm.owners(&INSTANCES, "db-2"), NONE);
    farm.delete_set("background");
    [SETS, PODS].iter().for_each(|resource| farm.await_names(resource, &[]));
    assert_eq!(farm.find(&SECRETS, "env"), Some(source));
}
