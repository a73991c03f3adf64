//! Tasks that run in order for each key, and in parallel between keys.

mod engine;
mod handle;
mod plan;

pub use engine::{ExecuteBuilder, ExecuteEngine};
pub use handle::ExecuteHandle;
