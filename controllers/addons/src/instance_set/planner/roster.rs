//! The names that a set wants, each with its template.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::blueprint::Blueprint;
use super::ordinals::{self, Assignment, Demand, Pool};
use crate::instance_set::model::Flaw;
use crate::instance_set::model::name::Name;
use crate::instance_set::model::spec::{NamedTemplate, Ordinals, SetSpec};

/// A status with more entries would not fit in etcd.
const MAX_REPLICAS: u32 = 5000;
/// Each holds a copy of the pod template.
pub const MAX_TEMPLATES: usize = 1000;

/// The template that each existing member is labelled with.
pub type Labelled = BTreeMap<Name, String>;

pub struct Roster {
    /// In order of name.
    pub blueprints: Vec<Blueprint>,
    /// Positions in `blueprints`.
    seats: BTreeMap<Name, usize>,
    /// For the status. Empty unless ordinals are flat.
    pub assigned: BTreeMap<String, Ordinals>,
    /// The pool of each blueprint, if ordinals are flat.
    pools: Vec<Pool>,
}

impl Roster {
    /// That of an Instance.
    pub fn of_one(name: Name, blueprint: Blueprint) -> Self {
        Self {
            blueprints: vec![blueprint],
            seats: [(name, 0)].into(),
            assigned: BTreeMap::new(),
            pools: Vec::new(),
        }
    }

    /// That of the set `set`, whose spec is `json` and whose status has `assigned`.
    pub fn plan(
        set: &str,
        json: &Value,
        spec: &SetSpec,
        assigned: &BTreeMap<String, Ordinals>,
        existing: &Labelled,
    ) -> Result<Self, Flaw> {
        let templates = templates_of(spec)?;
        let demands = Vec::from_iter(templates.iter().map(|template| Demand {
            template: &template.name,
            replicas: template.replicas.unwrap_or(1) as usize,
            ordinals: &template.ordinals,
        }));
        let blueprints =
            templates.iter().map(|template| Blueprint::new(json, template)).collect::<Result<_, _>>()?;
        let mut roster =
            Self { blueprints, seats: BTreeMap::new(), assigned: BTreeMap::new(), pools: Vec::new() };
        if spec.flat_instance_ordinal {
            roster.seat_flat(
                set,
                &demands,
                &spec.offline_instances,
                held(set, assigned, existing),
                existing,
            )?;
            return Ok(roster);
        }
        let offline: BTreeSet<_> = spec.offline_instances.iter().collect();
        for (position, demand) in demands.iter().enumerate() {
            let name = |ordinal| Name::new(set, demand.template, ordinal);
            for ordinal in ordinals::lowest(demand, |ordinal| offline.contains(&name(ordinal)))? {
                if roster.seats.insert(name(ordinal), position).is_some() {
                    return Err(Flaw(format!("two pods would be named {}", name(ordinal))));
                }
            }
        }
        Ok(roster)
    }

