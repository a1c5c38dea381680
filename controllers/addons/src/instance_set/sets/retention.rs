//! Takes a set's retention policy to whatever would otherwise delete a claim.

use kcm_common::outcomes::all;
use kcm_informer::{Cached, Typed};
use kcm_runtime::{Result, Writer};
use serde_json::json;

use super::placement::Found;
use crate::instance_set::model::spec::{Fate, Retention};
use crate::instance_set::model::views::{Instance, spec_of};
use crate::instance_set::parent::Parent;
use crate::instance_set::pods::Keeper;
use crate::instance_set::pods::claims::Claims;

/// Frees the claims that the set retains, and tells the Instances that would not. Returns whether that took a write.
///
/// The garbage collector waits for nobody, so this is done even for a set that is paused or invalid, and for what it has
/// left from its other mode.
pub fn spare(
    parent: &Parent<'_>,
    policy: Retention,
    keeper: &Keeper,
    instances: &[Found<'_>],
    writer: &mut Writer<'_>,
) -> Result<bool> {
    let is_harsher = |own: Retention| {
        [(own.when_scaled, policy.when_scaled), (own.when_deleted, policy.when_deleted)]
            .contains(&(Fate::Delete, Fate::Retain))
    };
    let untold = Vec::from_iter(instances.iter().filter(|found| is_harsher(policy_of(found))));
    let told = all(untold.iter().map(|found| tell(parent, policy, found, writer)));
    let has_freed = policy.when_deleted == Fate::Retain && Claims::new(keeper, parent).disown(writer)?;
    told.map(|()| has_freed || !untold.is_empty())
}

pub fn policy_of(found: &Found<'_>) -> Retention {
    Retention::in_any(&spec_of(&found.instance).unwrap_or_default())
}

pub fn tell(
    parent: &Parent<'_>,
    policy: Retention,
    found: &Found<'_>,
    writer: &mut Writer<'_>,
) -> Result<()> {
    let changes = json!({"spec": {Retention::FIELD: policy}});
    found
        .spot
        .write(writer, |writer| parent.patch(&Instance::RESOURCE, found.instance.meta(), changes, writer))
}
