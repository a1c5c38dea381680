//! An informer against a scripted server.

mod promises;
mod reflector;
mod rig;
