//! The controllers of volumes and devices.

pub mod attachment;
pub mod binder;
pub mod ephemeral;
pub mod expander;
mod migration;
mod operations;
pub mod protection;
pub mod resource_claim;
