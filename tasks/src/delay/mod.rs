//! Delayed tasks, of which each key has one that later ones merge into.

mod engine;
mod handle;
mod plan;
mod schedule;

pub use engine::{DelayBuilder, DelayEngine};
pub use handle::DelayHandle;
