//! The revision of a pod template: a hash of all that cannot be changed in a running pod.
//!
//! It is meant to equal the original's. Where the stored one differs although the spec has not changed, that one is
//! used in its place for as long as ours stays the same, so that a takeover restarts nothing.

use std::collections::BTreeMap;

use kcm_client::go_json;
use kcm_common::hashes::name_suffix;
use kcm_common::json::set;
use kcm_informer::Labels;
use serde_json::{Value, json};

use super::roster::Roster;
use crate::instance_set::model::pod::{AGENT, PodSpec};
use crate::instance_set::model::{Flaw, Texts, go_form, keys};

pub const AGENT_INSTALLER: &str = "init-kbagent";
const INSTALL: [&str; 4] = ["cp", "-r", "/bin/kbagent", "/kubeblocks/"];
const INSTALL_WITH_TINI: [&str; 5] = ["cp", "-r", "/bin/kbagent", "/bin/tini-static", "/kubeblocks/"];

/// The revisions that the pods of one template may have.
#[derive(Default)]
pub struct Revision {
    pub wanted: String,
    /// That with the proposed service account, if it differs. New pods get it.
    pub proposed: Option<String>,
    /// What the status lists as deferred, which lags behind `proposed` until the spec changes.
    pub deferred: Option<String>,
}

impl Revision {
    pub fn of_new_pods(&self) -> &str {
        self.proposed.as_ref().unwrap_or(&self.wanted)
    }

    pub fn admits(&self, label: &str) -> bool {
        [Some(&self.wanted), self.proposed.as_ref(), self.deferred.as_ref()]
            .into_iter()
            .flatten()
            .any(|own| own == label)
    }
}

/// What a status says by name, if it was written for the present spec.
#[derive(Default)]
pub struct Stored {
    pub wanted: Texts,
    pub deferred: Texts,
}

/// Whose pods they are.
#[derive(Clone, Copy)]
pub enum Maker<'a> {
    Set { proposed_account: Option<&'a str> },
    Instance,
}

/// From our hash and the name of a template to the revision that stands in for it. This is the annotation's format.
#[derive(Clone, Default, PartialEq)]
struct Aliases(BTreeMap<String, Texts>);

impl Aliases {
    fn resolve(&self, ours: &str, template: &str) -> String {
        let aliases = self.0.get(ours);
        aliases
            .and_then(|all| all.get(template).or(all.values().next()))
            .map_or(ours, String::as_str)
            .to_owned()
    }

    fn learn(&mut self, ours: &str, template: &str, stored: Option<&String>) {
        if let Some(stored) =
            stored.filter(|stored| !stored.is_empty() && **stored != self.resolve(ours, template))
        {
            self.0.entry(ours.to_owned()).or_default().insert(template.to_owned(), stored.clone());
        }
    }
}

/// Gives each blueprint its revisions. Returns the new value of the parent's annotation if that has to change, which
/// must be stored before any pod is touched.
pub fn assign(
    roster: &mut Roster,
    maker: Maker<'_>,
    annotations: &Labels,
    stored: &Stored,
) -> Result<Option<Value>, Flaw> {
    let known = annotations.get(keys::ALIASES).map_or(Ok(BTreeMap::new()), serde_json::from_str);
    let known = Aliases(known.map_err(|_| Flaw(format!("the annotation {} is invalid", keys::ALIASES)))?);
    let members: Texts =
        roster.seats().map(|(name, blueprint)| (blueprint.name.clone(), name.to_string())).collect();
    let (mut aliases, mut in_use) = (known.clone(), Vec::new());
    for blueprint in &mut roster.blueprints {
        let (template, mut json) = (&blueprint.name, blueprint.json.clone());
        let [stored, deferred] =
            [&stored.wanted, &stored.deferred].map(|all| all.get(members.get(template)?));
        let mut ours = vec![hash(&json, &blueprint.spec, maker)];
        if let Maker::Set { proposed_account: Some(account) } = maker {
            set(&mut json, &["spec", "serviceAccountName"], account);
            ours.push(hash(&json, &blueprint.spec, maker));
            ours.dedup();
        }
        // The proposal can change under one generation, so only the plain revision shows that the hashes disagree.
        if stored.is_some_and(|stored| *stored != aliases.resolve(&ours[0], template)) {
            ours.iter()
                .zip([stored, deferred])
                .for_each(|(ours, stored)| aliases.learn(ours, template, stored));
        }
        let proposed = ours.get(1).map(|ours| aliases.resolve(ours, template));
        let deferred = deferred.cloned().or(proposed.clone());
        blueprint.revision = Revision { wanted: aliases.resolve(&ours[0], template), proposed, deferred };
        in_use.extend(ours);
    }
    aliases.0.retain(|ours, _| in_use.contains(ours));
    Ok((aliases != known).then(|| json!((!aliases.0.is_empty()).then(|| json!(aliases.0).to_string()))))
}

