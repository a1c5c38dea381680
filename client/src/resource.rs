//! Kinds of objects, and where the server keeps them.

use std::borrow::Cow;
use std::fmt;

use reqwest::Url;

use crate::Error;

/// One kind of object at one API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    /// `v1`, or `group/version`.
    pub api_version: Cow<'static, str>,
    /// For example `Pod`.
    pub kind: Cow<'static, str>,
    /// For example `pods`.
    pub plural: Cow<'static, str>,
}

impl Resource {
    /// Names a resource, such as `Resource::new("example.com/v1", "Widget", "widgets")`.
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self {
            api_version: Cow::Borrowed(api_version),
            kind: Cow::Borrowed(kind),
            plural: Cow::Borrowed(plural),
        }
    }

    /// The resource of a built-in type.
    pub const fn of<K: k8s_openapi::Resource>() -> Self {
        Self::new(K::API_VERSION, K::KIND, K::URL_PATH_SEGMENT)
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        Self::group_of(&self.api_version)
    }

    /// The group in an `apiVersion`.
    pub fn group_of(api_version: &str) -> &str {
        api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The collection in `namespace`. An empty namespace means the whole cluster.
    pub fn collection(&self, namespace: &str) -> Path {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let path = self.api_version.split('/').fold(Path::root(root), Path::join);
        let path = if namespace.is_empty() { path } else { path.join("namespaces").join(namespace) };
        path.join(&self.plural)
    }

    /// One object. Cluster-scoped objects have an empty namespace.
    pub fn object(&self, namespace: &str, name: &str) -> Path {
        self.collection(namespace).join(name)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group() {
            "" => f.write_str(&self.plural),
            group => write!(f, "{}.{group}", self.plural),
        }
    }
}

/// A URL path kept as segments, so that no name can reach another object's URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path(Vec<String>);

impl Path {
    /// A path of one segment, such as `version`.
    pub fn root(segment: &str) -> Self {
        Self(vec![segment.to_owned()])
    }

    /// Appends a name or a subresource.
    #[must_use]
    pub fn join(mut self, segment: &str) -> Self {
        self.0.push(segment.to_owned());
        self
    }

    pub(crate) fn under(&self, server: &Url) -> Result<Url, Error> {
        // URL parsers and servers fold these away, which would turn an object's path into its collection's.
        let folds = |name: &&String| {
            matches!(name.as_str(), "" | "." | "..") || name.contains(['/', '\t', '\n', '\r'])
        };
        if let Some(name) = self.0.iter().find(folds) {
            return Err(Error::InvalidRequest(format!("{name:?} is not a valid name")));
        }
        let mut url = server.clone();
        url.path_segments_mut()
            .map_err(|()| Error::InvalidRequest("the server's URL cannot have a path".to_owned()))?
            .pop_if_empty()
            .extend(&self.0);
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PODS: Resource = Resource::new("v1", "Pod", "pods");

    fn url(path: &Path) -> Result<String, Error> {
        path.under(&"https://host/prefix/".parse().unwrap()).map(|url| url.path().to_owned())
    }

    #[test]
    fn paths_follow_the_api_layout_and_names_stay_text() {
        let roles = Resource::new("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles");
        for (path, expected) in [
            (PODS.collection(""), "/prefix/api/v1/pods"),
            (PODS.object("ns", "a").join("status"), "/prefix/api/v1/namespaces/ns/pods/a/status"),
            (
                roles.object("", "a?b#c %2e"),
                "/prefix/apis/rbac.authorization.k8s.io/v1/clusterroles/a%3Fb%23c%20%252e",
            ),
        ] {
            assert_eq!(url(&path).unwrap(), expected);
        }
    }

    #[test]
    fn a_name_cannot_address_the_collection() {
        for name in ["", ".", "..", "a/..", ".\n.", "\t"] {
            assert!(url(&PODS.object("ns", name)).is_err(), "{name:?}");
        }
    }
}
