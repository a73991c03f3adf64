//! creel's testkit: a deterministic simulation, an event recorder and order assertions.
//!
//! Depend on the `creel` crate with its `testkit` feature, which re-exports this crate as
//! `creel::testkit`.

mod explore;
mod simulation;

pub use explore::{FailedSeed, explore};
pub use simulation::Simulation;
