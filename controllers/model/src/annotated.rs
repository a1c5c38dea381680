//! An object's annotations, for the views that read them.

use kcm_informer::Labels;
use serde::Deserialize;

/// kubectl's copy of the whole object, which no controller reads.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The part of `metadata` that [`kcm_informer::Meta`] drops.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "AllAnnotations")]
pub struct Annotated {
    /// All but kubectl's last applied configuration.
    pub annotations: Labels,
}

#[derive(Deserialize)]
struct AllAnnotations {
    #[serde(default, deserialize_with = "crate::or_default")]
    annotations: std::collections::BTreeMap<String, String>,
}

impl From<AllAnnotations> for Annotated {
    fn from(AllAnnotations { annotations }: AllAnnotations) -> Self {
        Self { annotations: annotations.into_iter().filter(|(key, _)| key != LAST_APPLIED).collect() }
    }
}
