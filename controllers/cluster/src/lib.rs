//! Controllers that keep a cluster in order.

pub mod bootstrap;
