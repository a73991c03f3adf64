//! The grouped job scheduler, through the public API.

#[path = "../common/mod.rs"]
mod common;

mod admission;
mod chaos;
mod control;
mod detached;
mod fairness;
mod groups;
mod listeners;
mod outcomes;
mod results;
mod stop;
mod support;
mod time;
