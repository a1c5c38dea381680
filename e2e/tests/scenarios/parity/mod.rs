//! Behaviour that both managers share.

mod claiming;
mod faults;
mod scaling;
mod status;
