//! Binds claims to volumes, asks for new volumes, and releases those whose claim is gone.
//!
//! A binding is made in this order: the volume names the claim, the claim names the volume, the volume is Bound, the claim is
//! Bound. Each write carries a version, so no volume is given twice, and each step can be taken up after a restart.

mod claims;
mod matching;
mod metrics;
mod provisioning;
mod volumes;

use std::time::Duration;

pub use claims::controller;
use kcm_informer::{Document, Labels, View};
use kcm_runtime::{Result, Writer};
use serde_json::Value;
pub use volumes::controller as volumes_controller;

use crate::migration;

/// The name of this controller's service account.
pub const COMPONENT: &str = "persistent-volume-binder";

const SOURCE: &str = "persistentvolume-controller";
const BOUND_BY_US: &str = "pv.kubernetes.io/bound-by-controller";
const MIGRATED_TO: &str = "pv.kubernetes.io/migrated-to";

/// The flags of this controller.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How often a claim that waits says why.
    pub period: Duration,
    /// Whether provisioners are asked for volumes.
    pub provisions: bool,
}

/// The value that [`MIGRATED_TO`] should have instead, for an object of this provisioner.
fn migration_change(annotations: &Labels, provisioner: Option<&str>) -> Option<Option<&'static str>> {
    Some(migration::driver_for(provisioner?)).filter(|driver| annotations.get(MIGRATED_TO) != *driver)
}

/// Changes some annotations, and sets some fields of the spec.
fn edit<V: View>(
    object: &Document<V>,
    annotations: &[(&str, Option<&str>)],
    spec: &Value,
    writer: &mut Writer<'_>,
) -> Result<()> {
    let metadata = kcm_common::metadata::annotations(object, annotations)?;
    Ok(writer.update_sections(object, None, &[(&["metadata"], &metadata), (&["spec"], spec)]).map(drop)?)
}
