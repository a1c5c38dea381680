//! The writes that syncs would make, gathered in place of sending them.

use std::fmt::Display;

use kcm_client::{Error, Resource};
use kcm_informer::{Meta, ObjectKey};
use serde::Serialize;
use serde_json::Value;

const HIDDEN: &str = "(hidden)";

/// What one pass over all objects would do.
#[derive(Debug, Default, Serialize)]
pub struct Plan {
    /// Writes that would change the cluster.
    pub changes: Vec<PlannedWrite>,
    /// Creates that are already failing, and would be tried again.
    pub retries: Vec<PlannedWrite>,
    /// Why the plan is not complete.
    pub errors: Vec<String>,
}

/// One write, or several identical creates. It holds no Secret data.
#[derive(Debug, Serialize)]
pub struct PlannedWrite {
    /// Who would make it.
    pub controller: String,
    /// The object whose sync would.
    pub cause: String,
    /// The context of the cluster written to, if it is another one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// The resource written to.
    pub resource: String,
    /// The object written to, or the prefix of generated names.
    pub object: String,
    /// The write.
    #[serde(flatten)]
    pub step: Step,
}

/// What a write does.
#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "verb", rename_all = "lowercase")]
pub enum Step {
    /// Creates objects.
    Create {
        /// How many.
        count: usize,
        /// From what.
        manifest: Value,
    },
    /// Replaces an object or its status.
    Update {
        /// The object as it is.
        before: Value,
        /// The object as it would be.
        after: Value,
    },
    /// Changes part of an object.
    Patch {
        /// The patch.
        patch: Value,
    },
    /// Deletes an object.
    Delete,
}

/// The writes of one sync.
#[derive(Default)]
pub(crate) struct Draft {
    changes: Vec<PlannedWrite>,
    retries: Vec<PlannedWrite>,
    pub creates_are_retries: bool,
    pub concealed: Option<&'static str>,
    pub cluster: Option<String>,
    /// Nothing that the sync does from here on can be known.
    stopped: bool,
}

impl Draft {
    /// Returns a stand-in for the reply, which has only the key.
    pub fn add(&mut self, resource: &Resource, key: &ObjectKey, mut step: Step) -> Meta {
        if resource.api_version == "v1" && resource.kind == "Secret" {
            step.bodies().into_iter().for_each(hide_secret_data);
        }
        if let Some(field) = self.concealed {
            step.bodies().into_iter().for_each(|body| hide_field(body, field));
        }
        let (cluster, resource, object) = (self.cluster.clone(), resource.to_string(), key.to_string());
        let write =
            PlannedWrite { controller: String::new(), cause: String::new(), cluster, resource, object, step };
        if self.stopped {
            // Built on a reply that we do not have.
        } else if self.creates_are_retries && matches!(write.step, Step::Create { .. }) {
            self.retries.push(write);
            self.stopped = true;
        } else if !self.changes.last_mut().is_some_and(|last| last.absorb(&write)) {
            self.changes.push(write);
        }
        Meta { key: key.clone(), ..Meta::default() }
    }

    pub fn stop(&mut self) -> Error {
        self.stopped = true;
        Error::Stopped
    }
}

impl PlannedWrite {
    /// Joins the batches of one series of creates.
    fn absorb(&mut self, next: &Self) -> bool {
        let (Step::Create { count, manifest }, Step::Create { count: more, manifest: same }) =
            (&mut self.step, &next.step)
        else {
            return false;
        };
        let alike = manifest == same
            && (&self.cluster, &self.resource, &self.object) == (&next.cluster, &next.resource, &next.object);
        *count += if alike { *more } else { 0 };
        alike
    }
}

impl Step {
    fn bodies(&mut self) -> Vec<&mut Value> {
        match self {
            Self::Create { manifest: body, .. } | Self::Patch { patch: body } => vec![body],
            Self::Update { before, after } => vec![before, after],
            Self::Delete => Vec::new(),
        }
    }
}

/// Annotations too, since `kubectl apply` keeps a copy of the data in one.
fn hide_secret_data(secret: &mut Value) {
    for pointer in ["/data", "/stringData", "/metadata/annotations"] {
        let fields = secret.pointer_mut(pointer).and_then(Value::as_object_mut);
        fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(|value| *value = HIDDEN.into());
    }
}

fn hide_field(body: &mut Value, field: &str) {
    match body {
        Value::Object(fields) => {
            fields.values_mut().for_each(|value| hide_field(value, field));
            fields.get_mut(field).into_iter().for_each(|value| *value = HIDDEN.into());
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide_field(item, field)),
        // A copy of the object in an annotation.
        Value::String(text) if text.contains(field) => *text = HIDDEN.to_owned(),
        _ => {}
    }
}

impl Plan {
    pub(crate) fn add(
        &mut self,
        controller: &str,
        key: &impl Display,
        draft: Draft,
        error: Option<anyhow::Error>,
    ) {
        let sign =
            |write| PlannedWrite { controller: controller.to_owned(), cause: key.to_string(), ..write };
        self.changes.extend(draft.changes.into_iter().map(sign));
        self.retries.extend(draft.retries.into_iter().map(sign));
        self.errors
            .extend(error.filter(|_| !draft.stopped).map(|error| format!("{controller}: {key}: {error:#}")));
    }

    /// Appends another controller's plan.
    pub fn extend(&mut self, other: Self) {
        self.changes.extend(other.changes);
        self.retries.extend(other.retries);
        self.errors.extend(other.errors);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SECRETS: Resource = Resource::new("v1", "Secret", "secrets");

    #[test]
    fn secret_data_is_hidden_in_every_kind_of_write() {
        let secret = || json!({"metadata": {"annotations": {"a": "hush"}}, "data": {"k": "hush"}, "stringData": {"k": "hush"}});
        let mut draft = Draft::default();
        for step in [
            Step::Create { count: 1, manifest: secret() },
            Step::Update { before: secret(), after: secret() },
            Step::Patch { patch: secret() },
        ] {
            draft.add(&SECRETS, &ObjectKey::default(), step);
        }
        let text = json!(draft.changes).to_string();
        assert_eq!((text.matches("(hidden)").count(), text.contains("hush")), (12, false));
    }

    #[test]
    fn nothing_after_a_stop_is_listed_and_the_stop_is_no_error() {
        let (mut draft, mut plan, key) = (Draft::default(), Plan::default(), ObjectKey::default());
        draft.add(&SECRETS, &key, Step::Delete);
        let error = draft.stop();
        draft.add(&SECRETS, &key, Step::Delete);
        plan.add("c", &key, draft, Some(error.into()));
        assert_eq!((plan.changes.len(), plan.errors.len()), (1, 0));
    }
}
