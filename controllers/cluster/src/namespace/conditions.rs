//! The conditions of a namespace that is being deleted. The texts are upstream's, which tools match on.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kcm_model::{Condition, Conditions};

use super::content::Remains;

/// The message for APIs that cannot be discovered, if there are any.
pub(super) fn undiscovered(apis: &BTreeSet<String>) -> Option<String> {
    let each: Vec<_> = apis.iter().map(|api| format!("{api}: stale GroupVersion discovery: {api}")).collect();
    let (count, each) = (apis.len(), each.join(", "));
    (count > 0).then(|| {
        format!("Discovery failed for some groups, {count} failing: unable to retrieve the complete list of server APIs: {each}")
    })
}

pub(super) fn updated(
    old: &Conditions,
    blind_spot: Option<&str>,
    remains: &Remains,
    now: Timestamp,
) -> Conditions {
    // As upstream, nothing counts as remaining for as long as pods hold up the rest.
    let counts = |heading: &str, counts: &BTreeMap<String, usize>, verb: &str| {
        let each: BTreeSet<_> =
            counts.iter().map(|(name, count)| format!("{name} {verb} {count} resource instances")).collect();
        (!each.is_empty() && !remains.waits_for_pods)
            .then(|| format!("{heading}: {}", Vec::from_iter(each).join(", ")))
    };
    let failures = Vec::from_iter(remains.failures.iter().map(String::as_str));
    let failed =
        format!("Failed to delete all resource types, {} remaining: {}", failures.len(), failures.join(", "));

    let mut conditions = old.clone();
    for (r#type, trouble, (calm_reason, calm_message)) in [
        (
            "NamespaceDeletionDiscoveryFailure",
            blind_spot.map(|message| ("DiscoveryFailed", message.to_owned())),
            ("ResourcesDiscovered", "All resources successfully discovered"),
        ),
        (
            "NamespaceDeletionGroupVersionParsingFailure",
            None,
            ("ParsedGroupVersions", "All legacy kube types successfully parsed"),
        ),
        (
            "NamespaceDeletionContentFailure",
            (!failures.is_empty()).then_some(("ContentDeletionFailed", failed)),
            ("ContentDeleted", "All content successfully deleted, may be waiting on finalization"),
        ),
        (
            "NamespaceContentRemaining",
            counts("Some resources are remaining", &remains.objects, "has")
                .map(|message| ("SomeResourcesRemain", message)),
            ("ContentRemoved", "All content successfully removed"),
        ),
        (
            "NamespaceFinalizersRemaining",
            counts("Some content in the namespace has finalizers remaining", &remains.finalizers, "in")
                .map(|message| ("SomeFinalizersRemain", message)),
            ("ContentHasNoFinalizers", "All content-preserving finalizers finished"),
        ),
    ] {
        conditions.set_in_place(match trouble {
            Some((reason, message)) => Condition::new(r#type, "True", reason, &message, now),
            None => Condition::new(r#type, "False", calm_reason, calm_message, now),
        });
    }
    conditions
}
