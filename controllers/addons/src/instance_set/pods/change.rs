//! The change that makes a pod what its template says. Only what the template determines is compared, so that
//! injected containers and defaults are never taken for drift.

use kcm_common::json::list_at;
use kcm_model::Quantity;
use serde_json::{Value, json};

use super::Origin;
use crate::instance_set::Resizing;
use crate::instance_set::model::images::Image;
use crate::instance_set::model::name::Name;
use crate::instance_set::model::pod::{AGENT, Amounts, Container, Pod, PodSpec, Resources};
use crate::instance_set::model::spec::{Config, Policy};
use crate::instance_set::model::{go_form, keys, lacks_any};
use crate::instance_set::planner::blueprint::Blueprint;
use crate::instance_set::planner::revisions::{AGENT_INSTALLER, predates_tini};

/// The containers that KubeBlocks adds.
const MANAGED: [&str; 5] =
    [AGENT, "kbagent-worker", AGENT_INSTALLER, "config-manager", "install-config-manager-tool"];

#[derive(Debug, PartialEq)]
pub enum Need {
    Recreate,
    /// It would take recreating, which the policy forbids.
    Refused,
    /// This patch of the `resize` subresource. Any other change follows later.
    Resize(Value),
    /// This strategic merge patch.
    Edit {
        patch: Value,
        disturbs: bool,
    },
}

/// A container of the template, and its namesake in the pod.
struct Pair<'a> {
    list: &'static str,
    wanted: &'a Container,
    live: &'a Container,
}

/// The configs of which the pod has another hash, or none.
pub fn stale_configs<'a>(pod: &Pod, configs: &'a [Config]) -> impl Iterator<Item = &'a Config> + use<'a> {
    let hashes = pod.config_hashes();
    configs.iter().filter(move |config| hashes.get(&config.name) != Some(&config.config_hash))
}

impl Need {
    pub fn of(pod: &Pod, name: &Name, blueprint: &Blueprint, origin: &Origin<'_>) -> Option<Self> {
        let (care, settings, wanted) = (origin.care, origin.parent.settings, &blueprint.spec);
        let recreate =
            |policy| Some(if policy == Policy::StrictInPlace { Self::Refused } else { Self::Recreate });
        if stale_configs(pod, &care.configs).any(|config| config.restart) {
            return recreate(care.pod_update_policy);
        }
        let (pairs, tools) = (pairs(wanted, &pod.spec), Image::of(&settings.tools_image));
        let is_managed = |pair: &&Pair<'_>| {
            MANAGED.contains(&&*pair.wanted.name)
                && [pair.wanted, pair.live].iter().all(|side| Image::of(&side.image).is_release_of(tools))
        };
        let mut images = Vec::from_iter(
            pairs
                .iter()
                .filter(|pair| !Image::of(&pair.wanted.image).is_same_as(Image::of(&pair.live.image))),
        );
        let are_all_managed = images.iter().all(is_managed);
        // A newer installer would not find what the old command copies.
        images.retain(|pair| {
            !(are_all_managed && pair.wanted.name == AGENT_INSTALLER && predates_tini(&pod.spec, wanted))
        });
        let lacks_container = pairs.len() < wanted.containers.len() + wanted.init_containers.len();
        let policy = if images.is_empty() && !lacks_container {
            care.pod_update_policy
        } else {
            care.pod_upgrade_policy
        };

        let resize = resize(&pairs).filter(|_| settings.resizing != Resizing::Ignore);
        let deadline = wanted
            .active_deadline_seconds
            .filter(|&seconds| Some(seconds) != pod.spec.active_deadline_seconds);
        // The server only lets a deadline be shortened.
        let is_extended =
            deadline.zip(pod.spec.active_deadline_seconds).is_some_and(|(wanted, live)| wanted > live);
        if !blueprint.revision.admits(pod.label(keys::REVISION))
            || is_extended
            || (resize.is_some() && settings.resizing == Resizing::Recreate)
        {
            return recreate(policy);
        }
        let (mut labels, annotations) =
            (origin.pod_labels(name, blueprint), origin.pod_annotations(blueprint));
        // These have other writers.
        labels.retain(|key, _| key != keys::REVISION && key != keys::ROLE);
        let disturbs = !are_all_managed || deadline.is_some();
        let is_spared = !images.is_empty() && !disturbs && resize.is_none();
        let differs = lacks_any(&pod.meta.labels, &labels) || lacks_any(&pod.annotations, &annotations);
        match resize {
            None if !differs && images.is_empty() && deadline.is_none() => None,
            _ if policy == Policy::ReCreate && !is_spared => Some(Self::Recreate),
            Some(containers) => Some(Self::Resize(
                json!({"metadata": {"uid": pod.meta.uid}, "spec": {"containers": containers}}),
            )),
            None => {
                let metadata = json!({"uid": pod.meta.uid, "labels": labels, "annotations": annotations});
                let mut patch = json!({"metadata": metadata, "spec": spec_edit(pod, wanted, &images)});
                deadline
                    .into_iter()
                    .for_each(|seconds| patch["spec"]["activeDeadlineSeconds"] = seconds.into());
                Some(Self::Edit { patch, disturbs })
            }
        }
    }
}

