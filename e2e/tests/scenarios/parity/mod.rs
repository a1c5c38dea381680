//! Behaviour that both managers share.

mod bootstrap;
mod claiming;
mod faults;
mod identity;
mod scaling;
mod status;
