//! ControllerRevisions, the history of StatefulSets and DaemonSets.

use k8s_openapi::api::apps::v1;
use kcm_client::Resource;
use kcm_informer::{Document, View};
use serde::Deserialize;

/// A cached ControllerRevision.
pub type ControllerRevision = Document<ControllerRevisionView>;

/// The parsed part of a [`ControllerRevision`].
#[derive(Deserialize)]
pub struct ControllerRevisionView {
    /// Its place in the history. The highest is the newest.
    #[serde(default)]
    pub revision: i64,
}

impl View for ControllerRevisionView {
    const RESOURCE: Resource = Resource::of::<v1::ControllerRevision>();
}
