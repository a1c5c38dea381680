//! The controllers that tell where the traffic of a Service goes, and that guard the ranges of its addresses.

mod backends;
pub mod endpoints;
pub mod mirroring;
pub mod service_cidr;
pub mod slices;

use std::collections::BTreeMap;

const HEADLESS: &str = "service.kubernetes.io/headless";
const TRIGGER_TIME: &str = "endpoints.kubernetes.io/last-change-trigger-time";
/// Marks Endpoints that are a lock, and belong to no Service.
const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";

/// Labels or annotations.
type Texts<'a> = BTreeMap<&'a str, &'a str>;