/// In the order of the pod.
fn pairs<'a>(wanted: &'a PodSpec, live: &'a PodSpec) -> Vec<Pair<'a>> {
    let lists = [
        ("containers", &wanted.containers, &live.containers),
        ("initContainers", &wanted.init_containers, &live.init_containers),
    ];
    let pair = |(list, wanted, live): (_, &'a Vec<Container>, &'a Vec<Container>)| {
        live.iter().filter_map(move |live| {
            Some(Pair { list, wanted: wanted.iter().find(|wanted| wanted.name == live.name)?, live })
        })
    };
    lists.into_iter().flat_map(pair).collect()
}

/// The containers whose CPU or memory differs, with what they should have. A request defaults to its limit.
fn resize(pairs: &[Pair<'_>]) -> Option<Vec<Value>> {
    let amounts = |of: &Resources| [of.limits.cpu, of.limits.memory, of.requests.cpu, of.requests.memory];
    let change = |pair: &Pair<'_>| {
        let Resources { limits, requests } = pair.wanted.resources;
        let requests =
            Amounts { cpu: requests.cpu.or(limits.cpu), memory: requests.memory.or(limits.memory) };
        let wanted = Resources { limits, requests };
        let differs = |(wanted, live): (Option<Quantity>, Option<Quantity>)| {
            wanted.is_some_and(|wanted| wanted.millis() != live.unwrap_or_default().millis())
        };
        let mut both = amounts(&wanted).into_iter().zip(amounts(&pair.live.resources));
        both.any(differs).then(|| json!({"name": pair.live.name, "resources": wanted}))
    };
    Some(Vec::from_iter(pairs.iter().filter(|pair| pair.list == "containers").filter_map(change)))
        .filter(|changes| !changes.is_empty())
}

