//! Scenarios that drive the built binary against real etcd and kube-apiserver.
//!
//! Those in `parity` pass on kube-controller-manager too (`make parity`). Those in `kcm` cover where we differ.

#![allow(clippy::unwrap_used, reason = "the helpers of tests are tests too")]

mod addon;
mod depot;
mod estate;
mod kcm;
mod parity;
mod pasture;
mod scene;
mod works;