/// `spec` is that of `template`.
pub fn hash(template: &Value, spec: &PodSpec, maker: Maker<'_>) -> String {
    let mut template = template.clone();
    let mut remove = |place: &str, is_removed: &dyn Fn(&str) -> bool| {
        let fields = template.pointer_mut(place).and_then(Value::as_object_mut);
        fields.into_iter().for_each(|fields| fields.retain(|key, _| !is_removed(key)));
    };
    remove("/metadata", &|key| key == "labels");
    remove("/metadata/annotations", &|key| key != keys::RESTART);
    remove("/spec", &|key| matches!(key, "activeDeadlineSeconds" | "tolerations"));
    for position in 0..spec.init_containers.len() {
        remove(&format!("/spec/initContainers/{position}"), &|key| key == "image");
    }
    for container in (0..spec.containers.len()).map(|position| format!("/spec/containers/{position}")) {
        remove(&container, &|key| key == "image");
        for list in ["limits", "requests"] {
            remove(&format!("{container}/resources/{list}"), &|key| matches!(key, "cpu" | "memory"));
        }
    }
    if let (Maker::Set { .. }, Some(position)) = (maker, installer_of_tini(spec)) {
        let command = template.pointer_mut(&format!("/spec/initContainers/{position}/command"));
        command.into_iter().for_each(|command| *command = json!(INSTALL));
    }
    go_form::rewrite("template", &mut template);
    set(&mut template, &["$patch"], "replace");
    name_suffix(go_json(&json!({"spec": {"template": template}})).as_bytes(), 0)
}

/// KubeBlocks added a file to what this init container copies, and restarts no pod for that.
fn installer_of_tini(spec: &PodSpec) -> Option<usize> {
    spec.containers
        .iter()
        .find(|container| container.name == AGENT && container.command == ["/kubeblocks/kbagent"])?;
    spec.init_containers
        .iter()
        .position(|init| init.name == AGENT_INSTALLER && init.command == INSTALL_WITH_TINI)
}

/// Whether `live` is from before that addition, and `wanted` from after it.
pub fn predates_tini(live: &PodSpec, wanted: &PodSpec) -> bool {
    installer_of_tini(wanted).is_some()
        && live.init_containers.iter().any(|init| init.name == AGENT_INSTALLER && init.command == INSTALL)
}

#[cfg(test)]
mod tests {
    use super::super::blueprint::Blueprint;
    use super::*;

    const SET: Maker<'static> = Maker::Set { proposed_account: None };

    fn blueprint(changes: &[(&str, Value)]) -> Blueprint {
        let mut spec = json!({"template": {"spec": {"containers": [{"name": "db", "image": "pg:15"}]}}});
        for (path, value) in changes {
            let (place, keys) = match path.strip_prefix("db ") {
                Some(keys) => (&mut spec["template"]["spec"]["containers"][0], keys),
                None => (&mut spec["template"], *path),
            };
            set(place, &Vec::from_iter(keys.split(' ')), value.clone());
        }
        Blueprint::new(&spec, &Default::default()).unwrap()
    }

    #[test]
    fn revisions_are_the_originals_and_ignore_what_changes_in_place() {
        let in_place = [
            ("metadata", json!({"labels": {"a": "b"}, "annotations": {"c": "d"}})),
            ("spec tolerations", json!([{"operator": "Exists"}])),
            ("spec activeDeadlineSeconds", json!(5)),
            ("db resources", json!({"limits": {"cpu": 1}, "requests": {"memory": "1Gi"}})),
        ];
        for (changes, maker, expected) in [
            (&[][..], SET, "bbdc444f4"),
            (&in_place, SET, "bbdc444f4"),
            (&[("metadata annotations kubeblocks.io/restart", json!("1"))], SET, "5d5c5d67c8"),
            (&[("db args", json!(["a&&b"]))], SET, "848fc9f86"),
            (
                &[("spec hostname", json!("db-0")), ("spec subdomain", json!("db-headless"))],
                Maker::Instance,
                "56c85d7766",
            ),
        ] {
            let Blueprint { json, spec, .. } = blueprint(changes);
            assert_eq!(hash(&json, &spec, maker), expected, "{json}");
        }
    }

    #[test]
    fn only_a_set_overlooks_the_added_file() {
        let agent = [("db name", json!(AGENT)), ("db command", json!(["/kubeblocks/kbagent"]))];
        let [old, new] = [json!(INSTALL), json!(INSTALL_WITH_TINI)].map(|command| {
            blueprint(
                &[
                    &agent[..],
                    &[("spec initContainers", json!([{"name": AGENT_INSTALLER, "command": command}]))],
                ]
                .concat(),
            )
        });
        let is_same = |maker| hash(&old.json, &old.spec, maker) == hash(&new.json, &new.spec, maker);
        assert_eq!(
            (is_same(SET), is_same(Maker::Instance), predates_tini(&old.spec, &new.spec)),
            (true, false, true)
        );
    }

    #[test]
    fn a_stored_revision_stands_in_until_ours_changes() {
        let (alias, edit) = (r#"{"bbdc444f4":{"":"old1"}}"#, [("db args", json!(["a&&b"]))]);
        for (changes, annotation, stored, expected) in [
            (&[][..], None, Some("bbdc444f4"), ("bbdc444f4", None)),
            (&[], None, Some("old1"), ("old1", Some(json!(alias)))),
            (&[], Some(alias), None, ("old1", None)),
            (&edit, Some(alias), None, ("848fc9f86", Some(Value::Null))),
        ] {
            let mut roster = Roster::of_one("db-0".into(), blueprint(changes));
            let annotations = annotation.map(|text| (keys::ALIASES, text)).into_iter().collect();
            let wanted =
                stored.map(|revision| ("db-0".to_owned(), revision.to_owned())).into_iter().collect();
            let change =
                assign(&mut roster, SET, &annotations, &Stored { wanted, ..Stored::default() }).unwrap();
            assert_eq!((roster.blueprints[0].revision.wanted.as_str(), change), expected);
        }
    }
}
