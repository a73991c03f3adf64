//! Engines that users write on `creel::engine`, and work trackers.

#[path = "../common/mod.rs"]
mod common;

mod plan;
mod support;
mod tracker;
