//! The controllers of volumes and devices.

pub mod attachment;
pub mod binder;
pub mod ephemeral;
pub mod expander;
mod migration;
pub mod protection;
pub mod resource_claim;