fn spec_edit(pod: &Pod, wanted: &PodSpec, images: &[&Pair<'_>]) -> Value {
    let mut spec = json!({});
    for Pair { list, wanted, .. } in images {
        list_at(&mut spec[list]).push(json!({"name": wanted.name, "image": wanted.image}));
    }
    let mut added = wanted.tolerations.clone();
    added.iter_mut().for_each(|toleration| go_form::rewrite("tolerations", toleration));
    added.retain(|toleration| !pod.spec.tolerations.contains(toleration));
    // The server refuses a list that lacks one of the pod's, so a stale one does no harm.
    if !added.is_empty() {
        spec["tolerations"] = [pod.spec.tolerations.clone(), added].concat().into();
    }
    spec
}

#[cfg(test)]
mod tests {
    use kcm_common::json::set;
    use kcm_informer::Meta;

    use super::*;
    use crate::instance_set::Settings;
    use crate::instance_set::children::Kind;
    use crate::instance_set::model::pod::tests::pod;
    use crate::instance_set::model::read;
    use crate::instance_set::parent::Parent;
    use crate::instance_set::planner::revisions::{Maker, hash};

    /// Values by JSON pointer.
    type Edits<'a> = &'a [(&'a str, Value)];

    fn edit(object: &mut Value, edits: Edits<'_>) {
        for (pointer, value) in edits {
            let (place, key) = pointer.rsplit_once('/').unwrap();
            match object.pointer_mut(place).unwrap() {
                Value::Array(list) => list.push(value.clone()),
                fields => set(fields, &[key], value.clone()),
            }
        }
    }

    /// What a pod of the base spec needs once both are edited.
    fn need(resizing: Resizing, to_spec: Edits<'_>, to_pod: Edits<'_>) -> &'static str {
        let main = json!({"name": "db", "image": "pg:15", "resources": {"limits": {"cpu": "1"}}});
        let pod_spec =
            json!({"containers": [main, {"name": AGENT, "image": "kb/tools:1"}], "activeDeadlineSeconds": 9});
        let mut spec = json!({"template": {"metadata": {}, "spec": pod_spec}, "configs": [{"name": "pg", "configHash": "a"}]});
        let tools_image = "kb/tools:9".to_owned();
        let settings = Settings {
            namespaces: vec![],
            resizing,
            max_plain_revisions: 0,
            cluster_domain: String::new(),
            tools_image,
        };
        let (meta, name) = (Meta::default(), Name::from("db-0"));
        let parent = Parent { kind: Kind::Set, meta: &meta, settings: &settings };
        let with_plan = |spec: &Value, work: &mut dyn FnMut(&Blueprint, &Origin<'_>)| {
            let (mut blueprint, care) =
                (Blueprint::new(spec, &Default::default()).unwrap(), read(spec, "").unwrap());
            blueprint.revision.wanted = hash(&blueprint.json, &blueprint.spec, Maker::Instance);
            let (claims_fate, nodes) = Default::default();
            work(
                &blueprint,
                &Origin {
                    parent: &parent,
                    set_name: "db",
                    care: &care,
                    claims_fate,
                    proposed_account: None,
                    nodes,
                },
            );
        };
        let (mut live, mut outcome) = (Value::Null, None);
        with_plan(&spec, &mut |blueprint, origin| live = origin.pod(&name, blueprint));
        live["spec"]["containers"][0]["resources"]["requests"] = json!({"cpu": "1000m", "memory": "1Gi"});
        edit(&mut live, to_pod);
        edit(&mut spec, to_spec);
        with_plan(&spec, &mut |blueprint, origin| outcome = Need::of(&pod(&live), &name, blueprint, origin));
        match outcome {
            None => "nothing",
            Some(Need::Recreate) => "recreate",
            Some(Need::Refused) => "refused",
            Some(Need::Resize(_)) => "resize",
            Some(Need::Edit { disturbs, .. }) => ["quiet edit", "edit"][usize::from(disturbs)],
        }
    }

    #[test]
    fn the_first_row_that_matches_decides_under_the_policy_for_it() {
        let [update, upgrade] =
            ["/podUpdatePolicy", "/podUpgradePolicy"].map(|field| move |policy: &str| (field, json!(policy)));
        let image = || ("/template/spec/containers/0/image", json!("pg:16"));
        let agent = |image: &str| ("/template/spec/containers/1/image", json!(image));
        let label = || ("/template/metadata/labels", json!({"a": "b"}));
        let env = || ("/template/spec/containers/0/env", json!([{"name": "A"}]));
        let hash = || ("/configs/0/configHash", json!("b"));
        for (edits, expected) in [
            (vec![update("ReCreate"), upgrade("ReCreate")], "nothing"),
            (vec![("/template/spec/tolerations", json!([{"operator": "Exists"}]))], "nothing"),
            (vec![("/template/spec/containers/0/image", json!("mirror.example/pg:15"))], "nothing"),
            (vec![label()], "quiet edit"),
            (vec![label(), update("ReCreate")], "recreate"),
            (vec![hash()], "quiet edit"),
            (vec![hash(), ("/configs/0/restart", json!(true))], "recreate"),
            (vec![hash(), ("/configs/0/restart", json!(true)), image(), update("StrictInPlace")], "refused"),
            (vec![image(), update("ReCreate")], "edit"),
            (vec![image(), upgrade("ReCreate")], "recreate"),
            (vec![agent("kb/tools:2"), upgrade("ReCreate")], "quiet edit"),
            (vec![agent("other/tools:2"), upgrade("ReCreate")], "recreate"),
            (vec![env()], "recreate"),
            (vec![env(), update("StrictInPlace")], "refused"),
            (
                vec![("/template/spec/containers/-", json!({"name": "new"})), upgrade("StrictInPlace")],
                "refused",
            ),
            (vec![("/template/spec/activeDeadlineSeconds", json!(8))], "edit"),
            (vec![("/template/spec/activeDeadlineSeconds", json!(10))], "recreate"),
        ] {
            assert_eq!(need(Resizing::Recreate, &edits, &[]), expected, "{edits:?}");
        }
    }

    #[test]
    fn cpu_follows_the_setting_and_injected_containers_count_for_nothing() {
        let cpu = [("/template/spec/containers/0/resources/limits/cpu", json!(2))];
        let outcomes = [Resizing::Recreate, Resizing::InPlace, Resizing::Ignore]
            .map(|resizing| need(resizing, &cpu, &[]));
        assert_eq!(outcomes, ["recreate", "resize", "nothing"]);
        let injected = [("/spec/containers/-", json!({"name": "mesh", "image": "mesh:1"}))];
        assert_eq!(
            need(Resizing::Recreate, &[("/podUpgradePolicy", json!("ReCreate"))], &injected),
            "nothing"
        );
    }
}
