//! Behaviour that both managers share.

mod claiming;
mod faults;
mod identity;
mod scaling;
mod status;
