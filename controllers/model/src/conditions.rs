//! Status conditions.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// One entry of `status.conditions`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Condition {
    /// What the condition is about, such as `ReplicaFailure`.
    pub r#type: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// Why, in a word.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Why, for people.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Every other field, `lastTransitionTime` among them, kept as it came.
    #[serde(flatten)]
    pub others: Map<String, Value>,
}

impl Condition {
    /// The field that says when the status last changed.
    pub const TRANSITION: &str = "lastTransitionTime";

    /// A condition that last changed at `now`.
    pub fn new(r#type: &str, status: &str, reason: &str, message: &str, now: Timestamp) -> Self {
        let [r#type, status, reason, message] = [r#type, status, reason, message].map(str::to_owned);
        Self { r#type, status, reason, message, others: Map::new() }.with_time(Self::TRANSITION, now)
    }

    /// The time in one of the other fields.
    pub fn time(&self, field: &str) -> Option<Timestamp> {
        self.others.get(field)?.as_str()?.parse().ok()
    }

    /// Sets a time field, to the second as the API has it.
    #[must_use]
    pub fn with_time(mut self, field: &str, time: Timestamp) -> Self {
        self.others.insert(field.to_owned(), format!("{time:.0}").into());
        self
    }
}

/// An object's conditions, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(from = "Option<Vec<Condition>>")]
pub struct Conditions(pub Vec<Condition>);

impl Conditions {
    /// The first condition of a type.
    pub fn get(&self, r#type: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.r#type == r#type)
    }

    /// The first condition of a type, if it is True.
    pub fn holding(&self, r#type: &str) -> Option<&Condition> {
        self.get(r#type).filter(|condition| condition.status == "True")
    }

    /// Replaces the conditions of this type and puts the new one last, unless status and reason already match.
    pub fn set(&mut self, new: Condition) {
        if self.get(&new.r#type).is_none_or(|old| old.status != new.status || old.reason != new.reason) {
            self.remove(&new.r#type);
            self.0.push(new);
        }
    }

    /// Updates the condition of this type where it stands, or adds it. Its time changes only with its status.
    pub fn set_in_place(&mut self, mut new: Condition) {
        match self.0.iter_mut().find(|old| old.r#type == new.r#type) {
            Some(old) if old.status == new.status => {
                new.others.remove(Condition::TRANSITION);
                old.others.extend(new.others);
                (old.reason, old.message) = (new.reason, new.message);
            }
            Some(old) => *old = new,
            None => self.0.push(new),
        }
    }

    /// Drops all conditions of a type.
    pub fn remove(&mut self, r#type: &str) {
        self.0.retain(|condition| condition.r#type != r#type);
    }
}

impl From<Option<Vec<Condition>>> for Conditions {
    fn from(conditions: Option<Vec<Condition>>) -> Self {
        Self(conditions.unwrap_or_default())
    }
}
