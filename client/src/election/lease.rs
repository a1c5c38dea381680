//! A Lease as a document, and the edits that an election makes to it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Handover;
use crate::{DecodeError, Encoded};

const HANDOVER_ANNOTATION: &str = "kcm/handover.v1";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Lease {
    metadata: Metadata,
    pub spec: Map<String, Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
struct Metadata {
    annotations: Map<String, Value>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// The annotation's content. Other managers leave annotations alone, so it names the release that it belongs to.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    renew_time: Value,
    versions: Handover,
}

impl Lease {
    pub fn new(name: &str) -> Self {
        let mut lease = Self::default();
        lease.metadata.others.insert("name".to_owned(), name.into());
        lease
    }

    pub fn decode(reply: &Encoded) -> Result<Self, DecodeError> {
        reply.json()
    }

    pub fn uid(&self) -> Option<&str> {
        self.metadata.others.get("uid")?.as_str()
    }

    pub fn holder(&self) -> &str {
        self.spec.get("holderIdentity").and_then(Value::as_str).unwrap_or_default()
    }

    /// How long the holder's claim lasts if the Lease stops changing.
    pub fn duration(&self) -> Duration {
        let seconds = self.spec.get("leaseDurationSeconds").and_then(Value::as_u64).unwrap_or_default();
        Duration::from_secs(seconds.min(i32::MAX as u64))
    }

    /// What the last holder recorded, if it released the Lease and nobody has held it since.
    pub fn handover(&self) -> Option<Handover> {
        let record: Record =
            serde_json::from_str(self.metadata.annotations.get(HANDOVER_ANNOTATION)?.as_str()?).ok()?;
        (self.holder().is_empty() && self.spec.get("renewTime") == Some(&record.renew_time))
            .then_some(record.versions)
    }

    pub fn held_by(&self, identity: &str, duration: Duration, now: Timestamp) -> Value {
        let mut lease = self.stamped(identity, duration.as_secs_f64().ceil() as u64, now);
        if self.holder() != identity {
            let transitions = self.spec.get("leaseTransitions").and_then(Value::as_i64).unwrap_or_default();
            let transitions = if self.uid().is_some() { transitions.saturating_add(1) } else { 0 };
            lease.spec.insert("leaseTransitions".to_owned(), transitions.into());
            lease.spec.insert("acquireTime".to_owned(), micro_time(now));
        }
        json!(lease)
    }

    pub fn released(&self, handover: Option<&Handover>, now: Timestamp) -> Value {
        let mut lease = self.stamped("", 1, now);
        if let Some(versions) = handover.cloned() {
            let record = json!(Record { renew_time: micro_time(now), versions });
            lease.metadata.annotations.insert(HANDOVER_ANNOTATION.to_owned(), record.to_string().into());
        }
        json!(lease)
    }

    fn stamped(&self, holder: &str, seconds: u64, now: Timestamp) -> Self {
        let mut lease = self.clone();
        lease.metadata.annotations.remove(HANDOVER_ANNOTATION);
        lease.spec.insert("holderIdentity".to_owned(), holder.into());
        lease.spec.insert("leaseDurationSeconds".to_owned(), seconds.into());
        lease.spec.insert("renewTime".to_owned(), micro_time(now));
        lease
    }
}

fn micro_time(time: Timestamp) -> Value {
    format!("{time:.6}").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(value: &Value) -> Lease {
        Lease::decode(&value.into()).unwrap()
    }

    #[test]
    fn a_takeover_counts_a_transition_and_a_renewal_does_not() {
        let hold = |lease: &Lease, who, second| {
            lease.held_by(who, Duration::from_millis(1500), Timestamp::constant(second, 0))
        };
        let mut first = hold(&Lease::new("l"), "a", 1);
        (first["metadata"]["uid"], first["spec"]["future"]) = (json!("u"), json!(true));
        let expected = |who, transitions, acquired, renewed| {
            json!({
                "holderIdentity": who,
                "leaseDurationSeconds": 2,
                "leaseTransitions": transitions,
                "acquireTime": format!("1970-01-01T00:00:0{acquired}.000000Z"),
                "renewTime": format!("1970-01-01T00:00:0{renewed}.000000Z"),
                "future": true,
            })
        };
        assert_eq!(hold(&read(&first), "a", 2)["spec"], expected("a", 0, 1, 2));
        assert_eq!(hold(&read(&first), "b", 3)["spec"], expected("b", 1, 3, 3));
    }

    #[test]
    fn a_handover_is_valid_for_its_own_release_only() {
        let versions = Handover::from([("pods".to_owned(), "7".to_owned())]);
        let mut released = Lease::new("l").released(Some(&versions), Timestamp::UNIX_EPOCH);
        assert_eq!(
            released["metadata"]["annotations"]["kcm/handover.v1"],
            r#"{"renewTime":"1970-01-01T00:00:00.000000Z","versions":{"pods":"7"}}"#
        );
        assert_eq!(read(&released).handover(), Some(versions));
        released["spec"]["renewTime"] = json!("1970-01-01T00:00:09.000000Z");
        assert_eq!(read(&released).handover(), None);
    }
}
