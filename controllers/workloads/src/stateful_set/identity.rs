//! The names and labels that follow from an ordinal.

use std::collections::BTreeMap;

use kcm_common::revisions::REVISION_LABEL;
use kcm_informer::{Meta, ObjectKey};
use kcm_model::Pod;

pub(super) const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

/// A set's pods by ordinal.
pub(super) type Roster<'a> = BTreeMap<u32, &'a Pod>;

pub(super) fn pod_name(set: &Meta, ordinal: u32) -> String {
    format!("{}-{ordinal}", set.key.name)
}

/// `None` unless the pod has the very name that its ordinal gives, so no two pods can have one ordinal.
pub(super) fn ordinal_of(set: &Meta, pod: &Meta) -> Option<u32> {
    pod.key.name.rsplit_once('-')?.1.parse().ok().filter(|&ordinal| pod.key.name == pod_name(set, ordinal))
}

pub(super) fn claim_key(set: &Meta, template: &str, ordinal: u32) -> ObjectKey {
    ObjectKey::new(&set.key.namespace, &format!("{template}-{}", pod_name(set, ordinal)))
}

pub(super) fn labels(set: &Meta, ordinal: u32) -> BTreeMap<&'static str, String> {
    [(POD_NAME_LABEL, pod_name(set, ordinal)), (POD_INDEX_LABEL, ordinal.to_string())].into()
}

pub(super) fn revision_of(pod: &Pod) -> &str {
    pod.meta.labels.get(REVISION_LABEL).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_plain_spelling_of_an_ordinal_counts() {
        let named = |name| Meta { key: ObjectKey::new("ns", name), ..Meta::default() };
        let names = ["a-1-0", "a-1-12", "a-1-01", "a-1", "a-1-x", "b-1-0", "a-1-99999999999"];
        assert_eq!(
            names.map(|name| ordinal_of(&named("a-1"), &named(name))),
            [Some(0), Some(12), None, None, None, None, None]
        );
    }
}