    fn seat_flat(
        &mut self,
        set: &str,
        demands: &[Demand<'_>],
        offline: &[Name],
        held: Assignment,
        existing: &Labelled,
    ) -> Result<(), Flaw> {
        let offline = offline.iter().map(Name::ordinal).collect::<Option<_>>();
        let offline = offline
            .ok_or_else(|| Flaw("one of spec.offlineInstances does not end in an ordinal".to_owned()))?;
        let mut assignment = ordinals::flat(demands, &held, &offline)?;
        for (position, demand) in demands.iter().enumerate() {
            let names = assignment[demand.template].iter().map(|&ordinal| Name::new(set, "", ordinal));
            self.seats.extend(names.map(|name| (name, position)));
            self.pools.push(Pool::of([demand.ordinals]));
        }
        // So that no other template takes over a pod that is on its way out.
        for (template, mut leaving) in held {
            let is_leaving = |name: Name| existing.contains_key(&name) && !self.seats.contains_key(&name);
            leaving.retain(|&ordinal| is_leaving(Name::new(set, "", ordinal)));
            let ordinals = assignment.entry(template).or_default();
            if ordinals.is_empty() {
                *ordinals = leaving;
            }
        }
        for (template, ordinals) in assignment.into_iter().filter(|(_, ordinals)| !ordinals.is_empty()) {
            let discrete = ordinals.into_iter().map(i32::try_from).collect::<Result<_, _>>();
            let discrete =
                discrete.map_err(|_| Flaw(format!("the pools leave template {template:?} no ordinals")))?;
            self.assigned.insert(template, Ordinals { discrete, ranges: Vec::new() });
        }
        Ok(())
    }

    /// In order of name.
    pub fn seats(&self) -> impl Iterator<Item = (&Name, &Blueprint)> {
        self.seats.iter().map(|(name, &position)| (name, &self.blueprints[position]))
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.seats.keys()
    }

    pub fn get(&self, name: &Name) -> Option<&Blueprint> {
        self.seats.get(name).map(|&position| &self.blueprints[position])
    }

    /// The template that a name without a seat would have.
    pub fn guess_template(&self, set: &str, name: &Name) -> Option<&str> {
        let (stem, ordinal) = name.parts()?;
        let position = match stem.strip_prefix(set)? {
            "" if !self.pools.is_empty() => self.pools.iter().position(|pool| pool.contains(ordinal))?,
            "" => 0,
            rest => self
                .blueprints
                .iter()
                .position(|blueprint| rest.strip_prefix('-') == Some(&blueprint.name))?,
        };
        Some(&self.blueprints[position].name)
    }
}

/// In order of name, the default one first.
fn templates_of(spec: &SetSpec) -> Result<Vec<NamedTemplate>, Flaw> {
    if spec.replicas() > MAX_REPLICAS || spec.instances.len() > MAX_TEMPLATES {
        return Err(Flaw(format!(
            "a set can have at most {MAX_REPLICAS} replicas and {MAX_TEMPLATES} templates"
        )));
    }
    let left = spec
        .instances
        .iter()
        .try_fold(spec.replicas(), |left, named| left.checked_sub(named.replicas.unwrap_or(1)));
    let left = left.ok_or_else(|| Flaw("the templates have more replicas than spec.replicas".to_owned()))?;
    let mut templates = spec.instances.clone();
    templates.push(NamedTemplate {
        replicas: Some(left),
        ordinals: spec.ordinals.clone(),
        ..NamedTemplate::default()
    });
    templates.sort_by(|a, b| a.name.cmp(&b.name));
    match templates.windows(2).find(|pair| pair[0].name == pair[1].name) {
        Some(pair) => Err(Flaw(format!("two templates are named {:?}", pair[0].name))),
        None => Ok(templates),
    }
}

/// A status that was lost, as in a restore from a backup, must not renumber the members.
fn held(set: &str, assigned: &BTreeMap<String, Ordinals>, existing: &Labelled) -> Assignment {
    let spelt_out = |ordinals| Pool::of([ordinals]).iter().take(MAX_REPLICAS as usize).collect();
    let mut held: Assignment =
        assigned.iter().map(|(template, ordinals)| (template.clone(), spelt_out(ordinals))).collect();
    for (name, template) in existing.iter().filter(|_| assigned.is_empty()) {
        let ordinal = name.parts().filter(|&(stem, _)| stem == set).map(|(_, ordinal)| ordinal);
        held.entry(template.clone()).or_default().extend(ordinal);
    }
    held
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::instance_set::model::read;

    fn plan(mut spec: Value, assigned: Value, existing: &[(&str, &str)]) -> Result<Roster, Flaw> {
        spec["template"] = json!({"spec": {"containers": [{"name": "db"}]}});
        let existing = existing.iter().map(|&(name, template)| (name.into(), template.to_owned())).collect();
        Roster::plan("db", &spec, &read(&spec, "spec")?, &read(&assigned, "").unwrap(), &existing)
    }

    #[test]
    fn names_follow_templates_pools_and_offline_names() {
        let pool = json!({"ranges": [{"start": 10, "end": 11}], "discrete": [3, 20]});
        let big = |replicas| json!({"name": "big", "replicas": replicas});
        for (spec, expected) in [
            (json!({}), Ok("db-0")),
            (
                json!({"replicas": 5, "instances": [big(2)], "offlineInstances": ["db-1", "db-big-0"]}),
                Ok("db-0 db-2 db-3 db-big-1 db-big-2"),
            ),
            (json!({"replicas": 3, "ordinals": pool, "offlineInstances": ["db-10"]}), Ok("db-3 db-11 db-20")),
            (
                json!({"replicas": 4, "ordinals": pool, "offlineInstances": ["db-10"]}),
                Err("too few ordinals"),
            ),
            (json!({"ordinals": {"ranges": [{"start": 2, "end": 1}]}}), Err("too few ordinals")),
            (json!({"instances": [big(2)]}), Err("more replicas")),
            (json!({"instances": [big(0), big(0)]}), Err("two templates")),
            (json!({"replicas": 5001}), Err("at most 5000")),
            (
                json!({"flatInstanceOrdinal": true, "offlineInstances": ["db"]}),
                Err("does not end in an ordinal"),
            ),
            (json!({"volumeClaimTemplates": [{"metadata": {}}]}), Err("no name")),
        ] {
            match (plan(spec.clone(), json!({}), &[]), expected) {
                (Ok(roster), Ok(names)) => {
                    assert_eq!(Vec::from_iter(roster.names().map(|name| &**name)).join(" "), names)
                }
                (Err(flaw), Err(part)) => assert!(flaw.0.contains(part), "{flaw}"),
                _ => panic!("{spec}"),
            }
        }
    }

    #[test]
    fn flat_members_keep_their_ordinals_without_a_status_and_while_they_leave() {
        let spec = json!({"replicas": 2, "flatInstanceOrdinal": true});
        let assigned = |status, existing| json!(plan(spec.clone(), status, existing).unwrap().assigned);
        assert_eq!(assigned(json!({}), &[("db-0", ""), ("db-5", "")]), json!({"": {"discrete": [0, 5]}}));
        assert_eq!(
            assigned(
                json!({"": {"discrete": [0]}, "gone": {"discrete": [1, 2]}}),
                &[("db-0", ""), ("db-1", "gone")]
            ),
            json!({"": {"discrete": [0, 3]}, "gone": {"discrete": [1]}})
        );
    }
}
