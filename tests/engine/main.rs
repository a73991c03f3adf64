//! Engines that users write on `creel::engine`, and work trackers.

#[path = "../common/mod.rs"]
mod common;

mod panics;
mod plan;
mod support;
mod tracker;
