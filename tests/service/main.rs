//! The service tree, through the public API.

#[path = "../common/mod.rs"]
mod common;
mod probe;

mod budget;
mod children;
mod deadlines;
mod failure;
mod faults;
mod launch;
mod life_cycle;
mod listeners;
mod resources;
mod status;
mod stopping;
mod supervision;
mod threads;
