//! Which part of a resource an informer holds.

use std::fmt;

use kcm_client::{Request, Resource};

/// The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    /// Empty for all namespaces.
    pub namespace: &'static str,
    /// A field, such as `metadata.name`, and the value that it must have.
    pub field: Option<(&'static str, &'static str)>,
    /// A label selector, or empty.
    pub labels: &'static str,
}

impl Scope {
    pub(crate) fn request(&self, resource: &Resource) -> Request {
        let request = Request::get(resource.collection(self.namespace));
        let request =
            if self.labels.is_empty() { request } else { request.query("labelSelector", self.labels) };
        self.field.into_iter().fold(request, |request, (field, value)| request.with_field(field, value))
    }
}

/// What follows the resource in an informer's name.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "/{}", self.namespace)?;
        }
        if !self.labels.is_empty() {
            write!(f, "[{}]", self.labels)?;
        }
        self.field.map_or(Ok(()), |(field, value)| write!(f, "?{field}={value}"))
    }
}
