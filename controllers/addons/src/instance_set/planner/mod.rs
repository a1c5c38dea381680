//! Names, revisions and the order of changes, as pure functions that both modes of a set use, and Instances too.

pub mod blueprint;
pub mod order;
pub mod ordinals;
pub mod revisions;
pub mod roster;
