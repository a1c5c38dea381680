//! The two reconcilers of InstanceSets, and what they read of a set alike.

pub mod delegating;
pub mod direct;
mod instances;
mod placement;
mod retention;
mod service;
mod summary;

use anyhow::Context;
use kcm_informer::{Cached, Change, Informer, ObjectKey, Typed, Whole};
use kcm_model::ConfigMap;
use kcm_runtime::{Result, Writer};
use serde_json::Value;

use super::children::Kind;
use super::model::spec::{Care, SetSpec, read_spec};
use super::model::views::InstanceSet;
use super::model::{Flaw, Texts, items, keys, packed, read, without_nulls};
use super::parent::Parent;
use super::planner::roster::MAX_TEMPLATES;

/// Wakes the set of a child, if that is in the mode of this reconciler or gone.
fn wakes<C: Cached>(
    sets: &Informer<InstanceSet>,
    is_delegating: bool,
) -> impl Fn(&Change<C>) -> Vec<ObjectKey> + use<C> {
    let sets = sets.clone();
    move |change| {
        let mut keys = Kind::Set.parents_in(change);
        keys.retain(|key| sets.get(key).is_none_or(|set| set.is_delegating == is_delegating));
        keys
    }
}

/// An annotation that holds a JSON object of texts.
fn annotated_map(set: &InstanceSet, key: &str) -> Result<Texts, Flaw> {
    let text = set.annotations.get(key).filter(|text| !text.is_empty());
    text.map_or(Ok(Texts::new()), serde_json::from_str)
        .map_err(|_| Flaw(format!("the annotation {key} is not a JSON object of texts")))
}

/// The name of the ConfigMap that holds further templates.
fn template_source(set: &InstanceSet) -> Result<Option<String>, Flaw> {
    Ok(annotated_map(set, keys::TEMPLATE_REF)?.remove(set.meta().key.name.as_str()))
}

/// The spec with all its templates.
fn read_set(
    set: &InstanceSet,
    parent: &Parent<'_>,
    json: &Value,
    writer: &Writer<'_>,
) -> Result<(SetSpec, Care)> {
    let (mut spec, care) = read_spec::<SetSpec>(json)?;
    if let Some(name) = template_source(set)? {
        // Not a flaw, since mending the ConfigMap brings no sync.
        let unusable = |fault: &dyn std::fmt::Display| {
            anyhow::anyhow!("binaryData.instances of the ConfigMap {name} {fault}")
        };
        let source = writer
            .find::<Whole>(&ConfigMap::RESOURCE, &parent.key(&name))
            .context("cannot read the ConfigMap of templates")?;
        let text = source.as_ref().and_then(|source| source.json["binaryData"]["instances"].as_str());
        let templates =
            packed::unpack(text.ok_or_else(|| unusable(&"is missing"))?).map_err(|fault| unusable(&fault))?;
        if items(&templates).len() > MAX_TEMPLATES {
            return Err(unusable(&format_args!("has more than {MAX_TEMPLATES} templates")));
        }
        let templates: Vec<_> = read(&without_nulls(templates), "instances")
            .map_err(|flaw| unusable(&format_args!("has a flaw: {flaw}")))?;
        spec.instances.extend(templates);
    }
    Ok((spec, care))
}
