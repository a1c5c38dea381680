//! Controllers that keep a cluster in order.

pub mod accounts;
pub mod aggregation;
pub mod bootstrap;
pub mod garbage;
mod listing;
pub mod namespace;
pub mod pod_garbage;
pub mod policy_status;
pub mod quota;
