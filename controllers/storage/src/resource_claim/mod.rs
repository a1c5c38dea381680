//! Makes the ResourceClaims of pods from their templates, and frees the devices of pods that are done.
//!
//! It does nothing on a server without these kinds.

mod making;
mod releasing;

pub use making::controller;
pub use releasing::controller as releasing_controller;

/// The name of this controller's service account.
pub const COMPONENT: &str = "resource-claim-controller";

const SOURCE: &str = "resource_claim";
