//! Writes Events one after another.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::correlator::Report;
use crate::{Accept, Client, Error, Patch, Request, Resource};

const EVENTS: Resource = Resource::of::<Event>();
const TRIES: u32 = 12;
const RETRY_DELAY: Duration = Duration::from_secs(10);
const MAX_NAME_LENGTH: usize = 253;

pub(super) async fn run(client: Client, component: String, mut reports: mpsc::Receiver<Report>) {
    while let Some(report) = reports.recv().await {
        for attempt in 1..=TRIES {
            match write(&client, &component, &report).await {
                Ok(()) | Err(Error::Stopped) => {}
                Err(Error::Unreachable(_) | Error::Interrupted(_) | Error::Credentials(_))
                    if attempt < TRIES =>
                {
                    // A random first wait keeps recorders from returning all at once.
                    tokio::time::sleep(RETRY_DELAY.mul_f64(if attempt == 1 { fastrand::f64() } else { 1.0 }))
                        .await;
                    continue;
                }
                Err(error) if error.is_already_exists() || error.is_namespace_terminating() => {}
                Err(error) => {
                    tracing::warn!(reason = report.reason, error = error.to_string(), "dropped an Event")
                }
            }
            break;
        }
    }
}

async fn write(client: &Client, component: &str, report: &Report) -> Result<(), Error> {
    let namespace =
        report.object.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or("default");
    let name = event_name(report.object.name.as_deref().unwrap_or_default(), report.series.first);
    let mut event = json!({"count": report.series.count, "lastTimestamp": seconds(report.last), "message": report.message});
    if report.series.count > 1 {
        let patch = Request::patch(EVENTS.object(namespace, &name), &Patch::Strategic(event.clone()));
        match client.send(&patch.accept(Accept::Metadata)).await {
            Err(error) if error.is_not_found() => {}
            outcome => return outcome.map(drop),
        }
    }
    event["metadata"] = json!({"name": name, "namespace": namespace});
    event["involvedObject"] = json!(report.object);
    event["type"] = json!(format!("{:?}", report.severity));
    event["reason"] = json!(report.reason);
    event["firstTimestamp"] = seconds(report.series.first);
    event["source"] = json!({"component": component});
    if !report.combined {
        event["reportingComponent"] = json!(component);
    }
    client
        .send(&Request::create(EVENTS.collection(namespace), &event).accept(Accept::Metadata))
        .await
        .map(drop)
}

fn seconds(time: Timestamp) -> Value {
    format!("{time:.0}").into()
}

/// `<object>.<nanoseconds in hex>`, or a UUID made of that time where the result would not be a DNS name.
fn event_name(object: &str, first: Timestamp) -> String {
    let name = format!("{object}.{:x}", first.as_nanosecond());
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    if name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_label) {
        return name;
    }
    uuid::Uuid::from_u128(first.as_nanosecond().unsigned_abs()).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_always_valid() {
        let first = Timestamp::from_nanosecond(0xabc).unwrap();
        assert_eq!(event_name("web", first), "web.abc");
        for object in ["system:web", "", &"a".repeat(253)] {
            assert_eq!(event_name(object, first), "00000000-0000-0000-0000-000000000abc");
        }
    }
}
