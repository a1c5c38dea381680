//! What the server offers, from its aggregated discovery documents.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use reqwest::header::{ETAG, HeaderValue};
use serde::Deserialize;

use crate::exchange::{Shape, read_body};
use crate::{Accept, Client, DecodeError, Error, Path, Request, Resource};

/// The core group, then all others.
const ROOTS: [&str; 2] = ["api", "apis"];

/// One resource at one version, as the server describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiResource {
    /// Where its objects are.
    pub resource: Resource,
    /// For example `pods` or `deployments.apps`. The same for all versions.
    pub name: Arc<str>,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Whether the server ranks this version first among those that have the resource.
    pub preferred: bool,
    /// Whether it has a scale subresource.
    pub is_scalable: bool,
    verbs: Arc<[String]>,
}

impl ApiResource {
    /// Whether the server offers all of these verbs.
    pub fn supports(&self, verbs: &[&str]) -> bool {
        verbs.iter().all(|verb| self.verbs.iter().any(|offered| offered == verb))
    }
}

/// Every resource that the server serves at one moment. It maps kinds to resources.
#[derive(Debug, Default)]
pub struct Catalog {
    resources: Vec<ApiResource>,
    /// Positions in `resources`. As in client-go, a kind may also be written in lower case.
    by_kind: HashMap<String, Vec<usize>>,
    current: HashSet<String>,
    stale: BTreeSet<String>,
    tags: [Option<HeaderValue>; 2],
}

#[derive(Deserialize)]
struct Document {
    items: Option<Vec<Group>>,
    kind: String,
}

