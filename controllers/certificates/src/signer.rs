//! Signs the approved requests of the signers that are part of Kubernetes.

use std::time::Duration;

use anyhow::Context;
use jiff::SignedDuration;
use k8s_openapi::ByteString;
use kcm_client::Client;
use kcm_informer::Factory;
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::json;

pub use crate::authority::Authority;
use crate::request::Request;
pub use crate::rules::Signer;
use crate::view::Csr;
use crate::{COMPONENT, certificate};

const SHORTEST_LIFE: SignedDuration = SignedDuration::from_mins(10);

struct Notary {
    authorities: Vec<(Signer, Authority)>,
    longest_life: SignedDuration,
}

/// The controller. It leaves the requests of a signer without an authority to someone else.
pub fn controller(
    factory: &Factory,
    client: &Client,
    authorities: Vec<(Signer, Authority)>,
    longest_life: Duration,
) -> Result<Box<dyn AnyController>> {
    let builder = Builder::with_queue_name(COMPONENT, "certificate", client, &factory.informer::<Csr>()?);
    Ok(Box::new(builder.build(Notary { authorities, longest_life: longest_life.try_into()? })))
}

impl Reconciler for Notary {
    type Object = Csr;
    type State = ();

    fn sync(&self, csr: &Csr, (): &mut (), writer: &mut Writer<'_>) -> Result<Next> {
        let is_due = csr.is("Approved") && !csr.is("Denied") && !csr.is("Failed") && !csr.is_issued();
        let Some((signer, authority)) =
            self.authorities.iter().find(|(signer, _)| is_due && signer.name() == csr.spec.signer_name)
        else {
            return Ok(Next::Idle);
        };
        let request = Request::parse(&csr.spec.request.0).map_err(str::to_owned);
        let status = match request
            .and_then(|request| signer.check(&request, &csr.spec.usages).map(|()| request))
        {
            Err(fault) => csr.with_condition("Failed", "SignerValidationFailure", &fault),
            // A plan is read by people who may not have a certificate.
            Ok(_) if writer.is_planning() => json!({"certificate": "(a new one)"}),
            Ok(request) => {
                let asked = csr
                    .spec
                    .expiration_seconds
                    .map(SignedDuration::from_secs)
                    .filter(|asked| *asked <= self.longest_life);
                let life = asked.map_or(self.longest_life, |asked| asked.max(SHORTEST_LIFE));
                json!({"certificate": ByteString(certificate::issue(&request, &csr.spec.usages, life, &authority.issuer())?.into())})
            }
        };
        writer.replace_status(csr, &status).context("cannot update the status")?;
        Ok(Next::Idle)
    }
}
