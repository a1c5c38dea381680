//! The CEL types of kinds, from the server's OpenAPI documents.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use anyhow::Context;
use kcm_client::Path;
use kcm_runtime::{Result, Writer};
use serde::Deserialize;

use super::types::{STRING, Type};

/// How lists and maps of objects can be nested before the rest goes unchecked.
const DEEPEST: usize = 8;
/// The spellings of what a CEL name cannot hold.
const ESCAPES: [(&str, &str); 4] =
    [("__dot__", "."), ("__dash__", "-"), ("__slash__", "/"), ("__underscores__", "__")];

type Definitions = HashMap<String, Rc<Schema>>;

/// The documents that one sync has read, by group and version.
#[derive(Default)]
pub struct Schemas(HashMap<String, Rc<Definitions>>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct OpenApi {
    components: Components,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Components {
    schemas: Definitions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Schema {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    all_of: Vec<Schema>,
    r#type: String,
    format: String,
    properties: Definitions,
    items: Option<Rc<Schema>>,
    additional_properties: Option<Additional>,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<Kind>,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    is_resource: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Additional {
    Schema(Rc<Schema>),
    Allowed(serde::de::IgnoredAny),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Kind {
    group: String,
    version: String,
    kind: String,
}

/// A type with fields, which are resolved as they are asked for.
#[derive(Clone)]
pub struct Object {
    pub name: Rc<str>,
    schema: Rc<Schema>,
    definitions: Rc<Definitions>,
}

impl Schemas {
    /// `None` if the server has no schema for it.
    pub fn of(
        &mut self,
        group: &str,
        version: &str,
        kind: &str,
        writer: &Writer<'_>,
    ) -> Result<Option<Type>> {
        let root = Path::root("openapi").join("v3");
        let path =
            if group.is_empty() { root.join("api") } else { root.join("apis").join(group) }.join(version);
        let definitions = match self.0.entry(format!("{group}/{version}")) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(match writer.read(path, &[]) {
                // As upstream, it leaves a kind unchecked rather than have the others wait.
                Err(error) if error.code().is_some() => Rc::default(),
                reply => {
                    let document = reply.context("cannot read a schema")?.json::<OpenApi>();
                    document.map(|own| own.components.schemas.into()).unwrap_or_default()
                }
            }),
        };
        Ok(root_of(definitions, [group, version, kind]))
    }
}

fn root_of(definitions: &Rc<Definitions>, wanted: [&str; 3]) -> Option<Type> {
    let schema = definitions
        .values()
        .find(|schema| schema.kinds.iter().any(|own| [&own.group, &own.version, &own.kind] == wanted))?;
    Some(type_of(schema, wanted[2], definitions, 0))
}

fn type_of(schema: &Rc<Schema>, name: &str, definitions: &Rc<Definitions>, depth: usize) -> Type {
    let inner = |schema, suffix: &str| type_of(schema, &format!("{name}{suffix}"), definitions, depth + 1);
    let reference = schema.reference.as_ref().or_else(|| schema.all_of.first()?.reference.as_ref());
    match (schema.r#type.as_str(), schema.format.as_str(), &schema.additional_properties) {
        _ if depth > DEEPEST => Type::Dyn,
        _ if reference.is_some() => reference
            .and_then(|path| definitions.get(path.rsplit('/').next()?))
            .map_or(Type::Dyn, |own| inner(own, "")),
        ("object", _, Some(Additional::Schema(values))) => {
            Type::Map(STRING.into(), inner(values, ".@elem").into())
        }
        ("object", ..) => Type::Object(Object {
            name: name.into(),
            schema: schema.clone(),
            definitions: definitions.clone(),
        }),
        ("array", ..) => {
            schema.items.as_ref().map_or(Type::Dyn, |items| Type::List(inner(items, ".@idx").into()))
        }
        ("string", "int-or-string", _) => Type::Dyn,
        ("string", "byte", _) => Type::Simple("bytes"),
        ("string", "duration", _) => Type::Simple("duration"),
        ("string", "date" | "date-time", _) => Type::Simple("timestamp"),
        ("string", ..) => STRING,
        ("boolean", ..) => Type::Simple("bool"),
        ("integer", ..) => Type::Simple("int"),
        ("number", ..) => Type::Simple("double"),
        _ => Type::Dyn,
    }
}

impl Object {
    pub fn field(&self, name: &str) -> Option<Type> {
        let (properties, unescaped) = (
            &self.schema.properties,
            ESCAPES.iter().fold(name.to_owned(), |name, (escape, text)| name.replace(escape, text)),
        );
        let keyword = name.strip_prefix("__").and_then(|name| name.strip_suffix("__"));
        match [name, &unescaped].into_iter().chain(keyword).find_map(|name| properties.get(name)) {
            Some(schema) => Some(type_of(schema, &format!("{}.{name}", self.name), &self.definitions, 0)),
            None => (self.schema.is_resource && ["apiVersion", "kind", "metadata"].contains(&name))
                .then_some(Type::Dyn),
        }
    }
}

#[cfg(test)]
pub fn sample(schemas: serde_json::Value) -> Type {
    root_of(&Rc::new(serde_json::from_value(schemas).unwrap()), ["", "v1", "Sample"]).unwrap()
}
