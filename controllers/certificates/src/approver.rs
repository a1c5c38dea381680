//! Approves a kubelet's request for a client certificate, if whoever made it has the right to.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kcm_client::{Client, Resource};
use kcm_informer::{Factory, Typed};
use kcm_runtime::{AnyController, Builder, Next, Reconciler, Result, Writer};
use serde_json::json;

use crate::request::Request;
use crate::rules::Signer;
use crate::view::Csr;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(1000);

struct Approver;

/// The controller.
pub fn controller(factory: &Factory, client: &Client) -> Result<Box<dyn AnyController>> {
    Ok(Box::new(
        Builder::with_queue_name(
            "certificate-approver",
            "certificate_approval",
            client,
            &factory.informer::<Csr>()?,
        )
        .build(Approver),
    ))
}

impl Reconciler for Approver {
    type Object = Csr;
    /// The last pause.
    type State = Duration;

    fn sync(&self, csr: &Csr, pause: &mut Duration, writer: &mut Writer<'_>) -> Result<Next> {
        let (spec, signer) = (&csr.spec, Signer::KubeletClient);
        if spec.signer_name != signer.name() || csr.is("Approved") || csr.is("Denied") || csr.is_issued() {
            return Ok(Next::Idle);
        }
        let Some(request) = Request::parse(&spec.request.0)
            .ok()
            .filter(|request| signer.check(request, &spec.usages).is_ok())
        else {
            return Ok(Next::Idle);
        };
        let renewal = (spec.username == request.common_name()).then_some(("selfnodeclient", "self kubelet"));
        for (subresource, whose) in renewal.into_iter().chain([("nodeclient", "kubelet")]) {
            let resource = Csr::RESOURCE;
            let attributes = json!({"group": resource.group(), "version": "*", "resource": resource.plural, "subresource": subresource, "verb": "create"});
            let question = json!({"user": spec.username, "uid": spec.uid, "groups": spec.groups, "extra": spec.extra, "resourceAttributes": attributes});
            let answer = writer
                .review(&Resource::of::<SubjectAccessReview>(), &json!({"spec": question}))
                .context("cannot ask for the requester's rights")?;
            if answer.is_some_and(|answer| answer["status"]["allowed"] == true) {
                let message = format!("Auto approving {whose} client certificate after SubjectAccessReview.");
                writer
                    .update_through(
                        csr,
                        "approval",
                        "status",
                        &csr.with_condition("Approved", "AutoApproved", &message),
                    )
                    .context("cannot approve")?;
                return Ok(Next::Idle);
            }
        }
        // The right may yet be granted.
        writer.waits_for("its requester to get the right to it, or someone to approve it".to_owned());
        *pause = (*pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        Ok(Next::After(*pause))
    }
}
