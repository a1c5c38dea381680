//! Checks a catalog against the CustomResourceDefinitions and APIServices.
//!
//! An API server that has just started leaves these out of discovery without saying so.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::marker::PhantomData;

use kcm_client::{Catalog, Error, Resource};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{Document, Informer, Meta, ObjectKey, Version, View};

/// An object that adds to what the server serves.
pub(super) trait Registration: View {
    /// Tells by an object's name whether `catalog` has what it adds.
    fn is_listed_in(catalog: &Catalog) -> impl Fn(&str) -> bool;

    /// A `group/version` under which discovery must show it, if there is one.
    fn served_at(&self) -> Option<String>;
}

/// Only metadata is cached. The few objects that a catalog lacks are read whole.
pub(super) struct Registrations<R> {
    pub informer: Informer<Meta>,
    /// For each that the last catalog lacked: its version, and where it should be served.
    unlisted: Mutex<HashMap<ObjectKey, (Version, Option<String>)>>,
    kind: PhantomData<R>,
}

impl<R: Registration> Registrations<R> {
    pub fn new(informer: Informer<Meta>) -> Self {
        Self { informer, unlisted: Mutex::default(), kind: PhantomData }
    }

    /// The `group/version` of each that is served and that `catalog` lacks.
    pub fn missing_from(&self, catalog: &Catalog) -> Result<BTreeSet<String>, Error> {
        let (is_listed, mut known, mut unlisted) =
            (R::is_listed_in(catalog), self.unlisted.lock(), HashMap::new());
        for meta in self.informer.list().iter().filter(|meta| !is_listed(&meta.key.name)) {
            let served_at = match known.remove(&meta.key) {
                Some((version, served_at)) if version == meta.version => served_at,
                _ => {
                    self.informer.read_fresh_as::<Document<R>>(&meta.key)?.and_then(|whole| whole.served_at())
                }
            };
            unlisted.insert(meta.key.clone(), (meta.version.clone(), served_at));
        }
        *known = unlisted;
        Ok(known.values().filter_map(|(_, served_at)| served_at.clone()).collect())
    }
}

#[derive(Deserialize)]
pub(super) struct Definition {
    spec: DefinitionSpec,
    #[serde(default)]
    status: DefinitionStatus,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    group: String,
    versions: Vec<ServedVersion>,
}

#[derive(Deserialize)]
struct ServedVersion {
    name: String,
    served: bool,
}

#[derive(Default, Deserialize)]
struct DefinitionStatus {
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl View for Definition {
    const RESOURCE: Resource =
        Resource::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
}

impl Registration for Definition {
    fn is_listed_in(catalog: &Catalog) -> impl Fn(&str) -> bool {
        let names: HashSet<_> = catalog.resources().iter().map(|api| &*api.name).collect();
        move |name| names.contains(name)
    }

    fn served_at(&self) -> Option<String> {
        self.status.conditions.iter().flatten().find(|c| c.r#type == "Established" && c.status == "True")?;
        let version = self.spec.versions.iter().find(|version| version.served)?;
        Some(format!("{}/{}", self.spec.group, version.name))
    }
}

#[derive(Deserialize)]
pub(super) struct ApiService {
    spec: ApiServiceSpec,
}

#[derive(Deserialize)]
struct ApiServiceSpec {
    #[serde(default)]
    group: String,
    version: String,
    /// Without one it stands for something that the server serves itself, or for nothing.
    service: Option<IgnoredAny>,
}

impl View for ApiService {
    const RESOURCE: Resource = Resource::new("apiregistration.k8s.io/v1", "APIService", "apiservices");
}

impl Registration for ApiService {
    fn is_listed_in(catalog: &Catalog) -> impl Fn(&str) -> bool {
        |name| {
            name.split_once('.').is_some_and(|(version, group)| {
                group.is_empty() || catalog.mentions(&format!("{group}/{version}"))
            })
        }
    }

    fn served_at(&self) -> Option<String> {
        self.spec.service.map(|_| format!("{}/{}", self.spec.group, self.spec.version))
    }
}
