//! Behaviour that both managers share.

mod accounts;
mod aggregation;
mod bootstrap;
mod claiming;
mod faults;
mod garbage;
mod identity;
mod kinds;
mod namespaces;
mod pod_garbage;
mod quota;
mod scaling;
mod status;
