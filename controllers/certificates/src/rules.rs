//! What each signer will sign. The reasons are upstream's.

use std::collections::BTreeSet;

use crate::request::{NameKind, ORGANIZATION, Request};

const CLIENT: &str = "client auth";
const SIGNATURE: &str = "digital signature";
const ENCIPHERMENT: &str = "key encipherment";

/// The signers that are part of Kubernetes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signer {
    /// For the certificates with which kubelets serve.
    KubeletServing,
    /// For those with which they call the API server.
    KubeletClient,
    /// For other callers.
    Client,
    /// For requests from before signers had names.
    LegacyUnknown,
}

impl Signer {
    /// Its `signerName`.
    pub fn name(self) -> &'static str {
        match self {
            Self::KubeletServing => "kubernetes.io/kubelet-serving",
            Self::KubeletClient => "kubernetes.io/kube-apiserver-client-kubelet",
            Self::Client => "kubernetes.io/kube-apiserver-client",
            Self::LegacyUnknown => "kubernetes.io/legacy-unknown",
        }
    }

    pub(crate) fn check(self, request: &Request, usages: &[String]) -> Result<(), String> {
        match self {
            Self::KubeletServing => check_kubelet(request, usages, "server auth"),
            Self::KubeletClient => check_kubelet(request, usages, CLIENT),
            Self::Client => {
                match usages.iter().find(|usage| ![CLIENT, SIGNATURE, ENCIPHERMENT].contains(&usage.as_str()))
                {
                    Some(usage) => Err(format!("invalid usage for client certificate: {usage}")),
                    None if usages.iter().any(|usage| usage == CLIENT) => Ok(()),
                    None => Err(format!("missing required usage for client certificate: {CLIENT}")),
                }
            }
            Self::LegacyUnknown => Ok(()),
        }
    }
}

fn check_kubelet(request: &Request, usages: &[String], purpose: &str) -> Result<(), String> {
    let (is_client, has) = (purpose == CLIENT, |kind| request.has(kind));
    let given = BTreeSet::from_iter(usages.iter().map(String::as_str).chain([ENCIPHERMENT]));
    let required = BTreeSet::from([SIGNATURE, ENCIPHERMENT, purpose]);
    let faults = [
        (request.values(ORGANIZATION) != ["system:nodes"], "subject organization is not system:nodes"),
        (!is_client && !has(NameKind::Dns) && !has(NameKind::Ip), "DNS or IP subjectAltName is required"),
        (is_client && has(NameKind::Dns), "DNS subjectAltNames are not allowed"),
        (has(NameKind::Email), "Email subjectAltNames are not allowed"),
        (is_client && has(NameKind::Ip), "IP subjectAltNames are not allowed"),
        (has(NameKind::Uri), "URI subjectAltNames are not allowed"),
        (
            !request.common_name().starts_with("system:node:"),
            "subject common name does not begin with system:node:",
        ),
        (
            given != required,
            &format!("usages did not match [{}]", Vec::from_iter(required.iter().copied()).join(" ")),
        ),
    ];
    faults.into_iter().find(|(is_fault, _)| *is_fault).map_or(Ok(()), |(_, fault)| Err(fault.to_owned()))
}
