//! Algorithms that several controllers use.

pub mod claiming;
pub mod replicas;
