//! The controllers that approve, sign and clean up CertificateSigningRequests.

pub mod approver;
mod authority;
mod certificate;
pub mod cleaner;
mod request;
mod rules;
pub mod signer;
mod view;

/// The name of these controllers' service account.
pub const COMPONENT: &str = "certificate-controller";
