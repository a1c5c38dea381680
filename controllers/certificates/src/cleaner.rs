//! Deletes requests that have served their purpose or never will.

use jiff::{SignedDuration, Timestamp};
use kcm_client::Client;
use kcm_informer::{Cached, Factory, Typed};
use kcm_runtime::{AnyController, Builder, DeleteOptions, Next, Reconciler, Result, Writer};

use crate::view::{Csr, UPDATED};

/// Time to fetch the certificate, or to read why there is none.
const AFTER_DECISION: SignedDuration = SignedDuration::from_hours(1);
const WHILE_WAITING: SignedDuration = SignedDuration::from_hours(24);

struct Cleaner;

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    Ok(Box::new(
        Builder::with_queue_name(
            "certificate-cleaner",
            "certificate_cleanup",
            client,
            &factory.informer::<Csr>()?,
        )
        .build(Cleaner),
    ))
}

fn deadline(csr: &Csr) -> Option<Timestamp> {
    let conditions = &csr.status.conditions;
    let after = |r#type, period| conditions.get(r#type)?.time(UPDATED)?.checked_add(period).ok();
    let expiry = || {
        let (_, block) = x509_parser::pem::parse_x509_pem(&csr.status.certificate.0).ok()?;
        Timestamp::from_second(block.parse_x509().ok()?.validity().not_after.timestamp()).ok()
    };
    [
        csr.meta()
            .created
            .filter(|_| conditions.0.is_empty())
            .and_then(|created| created.checked_add(WHILE_WAITING).ok()),
        after("Approved", if csr.is_issued() { AFTER_DECISION } else { WHILE_WAITING }),
        after("Denied", AFTER_DECISION),
        after("Failed", AFTER_DECISION),
        expiry().filter(|_| csr.is("Approved")),
    ]
    .into_iter()
    .flatten()
    .min()
}

impl Reconciler for Cleaner {
    type Object = Csr;
    type State = ();

    fn sync(&self, csr: &Csr, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let Some(deadline) = deadline(csr).filter(|_| !csr.meta().is_terminating()) else {
            return Ok(Next::Idle);
        };
        if let Ok(left) = deadline.duration_since(Timestamp::now()).try_into() {
            return Ok(Next::After(left));
        }
        writer.delete(
            &Csr::RESOURCE,
            csr.meta(),
            DeleteOptions { only_unchanged: true, ..DeleteOptions::default() },
        )?;
        Ok(Next::Idle)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_has_a_day_until_it_is_decided_and_an_hour_after() {
        for (condition, certificate, expected) in [
            (None, "", Some("2027-01-02T00:00:00Z")),
            (Some("Approved"), "", Some("2027-01-02T05:00:00Z")),
            (Some("Approved"), "AA==", Some("2027-01-01T06:00:00Z")),
            (Some("Denied"), "", Some("2027-01-01T06:00:00Z")),
            (Some("Failed"), "", Some("2027-01-01T06:00:00Z")),
            (Some("Reviewed"), "", None),
        ] {
            let conditions = Vec::from_iter(
                condition
                    .map(|r#type| json!({"type": r#type, "status": "True", UPDATED: "2027-01-01T05:00:00Z"})),
            );
            let metadata = json!({"name": "a", "creationTimestamp": "2027-01-01T00:00:00Z"});
            let csr = json!({"metadata": metadata, "spec": {}, "status": {"conditions": conditions, "certificate": certificate}});
            assert_eq!(
                deadline(&Csr::decode(&(&csr).into()).unwrap()).map(|time| time.to_string()).as_deref(),
                expected
            );
        }
    }
}