#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    metadata: GroupName,
    versions: Option<Vec<Version>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupName {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    resources: Option<Vec<Entry>>,
    freshness: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    resource: String,
    /// Absent or empty where only subresources are served.
    response_kind: Option<ResponseKind>,
    scope: String,
    verbs: Option<Vec<String>>,
    subresources: Option<Vec<Subresource>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subresource {
    subresource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

impl Catalog {
    /// All resources, each at every version that serves it.
    pub fn resources(&self) -> &[ApiResource] {
        &self.resources
    }

    /// The `group/version` of each API that is registered but does not say what it serves.
    pub fn stale(&self) -> &BTreeSet<String> {
        &self.stale
    }

    /// Whether both have the same resources. A proxy may drop the tags that would tell so without reading them.
    pub fn has_same_resources(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.resources == other.resources
    }

    /// Whether the server says anything about a `group/version`.
    pub fn mentions(&self, api_version: &str) -> bool {
        self.current.contains(api_version) || self.stale.contains(api_version)
    }

    /// The resource of a kind at exactly this version.
    pub fn map(&self, api_version: &str, kind: &str) -> Option<&ApiResource> {
        self.of_kind(kind).find(|api| api.resource.api_version == api_version)
    }

    /// The resource of a kind at the group's preferred version, whichever version is named.
    pub fn map_to_preferred(&self, api_version: &str, kind: &str) -> Option<&ApiResource> {
        let group = Resource::group_of(api_version);
        self.of_kind(kind).find(|api| api.preferred && api.resource.group() == group)
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &ApiResource> {
        self.by_kind.get(kind).into_iter().flatten().map(|&position| &self.resources[position])
    }

    /// Adds the groups of a discovery document.
    pub fn extend_from(&mut self, document: &[u8]) -> Result<(), DecodeError> {
        let Document { items, kind } = serde_json::from_slice(document)?;
        // An older kind of document would read as a server without resources.
        if kind != "APIGroupDiscoveryList" {
            return Err(DecodeError::new("the server does not offer aggregated discovery"));
        }
        let mut verb_sets = HashSet::<Arc<[String]>>::new();
        for Group { metadata: GroupName { name: group }, versions } in items.into_iter().flatten() {
            let mut ranked = HashSet::new();
            for Version { version, resources, freshness } in versions.into_iter().flatten() {
                let api_version = if group.is_empty() { version } else { format!("{group}/{version}") };
                if freshness == "Stale" {
                    self.stale.insert(api_version);
                    continue;
                }
                self.current.insert(api_version.clone());
                for entry in resources.into_iter().flatten() {
                    let Some(ResponseKind { kind }) = entry.response_kind.filter(|of| !of.kind.is_empty())
                    else {
                        continue;
                    };
                    let verbs = Arc::from(entry.verbs.unwrap_or_default());
                    let verbs = verb_sets.get(&verbs).cloned().unwrap_or(verbs);
                    verb_sets.insert(verbs.clone());
                    let preferred = ranked.insert(entry.resource.clone());
                    let resource = Resource {
                        api_version: api_version.clone().into(),
                        kind: kind.into(),
                        plural: entry.resource.into(),
                    };
                    let (name, namespaced) = (resource.to_string().into(), entry.scope == "Namespaced");
                    let is_scalable =
                        entry.subresources.iter().flatten().any(|sub| sub.subresource == "scale");
                    self.add(ApiResource { resource, name, namespaced, preferred, is_scalable, verbs });
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, api: ApiResource) {
        for spelling in [api.resource.kind.to_string(), api.resource.kind.to_lowercase()] {
            self.by_kind.entry(spelling).or_default().push(self.resources.len());
        }
        self.resources.push(api);
    }
}

impl Client {
    /// Reads the server's catalog, or returns `None` if that is still `known`. Blocks.
    pub fn discover(&self, known: &Catalog) -> Result<Option<Catalog>, Error> {
        let (client, tags) = (self.clone(), known.tags.clone());
        let documents = self.wait_for(async move {
            let mut changed = false;
            for (root, tag) in ROOTS.into_iter().zip(tags) {
                changed = changed || tag.is_none() || client.has_changed(root, tag).await?;
            }
            let mut documents = Vec::new();
            for root in ROOTS.into_iter().filter(|_| changed) {
                let mut opened = client.open(&discovery_request(root), Shape::Object).await?;
                let tag = opened.response.headers().get(ETAG).cloned();
                documents.push((tag, read_body(&mut opened.response).await?));
            }
            Ok(documents)
        })?;
        let mut catalog = Catalog::default();
        for (position, (tag, document)) in documents.iter().enumerate() {
            catalog.extend_from(document)?;
            // A copy, since the header shares a receive buffer.
            catalog.tags[position] =
                tag.as_ref().and_then(|tag| HeaderValue::from_bytes(tag.as_bytes()).ok());
        }
        Ok((!documents.is_empty()).then_some(catalog))
    }

    async fn has_changed(&self, root: &str, tag: Option<HeaderValue>) -> Result<bool, Error> {
        match self.open(&Request { unless_tagged: tag, ..discovery_request(root) }, Shape::Object).await {
            Err(error) if error.code() == Some(304) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }
}

fn discovery_request(root: &str) -> Request {
    Request::get(Path::root(root)).accept(Accept::Discovery)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn kinds_map_to_resources_and_a_stale_version_offers_none() {
        let entry =
            |plural, kind| json!({"resource": plural, "responseKind": {"kind": kind}, "verbs": ["get"]});
        let document = json!({"kind": "APIGroupDiscoveryList", "items": [
            {"metadata": {}, "versions": [{"version": "v1", "resources": [entry("pods", "Pod"), entry("only", "")]}]},
            {"metadata": {"name": "x.io"}, "versions": [
                {"version": "v3", "freshness": "Stale", "resources": [entry("pods", "Pod")]},
                {"version": "v2", "resources": [entry("pods", "Pod")]},
                {"version": "v1", "resources": [entry("pods", "Pod"), entry("olds", "Old")]},
                {"version": "v0", "resources": null},
            ]},
        ]});
        let mut catalog = Catalog::default();
        catalog.extend_from(document.to_string().as_bytes()).unwrap();
        let show =
            |api: Option<&ApiResource>| api.map(|api| format!("{} {}", api.name, api.resource.api_version));
        for (api_version, kind, exact, preferred) in [
            ("v1", "Pod", Some("pods v1"), Some("pods v1")),
            ("x.io/v1", "pod", Some("pods.x.io x.io/v1"), Some("pods.x.io x.io/v2")),
            ("x.io/v3", "Pod", None, Some("pods.x.io x.io/v2")),
            ("x.io/v2", "Old", None, Some("olds.x.io x.io/v1")),
            ("y.io/v1", "Pod", None, None),
            ("v1", "", None, None),
        ] {
            assert_eq!(show(catalog.map(api_version, kind)).as_deref(), exact);
            assert_eq!(show(catalog.map_to_preferred(api_version, kind)).as_deref(), preferred);
        }
        assert_eq!(Vec::from_iter(catalog.stale()), ["x.io/v3"]);
        assert!(catalog.extend_from(br#"{"kind": "APIGroupList", "groups": []}"#).is_err());
    }
}
