//! Gives each ClusterRole that has an aggregation rule the rules of the roles that it selects.

use std::collections::HashSet;
use std::sync::Arc;

use kcm_client::{Accept, Client, DecodeError, Encoded, Patch};
use kcm_informer::{Cached, Factory, Index, Informer, Meta, Typed};
use kcm_model::ClusterRole;
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde::Deserialize;
use serde_json::{Value, json};

/// The name of this controller's service account, and of its field manager.
pub const COMPONENT: &str = "clusterrole-aggregation-controller";

struct Aggregating;

impl Index<ClusterRole> for Aggregating {
    type Value = ();

    fn values(role: &ClusterRole) -> impl Iterator<Item = ()> {
        role.aggregates().map(drop).into_iter()
    }
}

struct Aggregator {
    roles: Informer<ClusterRole>,
}

#[derive(Deserialize)]
struct Rules {
    rules: Option<Vec<Value>>,
}

/// A role, with whether this controller is among its field managers.
struct Managed {
    meta: Meta,
    is_ours: bool,
}

impl Cached for Managed {
    const ACCEPT: Accept = Accept::Json;

    fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        let managers =
            object.json::<Value>()?.pointer("/metadata/managedFields").and_then(Value::as_array).cloned();
        Ok(Self {
            meta: Meta::decode(object)?,
            is_ours: managers.iter().flatten().any(|entry| entry["manager"] == COMPONENT),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// The controller, wired to its informer.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    let roles = factory.informer::<ClusterRole>()?;
    let aggregating = roles.index::<Aggregating>();
    let builder = Builder::with_queue_name(COMPONENT, "ClusterRoleAggregator", client, &roles)
        .only_on(|change| change.object().aggregates().is_some())
        .watches(&roles, move |change| {
            let states = [Some(change.object()), change.previous()];
            let selects = |role: &Arc<ClusterRole>| {
                let mut selectors = role.aggregates().into_iter().flatten();
                selectors.any(|selector| {
                    states.iter().flatten().any(|state| selector.matches(&state.meta().labels))
                })
            };
            aggregating
                .get(&())
                .into_iter()
                .filter(selects)
                .map(|role| role.meta().key.clone())
                .collect::<Vec<_>>()
        });
    Ok(Box::new(builder.build(Aggregator { roles })))
}

impl Reconciler for Aggregator {
    type Object = ClusterRole;
    type State = ();

    fn sync(&self, role: &ClusterRole, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let (Some(selectors), meta) = (role.aggregates(), role.meta()) else { return Ok(Next::Idle) };
        let others = self.roles.list();
        let mut rules = Vec::new();
        for selector in selectors {
            let is_source = |other: &&Arc<ClusterRole>| {
                other.meta().key != meta.key && selector.matches(&other.meta().labels)
            };
            let mut sources: Vec<_> = others.iter().filter(is_source).collect();
            sources.sort_by_key(|source| &source.meta().key);
            for source in sources {
                rules.extend(rules_of(source)?);
            }
        }
        let mut seen = HashSet::new();
        rules.retain(|rule| seen.insert(rule.to_string()));

        // Rules that a user wrote stay until some role is selected: applying none removes only our own.
        let are_ours = || {
            self.roles
                .read_fresh_as::<Managed>(&meta.key)
                .map(|fresh| fresh.is_some_and(|fresh| fresh.is_ours))
        };
        if rules != rules_of(role)? && (!rules.is_empty() || are_ours()?) {
            // The version keeps this from reviving a deleted role, or overwriting one that has stopped aggregating.
            let metadata =
                json!({"name": meta.key.name, "uid": meta.uid, "resourceVersion": meta.version.as_str()});
            let mut applied = json!({"apiVersion": ClusterRole::RESOURCE.api_version, "kind": "ClusterRole", "metadata": metadata});
            if !rules.is_empty() {
                applied["rules"] = rules.into();
            }
            writer.patch(&ClusterRole::RESOURCE, &meta.key, &Patch::Apply(COMPONENT, applied))?;
        }
        Ok(Next::Idle)
    }
}

fn rules_of(role: &ClusterRole) -> Result<Vec<Value>> {
    Ok(role.parse::<Rules>()?.rules.unwrap_or_default())
}
