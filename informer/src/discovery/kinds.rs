//! What the server offers at one moment, and the caches that follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use kcm_client::{ApiResource, Catalog, Resource};

use crate::MetaCache;

/// Events are too many to cache, and nothing owns or counts them.
const IGNORED: [&str; 2] = ["events", "events.events.k8s.io"];
/// These APIs only compute values. They are also the ones most often down.
const METRICS_GROUPS: [&str; 3] = ["metrics.k8s.io", "custom.metrics.k8s.io", "external.metrics.k8s.io"];

/// A resource whose objects are cached.
pub struct Kind {
    /// What the server says about it.
    pub api: ApiResource,
    /// Its shared store, which keeps labels only if a controller has declared it.
    pub cache: Arc<dyn MetaCache>,
    /// Since when it has been followed.
    pub since: Instant,
}

/// One state of [`Discovery`](crate::Discovery).
#[derive(Default)]
pub struct Kinds {
    /// The resources that are served.
    pub catalog: Arc<Catalog>,
    /// The `group/version` of each API of which the catalog may lack resources.
    pub undiscovered: BTreeSet<String>,
    /// Those among them that are known to store nothing.
    pub(super) barren: BTreeSet<String>,
    pub(super) followed: BTreeMap<Arc<str>, Arc<Kind>>,
}

pub(super) fn can_follow(api: &ApiResource) -> bool {
    api.supports(&["list", "watch", "delete"]) && !IGNORED.contains(&&*api.name)
}

impl Kinds {
    /// The state after this one, as yet without caches. `missing` are APIs that the catalog should have and lacks.
    pub(super) fn succeed(&self, catalog: Arc<Catalog>, missing: BTreeSet<String>) -> Self {
        let stored_nothing = |api_version: &&String| {
            let mut listed = self
                .catalog
                .resources()
                .iter()
                .filter(|api| api.resource.api_version == **api_version)
                .peekable();
            self.barren.contains(*api_version)
                || METRICS_GROUPS.contains(&Resource::group_of(api_version))
                || (listed.peek().is_some() && !listed.any(can_follow))
        };
        Self {
            barren: catalog.stale().iter().filter(stored_nothing).cloned().collect(),
            undiscovered: catalog.stale().iter().cloned().chain(missing).collect(),
            followed: BTreeMap::new(),
            catalog,
        }
    }

    /// The followed kind with this name, such as `deployments.apps`.
    pub fn get(&self, name: &str) -> Option<&Arc<Kind>> {
        self.followed.get(name)
    }

    /// The followed kind that a reference names, at whichever version.
    pub fn of(&self, api_version: &str, kind: &str) -> Option<&Arc<Kind>> {
        self.get(&self.catalog.map_to_preferred(api_version, kind)?.name)
    }

    /// All followed kinds, by name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Kind>> {
        self.followed.values()
    }

    /// Whether the catalog may lack resources of the group in `api_version`.
    pub fn is_in_doubt(&self, api_version: &str) -> bool {
        self.undiscovered
            .iter()
            .any(|doubtful| Resource::group_of(doubtful) == Resource::group_of(api_version))
    }

    /// The APIs and kinds that may hold objects which no cache shows.
    pub fn unread(&self, only_namespaced: bool) -> Vec<&str> {
        let kinds = self
            .iter()
            .filter(|kind| (kind.api.namespaced || !only_namespaced) && !kind.cache.is_following());
        self.blind_spots().chain(kinds.map(|kind| &*kind.api.name)).collect()
    }

    /// The APIs that may store objects of kinds that the catalog lacks.
    pub fn blind_spots(&self) -> impl Iterator<Item = &str> {
        self.undiscovered.difference(&self.barren).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_dead_api_is_unread_unless_it_is_known_to_store_nothing() {
        let (stores, computes, dead) = (Some(&["list", "watch", "delete"][..]), Some(&["list"][..]), None);
        for (group, history, expected) in [
            ("x.io", vec![dead], true),
            ("x.io", vec![stores, dead], true),
            ("x.io", vec![computes, dead, dead], false),
            ("x.io", vec![computes, dead, stores, dead], true),
            ("x.io", vec![dead, stores], false),
            ("metrics.k8s.io", vec![dead], false),
        ] {
            let kinds = history.iter().fold(Kinds::default(), |kinds, verbs| {
                let resources = json!([{"resource": "things", "responseKind": {"kind": "Thing"}, "verbs": verbs}]);
                let version = json!({"version": "v1", "resources": resources, "freshness": verbs.map_or("Stale", |_| "Current")});
                let document = json!({"kind": "APIGroupDiscoveryList", "items": [{"metadata": {"name": group}, "versions": [version]}]});
                let mut catalog = Catalog::default();
                catalog.extend_from(document.to_string().as_bytes()).unwrap();
                kinds.succeed(catalog.into(), BTreeSet::new())
            });
            assert_eq!(!kinds.unread(true).is_empty(), expected, "{group} {history:?}");
        }
    }
}
